"""Convert durations that pandas' `to_json` wrote in milliseconds, which is its default for a timedelta."""

from dataclasses import dataclass

import numpy as np

from flowsift.schema.batch import FlowBatch
from flowsift.schema.parsing import normalize_epoch_seconds

MIN_DISTINCT_DURATIONS = 5


@dataclass(frozen=True)  # not a partial, so that a pickled layout equals the original
class DurationUnitConverter:
    """For a sensor that writes seconds with six decimals. pandas gives times and durations the same unit."""

    duration_name: str
    time_name: str

    def __call__(self, flows: FlowBatch) -> None:
        if self.duration_name not in flows.layout.numeric_names or flows.written_numbers is not None:
            return
        index = flows.layout.numeric_names.index(self.duration_name)
        is_positive = flows.numbers[index] > 0
        positive = flows.numbers[index][is_positive]
        if (positive % 1).any() or len(np.unique(positive)) < MIN_DISTINCT_DURATIONS:
            return
        times = flows.get_number_column(self.time_name)[is_positive]
        ticks_per_second = np.unique(np.rint(times / normalize_epoch_seconds(times)))
        if (times % 1 == 0).all() and len(ticks_per_second) == 1 and ticks_per_second[0] >= 1:
            flows.written_numbers, flows.numbers = flows.numbers, flows.numbers.copy()
            flows.numbers[index] /= ticks_per_second[0]
        else:
            flows.reject_rows(
                is_positive,
                f"every {self.duration_name} is an integer and {self.time_name} is not, so the unit of "
                f"{self.duration_name} is ambiguous; expected seconds with decimals. "
                "In pandas, convert a timedelta with dt.total_seconds() before to_json",
            )
