"""What the user chose for a detection run, loaded from names and paths."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_network
from pathlib import Path

import pyarrow as pa

from flowsift.alerts.allowlist import Allowlist, AllowlistRule, match_conversations
from flowsift.detection.indicators import Indicators, parse_indicators
from flowsift.detection.pipeline import DetectionOptions
from flowsift.errors import FlowsiftError
from flowsift.readers.text_stream import decode_text
from flowsift.schema.cidr import Network
lazy from flowsift.analysis.reranking import is_finding_model, rerank_findings
lazy from flowsift.scoring.detector import Detector, load_detector


@dataclass(frozen=True)
class DetectionSettings:
    local_networks: tuple[Network, ...]
    indicators: Indicators
    allowlist: Allowlist | None
    flow_models: tuple[Detector, ...]
    finding_model: Detector | None

    def build_options(self, more_rules: Sequence[AllowlistRule] = ()) -> DetectionOptions:
        rules = [*(self.allowlist.get_rules() if self.allowlist else ()), *more_rules]
        match_allowlist = partial(match_conversations, rules) if rules else None
        return DetectionOptions(self.local_networks, self.indicators, match_allowlist)

    def rerank(self, findings: pa.Table) -> pa.Table:
        return rerank_findings(findings, self.finding_model) if self.finding_model else findings


def load_detection_settings(
    local_networks: Iterable[str] = (),
    models: Iterable[str] = (),
    indicators: Iterable[str | Path] = (),
    allowlist: str | Path | None = None,
) -> DetectionSettings:
    detectors = [load_detector(model) for model in models]
    finding_models = [detector for detector in detectors if is_finding_model(detector)]
    if len(finding_models) > 1:
        tags = ", ".join(detector.tag for detector in finding_models)
        raise FlowsiftError(f"--model names several finding models ({tags}); expected at most one")
    indicator_paths = map(Path, indicators)
    return DetectionSettings(
        local_networks=tuple(_parse_network(text) for texts in local_networks for text in texts.split(",")),
        indicators=parse_indicators(
            (path, decode_text(path.read_bytes()).splitlines()) for path in indicator_paths
        ),
        allowlist=Allowlist(Path(allowlist)) if allowlist else None,
        flow_models=tuple(detector for detector in detectors if detector not in finding_models),
        finding_model=next(iter(finding_models), None),
    )


def _parse_network(text: str) -> Network:
    try:
        return ip_network(text.strip(), strict=False)
    except ValueError:
        raise FlowsiftError(f"--local-network is {text!r}; expected a network such as 192.0.2.0/24") from None
