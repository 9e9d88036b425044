"""A CICFlowMeter model scores only the output of the tool that it was trained on."""

import msgspec
import pytest

import flowsift
from flowsift.datasets.meter_detection import identify_meter
from flowsift.features.extraction import extract_features
from flowsift.layouts.cic_meters import JAVA_METER, PYTHON_METER
from flowsift.models.bundle import Bundle
from flowsift.readers.partitions import read_batches
from flowsift.scoring.detector import Detector
from tests.helpers.flow_factories import format_csv, make_records, write_file


def simulate_flows(meter):
    """Return TCP flows of three empty packets and one data packet, as `meter` measures them."""
    header_bytes = 54 if meter == PYTHON_METER else 0
    rows = make_records("cicflowmeter", 80)
    for index, row in enumerate(rows):
        byte_count = 4 * header_bytes + 100 + index
        row |= {
            "total_fwd_packets": 4,
            "total_backward_packets": 0,
            "act_data_pkt_fwd": 1,
            "min_packet_length": header_bytes,
            "total_length_of_fwd_packets": byte_count,
            "subflow_fwd_bytes": byte_count,
            "fwd_packet_length_mean": byte_count / 4,
            "average_packet_size": byte_count / 4,
            "packet_length_mean": byte_count / (4 if header_bytes else 5),
        }
        del row["total_tcp_flow_time"]
    return rows


@pytest.mark.parametrize(("meter", "other_meter"), [(JAVA_METER, PYTHON_METER), (PYTHON_METER, JAVA_METER)])
def test_model_rejects_the_other_meter(cli, empty_store, tmp_path, meter, other_meter):
    path = write_file(tmp_path, format_csv(simulate_flows(meter)))
    assert cli("train", path, "--method", "drx", "--name", "metered").exit_code == 0
    detector = flowsift.load("metered")
    assert detector.manifest.layout.meter == meter
    # The first release recorded no meter.
    layout = msgspec.structs.replace(detector.manifest.layout, meter="")
    released = Bundle(msgspec.structs.replace(detector.manifest, layout=layout), detector.bundle.ensemble)
    for model in (detector, Detector(released, "released")):
        assert all("score" in verdict for verdict in model.score(simulate_flows(meter)))
        assert all(
            f"measured by {other_meter}" in each["error"] for each in model.score(simulate_flows(other_meter))
        )


def test_training_rejects_mixed_meters(cli, empty_store, tmp_path):
    result = cli(
        "train",
        write_file(tmp_path, format_csv(simulate_flows(JAVA_METER) + simulate_flows(PYTHON_METER))),
        "--name",
        "mixed",
    )
    assert result.exit_code == 1
    assert "use one meter per model" in result.stderr


@pytest.mark.parametrize(
    "file_name",
    [
        "cic-ids2017/random12k_79col.csv.gz",
        "cic-ids2017-corrected/BENIGN_5000.csv.gz",
        "cic-ddos2019/500_per_label_83col.csv.gz",
    ],
)
def test_published_data_sets_are_from_the_java_meter(data, file_name):
    for batch in read_batches([data / file_name]):
        assert identify_meter(batch.layout, extract_features(batch)) == JAVA_METER
