import os
import re
import subprocess
import sys
from pathlib import Path

from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.queue_files import read_queue


def test_tutorial_runs_as_written(tmp_path, data, empty_store):
    script = "".join(
        re.findall(r"```sh\n(.*?)```", (REPOSITORY_ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "DATA": str(data.resolve()), "PATH": path}
    result = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    queues = [read_queue(queue) for queue in sorted((tmp_path / "queues").iterdir())]
    assert [sum(bool(row["label"]) for row in queue) for queue in queues] == [50, 50, 50, 50, 200]
    assert any(13_500 < int(row["similar"]) < 14_500 and row["label"] == "DDoS" for row in queues[0])
    assert "not estimated" in result.stdout and "Measured on the audited flows" in result.stdout
    assert "matches no flow" not in result.stderr
    _, accuracy, *_ = re.findall(r"(?im)^accuracy +([\d.]+)%", result.stdout)
    assert float(accuracy) > 99.5
    assert (tmp_path / "alerts.json").stat().st_size
