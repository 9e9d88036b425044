"""Reading and answering queues, as a person would."""

import csv
import io

from tests.helpers.flow_factories import format_csv


def read_queue(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig"))))


def fill_queue(path, truth):
    """`truth` has a label for each row of the log."""
    rows = [row | {"label": truth[int(row["row"]) - 1]} for row in read_queue(path)]
    path.write_text(format_csv(rows))
    return rows


def write_answered_queue(cli, log, path, labels, *options):
    """Run `suggest` on `log`, and answer each queue row from `labels`."""
    result = cli("suggest", log, "--output", path, *options)
    assert result.exit_code == 0, result.output
    fill_queue(path, labels)
    return path
