import json

import numpy as np
import pytest

from training.experiments.studies.held_out_families import compute_miss_rate


def test_miss_rate_is_read_at_the_false_alarm_rate():
    assert compute_miss_rate(np.arange(100), np.array([50, 94.5, 98.5, 200]), 0.03) == 0.5
    # A constant score detects attacks only at the rate of its false alarms.
    assert compute_miss_rate(np.zeros(100), np.zeros(10), 0.03) == pytest.approx(0.97)


def test_quick_run_compares_three_methods(cli, data, tmp_path):
    result = cli("experiment", "held-out-families", "--data", data, "--quick", "-o", tmp_path, "--workers", 1)
    assert result.exit_code == 0, result.output
    results = json.loads((tmp_path / "held-out-families-quick.json").read_text())["results"]
    missed = {row["method"]: row["metrics"]["known_missed_at_3%"] for row in results}
    assert max(missed["auto"], missed["random forest"]) < missed["isolation forest"]
