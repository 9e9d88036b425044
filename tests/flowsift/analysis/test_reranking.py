import random

import msgspec
import numpy as np
import pytest

import flowsift
from flowsift.analysis.reranking import is_finding_model, rerank_findings
from flowsift.detection.candidates import MEASUREMENTS
from flowsift.detection.findings import FINDING_SCHEMA, get_severity
from flowsift.errors import BundleError, FlowsiftError
from flowsift.layouts.finding import MEASUREMENT_NAMES
from flowsift.models.bundle import Bundle
from flowsift.models.refinement import MAX_LOG_ODDS_CHANGE, to_log_odds
from flowsift.scoring.detector import Detector
from tests.helpers.findings import (
    AGENT_HOSTS,
    FLOOD_HOST,
    MALWARE_HOSTS,
    SCAN_HOST,
    detect_network_findings,
    index_by_host,
)
from training.methods.registry import METHODS
from training.pipeline.findings import train_finding_model


@pytest.fixture(scope="module")
def findings():
    return detect_network_findings()


def train_detector(findings, labels_by_host, method="entropy-dt"):
    rows = index_by_host(findings)
    labels = {rows[host]["id"]: label for host, label in labels_by_host.items()}
    return Detector(train_finding_model(findings, labels, method).bundle, "ranking:1")


def compute_change(row):
    after, before = to_log_odds(np.array([row["score"], row["evidence"]["builtin_score"]]))
    return after - before


def test_layout_has_every_measurement():
    assert sorted(MEASUREMENT_NAMES) == sorted(MEASUREMENTS)


@pytest.mark.parametrize("method", METHODS)
def test_three_benign_labels_lower_only_similar_findings(findings, method):
    detector = train_detector(findings, dict.fromkeys(AGENT_HOSTS[:3], "benign"), method)
    before, after = index_by_host(findings), index_by_host(rerank_findings(findings, detector))
    assert {row["severity"] for row in before.values()} == {"high"}
    assert all(after[host]["score"] < 0.5 for host in AGENT_HOSTS)
    assert all(after[host]["severity"] == "high" for host in MALWARE_HOSTS)
    assert all(after[host] == before[host] for host in (FLOOD_HOST, SCAN_HOST))
    assert detector.manifest.provenance.label_counts == {"benign": 3, "attack": 0}


def test_change_grows_with_the_labels(findings):
    changes = []
    for count in (1, 3, 9):
        detector = train_detector(findings, dict.fromkeys(AGENT_HOSTS[:count], "benign"))
        changes.append(compute_change(index_by_host(rerank_findings(findings, detector))[AGENT_HOSTS[-1]]))
    assert 0 > changes[0] > changes[1] > changes[2] > -MAX_LOG_ODDS_CHANGE


@pytest.mark.parametrize("seed", range(6))
def test_labels_of_one_class_move_scores_one_way_within_the_bound(findings, seed):
    draw = random.Random(seed)
    hosts = draw.sample(sorted(index_by_host(findings)), draw.randint(1, 20))
    label, sign = (("benign", -1), ("c2", 1))[seed % 2]
    rows = rerank_findings(findings, train_detector(findings, dict.fromkeys(hosts, label))).to_pylist()
    changes = [sign * compute_change(row) for row in rows]
    assert 0 <= min(changes) < max(changes) <= MAX_LOG_ODDS_CHANGE
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert all(row["severity"] == get_severity(row["score"]) for row in rows)


def test_reason_names_the_model_the_change_and_features(findings):
    detector = train_detector(findings, dict.fromkeys(AGENT_HOSTS[:3], "benign") | {MALWARE_HOSTS[0]: "c2"})
    row = index_by_host(rerank_findings(findings, detector))[AGENT_HOSTS[-1]]
    evidence = row["evidence"]
    assert evidence["reasons"][0]["reason"] == (
        f"the model ranking:1 lowered the score from {evidence['builtin_score']:.2f} to {row['score']:.2f}: "
        "it resembles 3 findings labelled benign, and dst_port 10051 weighed most"
    )
    assert evidence["reasons"][0]["log_odds"] == pytest.approx(compute_change(row), abs=0.02)
    assert evidence["explanation"].startswith("the model ranking:1 lowered")


def test_reranking_replaces_an_earlier_one(findings):
    first, second = (train_detector(findings, {host: "benign"}) for host in (AGENT_HOSTS[0], SCAN_HOST))
    reranked = rerank_findings(rerank_findings(findings, first), second)
    assert reranked.schema == FINDING_SCHEMA
    assert reranked.to_pylist() == rerank_findings(findings, second).to_pylist()
    assert len(rerank_findings(findings[:0], first)) == 0


def test_flow_model_cannot_rerank(findings, zeek_model):
    detector = flowsift.load(zeek_model)
    assert not is_finding_model(detector)
    with pytest.raises(FlowsiftError, match="expected a model of findings"):
        rerank_findings(findings, detector)


@pytest.mark.parametrize(
    ("labels", "message"), [({}, "no finding has a label"), ({SCAN_HOST: "bengin"}, "bengin")]
)
def test_unusable_labels_are_rejected(findings, labels, message):
    with pytest.raises(FlowsiftError, match=message):
        train_detector(findings, labels)


def test_damaged_refinement_is_rejected(findings, tmp_path):
    bundle = train_detector(findings, {SCAN_HOST: "benign"}).bundle
    refinement = msgspec.structs.replace(bundle.manifest.refinement, benign=[[1.0]])
    Bundle(msgspec.structs.replace(bundle.manifest, refinement=refinement), bundle.ensemble).write(tmp_path)
    with pytest.raises(BundleError, match="refinement has the wrong length"):
        Bundle.read(tmp_path)
