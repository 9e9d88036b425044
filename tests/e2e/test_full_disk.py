"""A write failure preserves the existing output file. The model store is tested separately."""

import resource

import pytest

from tests.helpers.environment import run_flowsift
from tests.helpers.flow_factories import format_csv, write_file


def run_with_full_disk(*arguments, **options):
    """Simulate a full disk with a 500-byte RLIMIT_FSIZE."""
    return run_flowsift(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)), **options
    )


@pytest.mark.parametrize("name", ["verdicts.csv", "verdicts.parquet"])
def test_failed_write_preserves_existing_verdicts(cli, tmp_path, zeek_log, zeek_model, name):
    output = tmp_path / name
    arguments = ["score", zeek_log, "--model", zeek_model, "--output", output]
    assert cli(*arguments).exit_code == 0
    original_bytes = output.read_bytes()
    result = run_with_full_disk(*arguments)
    assert result.returncode == 1
    assert name in result.stderr and "File too large" in result.stderr and "Traceback" not in result.stderr
    assert (list(tmp_path.iterdir()), output.read_bytes()) == ([output], original_bytes)


def test_failed_write_preserves_existing_labels(cli, tmp_path):
    rows = [
        {"row": index, "label": "dos" * (index < 40), "fingerprint": f"flow1-{index:016x}"}
        for index in range(50)
    ]
    queue = write_file(tmp_path, format_csv(rows), "queue.csv")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        result = cli("label", queue, input="b")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1 and "File too large" in result.stderr
    assert (list(tmp_path.iterdir()), queue.read_text()) == ([queue], format_csv(rows))
