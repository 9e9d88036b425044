import random

import pytest

from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.environment import run_flowsift
from tests.helpers.flow_factories import (
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)
from tests.helpers.queue_files import fill_queue, read_queue

FLOWS = simulate_zeek_flows(1500)
TRUE_LABELS = [flow["label"] for flow in FLOWS]


@pytest.fixture
def suggest(cli, tmp_path, monkeypatch):
    """Run a round in a directory that contains FLOWS as `log`, and return its queue."""
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, format_zeek_log(FLOWS), "log")

    def run(*arguments, output="queue.csv", count=20):
        result = cli("suggest", *arguments, "--count", count, "--output", output)
        assert result.exit_code == 0, result.output
        run.messages = result.stderr
        return read_queue(tmp_path / output)

    return run


def test_queue_rows_match_the_log(suggest, tmp_path):
    write_file(tmp_path, format_json_lines([{}, {"_path": "dns"}, *FLOWS]), "log")
    queue = suggest("log")
    assert len(queue) == 20
    for row in queue:
        flow = FLOWS[int(row["row"]) - 3]
        assert (row["label"], row["file"], row["uid"]) == ("", "log", flow["uid"])
        assert (row["source"], row["destination_port"]) == (flow["id.orig_h"], str(flow["id.resp_p"]))
        assert (row["service"], float(row["duration"])) == (flow.get("service", ""), flow["duration"])
        assert row["time"].startswith("2023-11-14T") and int(row["similar"]) >= 1


def test_queue_labels_apply_to_renamed_reordered_logs(suggest, cli, tmp_path, empty_store):
    suggest("log", count=30)
    first = fill_queue(tmp_path / "queue.csv", TRUE_LABELS)
    second = suggest("log", "--labels", "queue.csv", output="next.csv")
    assert {row["guess"] for row in second} <= {row["label"] for row in first}
    assert not {row["row"] for row in first} & {row["row"] for row in second}
    fill_queue(tmp_path / "next.csv", TRUE_LABELS)
    write_file(tmp_path, format_json_lines([flow | {"label": None} for flow in FLOWS[::-1]]), "moved")
    labels = "--labels", "queue.csv", "--labels", "next.csv"
    result = cli("train", "moved", *labels, "--name", "m", "--method", "drx")
    assert "50 of them labelled" in result.stderr and "not estimated" in result.stdout


@pytest.mark.parametrize("answer", ["", "skip", "benign"])
@pytest.mark.parametrize("method", ["auto", "entropy-dt"])
def test_near_duplicates_are_not_suggested_twice(suggest, cli, tmp_path, answer, method):
    copies = [
        FLOWS[0] | {"ts": 1e9 + n, "orig_pkts": 2 ** (n % 12), "duration": 1 + n * 1e-5} for n in range(240)
    ]
    write_file(tmp_path, format_json_lines(copies), "log")
    first = suggest("log", count=7)
    labels = ["benign", "dos", *[answer] * 5]
    write_file(
        tmp_path, format_csv([r | {"label": x} for r, x in zip(first, labels, strict=True)]), "queue.csv"
    )
    second = suggest("log", "--labels", "queue.csv", "--method", method, output="next.csv", count=50)
    assert sorted(int(row["orig_pkts"]) for row in first + second) == [2**n for n in range(12)]
    assert "fewer than 50" in suggest.messages
    result = cli("suggest", "log", "--labels", "queue.csv", "--labels", "next.csv", "--output", "last.csv")
    assert result.exit_code == 1 and "queued already" in result.stderr
    assert not (tmp_path / "last.csv").exists()


def make_generic_records():
    rng = random.Random(0)
    return [
        {"size": rng.randrange(900), "rate": rng.random(), "flag": rng.choice("xyz")}
        | {"attack_type": rng.choice(["normal", "dos"]), "label": rng.choice("01")}
        for _ in range(400)
    ]


@pytest.mark.parametrize(
    "rows", [FLOWS[:400], make_records("kdd", 400), make_generic_records()], ids=["zeek", "kdd", "table"]
)
def test_label_columns_are_never_read(suggest, tmp_path, rows):
    hidden = ("label", "attack_type")
    removed = [{name: cell for name, cell in row.items() if name not in hidden} for row in rows]
    shuffled = [row | {"label": other["label"]} for row, other in zip(rows, rows[::-1], strict=True)]
    write_file(tmp_path, format_csv(rows), "log")
    suggest("log")
    fill_queue(tmp_path / "queue.csv", [row["label"] for row in rows])
    queues = []
    for number, variant in enumerate([rows, removed, shuffled]):
        write_file(tmp_path, format_csv(variant), "log")
        queues.append(suggest("log", "--labels", "queue.csv", output=f"{number}.csv"))
    assert queues[0] == queues[1] == queues[2]
    assert all(row["guess"] for row in queues[0])


def test_custom_label_column_is_not_displayed(suggest, tmp_path):
    write_file(
        tmp_path,
        format_csv([{"size": row["size"], "truth": row["attack_type"]} for row in make_generic_records()]),
        "log",
    )
    assert "truth" not in suggest("log", "--label-column", "truth")[0]


def test_labelled_files_give_predictions_but_no_queries(suggest, tmp_path):
    write_file(tmp_path, format_zeek_log(simulate_zeek_flows(200, seed=1)), "known")
    queue = suggest("log", "--labeled", "known")
    assert {row["file"] for row in queue} == {"log"}
    assert all(row["guess"] in TRUE_LABELS for row in queue)


def test_log_text_is_escaped_against_formulas(suggest, tmp_path):
    texts = ["=1+1", "+SUM(A1)", "-2+3", "@x", "a;=1+1", "a\t=1+1", "a\n=1+1", "\x1b[2J"]
    write_file(tmp_path, format_json_lines([{"=size": 2**n, "note": t} for n, t in enumerate(texts)]), "=log")
    queue = suggest("=log")
    assert len(queue) == len(texts)
    for cell in (cell for row in queue for cell in (*row, *row.values())):
        assert not cell.startswith(tuple("=+-@")) and ";" not in cell and cell.isprintable()


def test_existing_queue_is_not_overwritten(cli, tmp_path, zeek_log):
    queue = write_file(tmp_path, "existing labels", "queue.csv")
    result = cli("suggest", zeek_log, "--output", queue)
    assert result.exit_code == 1 and "already exists" in result.stderr
    assert queue.read_text() == "existing labels"


def test_directory_may_contain_other_logs_and_queues(suggest, tmp_path):
    write_file(tmp_path, "#fields\tts\tuid\tquery\n1.5\tC1\texample.org\n", "dns.log")
    first = suggest(".")
    second = suggest(".", "--labels", "queue.csv", output="next.csv")
    assert {row["file"] for row in first + second} == {"log"}
    assert "queue.csv, row" not in suggest.messages


def test_piped_input_gives_the_same_queue(suggest, tmp_path):
    piped = run_flowsift(
        "suggest", "-", "--audit", "--count", 20, "--output", "-", input=format_zeek_log(FLOWS)
    )
    queue = read_queue(write_file(tmp_path, piped.stdout.replace("standard input", "log"), "piped.csv"))
    assert queue == suggest("log", "--audit")


def test_audits_are_disjoint_and_give_an_estimate(suggest, cli, tmp_path, empty_store):
    first = suggest("log", "--audit", count=700)
    second = suggest("log", "--audit", "--labels", "queue.csv", output="next.csv", count=1000)
    assert sorted(int(row["row"]) for row in first + second) == list(range(1, 1501))
    assert "guess" not in first[0]
    kept = [
        {"fingerprint": row["fingerprint"], "label": TRUE_LABELS[int(row["row"]) - 1]} for row in first[:60]
    ]
    write_file(tmp_path, format_csv(kept), "audit.csv")
    write_file(tmp_path, format_json_lines([flow | {"label": None} for flow in FLOWS]), "log")
    result = cli("train", "log", "--labels", "audit.csv", "--name", "m", "--method", "entropy-dt")
    assert "Measured on the audited flows" in result.stdout


def test_incidents_without_benign_labels_point_to_suggest(suggest, cli, tmp_path, empty_store):
    write_file(tmp_path, format_json_lines([flow | {"label": None} for flow in FLOWS]), "log")
    write_file(tmp_path, "address,label\n203.0.113.7,portscan\n192.0.2.1,dos\n", "incidents.csv")
    result = cli("train", "log", "--labels", "incidents.csv", "--name", "m")
    assert result.exit_code == 1 and "To get benign labels, run `flowsift suggest" in result.stderr
    assert "incidents.csv, line 3: matches no flow" in result.stderr
    assert "203.0.113.7" not in {row["source"] for row in suggest("log", "--labels", "incidents.csv")}


def test_entropy_tree_queries_round_trip_as_labels(suggest, cli, tmp_path, empty_store):
    write_file(tmp_path, format_zeek_log(simulate_zeek_flows(100, seed=1)), "known")
    arguments = "train known --unlabeled log --ignore duration --method entropy-dt --name m".split()
    assert cli(*arguments).exit_code == 0
    (queue,) = tmp_path.glob("*.csv")
    assert [row["file"] for row in fill_queue(queue, TRUE_LABELS)] == ["log"] * 20
    before, after = (cli(*arguments, *more).stderr for more in ([], ["--labels", queue]))
    labelled = [int(text.partition(" of them labelled")[0].split()[-1]) for text in (before, after)]
    assert labelled[1] == labelled[0] + 20
