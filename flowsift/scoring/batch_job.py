"""Score the flows of files, and count the results."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from flowsift.connections.feature_sets import map_model_batches
from flowsift.errors import FlowsiftError
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.runtime.text import sanitize_for_display
from flowsift.schema.batch import FlowBatch
from flowsift.scoring.detector import Detector
from flowsift.scoring.verdicts import VerdictBatch
from flowsift.scoring.writers import build_verdict_table


class ScoringJob:
    """`counts` has the keys `scored`, `attacks` and `skipped`; `error_reporter` counts rejected rows."""

    def __init__(self, detector: Detector, files: Sequence[str]) -> None:
        self.detector = detector
        self.files = files
        self.error_reporter = RowErrorReporter()
        self.counts: Counter[str] = Counter()

    def map_verdicts[Result](
        self, function: Callable[[VerdictBatch], Result], cluster: str | None
    ) -> Iterator[tuple[int, Result]]:
        """Score batches in parallel, and apply the picklable `function`. Yields as `map_batches` does."""
        score = partial(_score_and_apply, self.detector, function)
        results = map_model_batches(score, self.files, self.detector.layout, self.error_reporter, cluster)
        for first_row, (result, counts) in results:
            self.counts.update(counts)
            yield first_row, result
        if not self.counts:
            raise FlowsiftError(f"{', '.join(self.files[:3])}: there are no rows to score")

    def iterate_tables(self, cluster: str | None, include_file_column: bool) -> Iterator[pa.Table]:
        """Yield the output tables in input order."""
        for first_row, (path, row_numbers, table) in self.map_verdicts(_build_output, cluster):
            if include_file_column:
                table = table.append_column("file", pa.repeat(sanitize_for_display(path), len(table)))
            numbers = np.arange(len(table)) + first_row if row_numbers is None else row_numbers
            yield table.append_column("row", pa.array(numbers))


def _score_and_apply[Result](
    detector: Detector, function: Callable[[VerdictBatch], Result], flows: FlowBatch
) -> tuple[Result, dict[str, int]]:
    verdicts = detector.score_batch(flows, threads=1)  # batches already run in parallel
    return function(verdicts), _count_verdicts(verdicts)


def _build_output(verdicts: VerdictBatch) -> tuple[str, np.ndarray | None, pa.Table]:
    return verdicts.flows.path, verdicts.flows.row_numbers, build_verdict_table(verdicts)


def _count_verdicts(verdicts: VerdictBatch) -> dict[str, int]:
    flows = verdicts.flows
    return {
        "scored": len(flows.valid_rows),
        "attacks": int(verdicts.attack.sum()),
        "skipped": len(flows.skipped),
    }
