import pandas as pd
import pytest

from flowsift import read_flows
from flowsift.labels.fingerprint import compute_fingerprints
from flowsift.readers.partitions import read_batches
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import write_file

FLOWS = [flow for flow in simulate_zeek_flows(80, seed=3) if flow["conn_state"] == "SF"]
SECONDS = pd.DataFrame(FLOWS)
DATETIMES = SECONDS.assign(ts=pd.to_datetime(SECONDS["ts"], unit="s"))
TIMEDELTAS = pd.to_timedelta(SECONDS["duration"], unit="s")

pytestmark = pytest.mark.filterwarnings("ignore:The default formatting of datetime")


@pytest.mark.parametrize("orient", ["records", "columns", "split"])
@pytest.mark.parametrize(("unit", "resolution"), [("s", 1), ("ms", 1e-3), ("us", 2e-6), ("ns", 2e-6)])
def test_timedeltas_are_read_in_the_unit_of_ts(tmp_path, orient, unit, resolution):
    path = write_file(tmp_path, DATETIMES.assign(duration=TIMEDELTAS).to_json(orient=orient, date_unit=unit))
    assert read_flows(path)["duration"].to_pylist() == pytest.approx(
        list(SECONDS["duration"]), abs=resolution
    )


@pytest.mark.parametrize("durations", [TIMEDELTAS, SECONDS["duration"]], ids=["timedeltas", "seconds"])
def test_argus_durations_are_read_in_the_unit_of_start_time(tmp_path, durations):
    frame = pd.DataFrame(
        {"StartTime": DATETIMES["ts"], "Dur": durations, "Sport": SECONDS["id.orig_p"]}
    ).assign(Proto="udp", SrcAddr="10.0.0.1", Dir="->", DstAddr="10.0.0.2", Dport=53, TotPkts=1, TotBytes=80)
    flows = read_flows(write_file(tmp_path, frame.to_json(orient="records")))
    assert sorted(flows["duration"].to_pylist()) == pytest.approx(sorted(SECONDS["duration"]), abs=1e-3)


def test_fractional_durations_beside_millisecond_times_are_seconds(tmp_path):
    path = write_file(tmp_path, DATETIMES.to_json(orient="records"))
    assert read_flows(path)["duration"].to_pylist() == pytest.approx(list(SECONDS["duration"]), abs=1e-6)


def test_timedeltas_beside_fractional_times_are_rejected(cli, tmp_path):
    result = cli(
        "convert", write_file(tmp_path, SECONDS.assign(duration=TIMEDELTAS).to_json(orient="records"))
    )
    assert "unit of duration is ambiguous" in result.stderr
    assert not result.stdout


def test_fingerprints_use_the_written_durations(tmp_path):
    frame = SECONDS.assign(
        ts=(SECONDS["ts"] * 1000).astype(int), duration=(SECONDS["duration"] * 1000).astype(int)
    )
    (converted,) = read_batches([write_file(tmp_path, frame.to_json(orient="records"))])
    (unconverted,) = read_batches([write_file(tmp_path, frame.to_csv(index=False))])
    assert converted.get_number_column("duration") == pytest.approx(frame["duration"].to_numpy() / 1000)
    assert compute_fingerprints(converted).tolist() == compute_fingerprints(unconverted).tolist()
