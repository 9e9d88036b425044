"""Track the layouts and unused columns of the files in one data set."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from flowsift.errors import FlowsiftError
from flowsift.readers.partitions import Partition
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import ignore_columns


def check_same_layout(first: Partition, partition: Partition) -> None:
    if partition.layout.name != first.layout.name:
        raise FlowsiftError(
            f"{partition.path} holds {partition.layout.title} flows, but {first.path} holds "
            f"{first.layout.title} flows; use one layout at a time"
        )


class LayoutTracker:
    def __init__(self, ignored_columns: Sequence[str]) -> None:
        self.layouts: dict[str, Layout] = {}  # by path
        self.excluded_columns: dict[str, str] = {}  # column -> reason
        self._ignored_columns = ignored_columns
        self._first: Partition | None = None

    def track_partitions(self, partitions: Iterable[Partition]) -> Iterator[Partition]:
        """Record each file's layout, and yield its partitions without the ignored columns."""
        for partition in partitions:
            if partition.path not in self.layouts:
                self._record_file(partition)
            yield replace(partition, layout=ignore_columns(partition.layout, self._ignored_columns))

    def _record_file(self, partition: Partition) -> None:
        self._first = self._first or partition
        check_same_layout(self._first, partition)
        layout = self.layouts[partition.path] = partition.layout
        reasons = {normalize_column_name(name): reason for name, reason in layout.excluded_columns.items()}
        for column in filter(None, partition.block.list_columns()):
            field = layout.column_index.find_field(column)
            if field is None:
                default_reason = f"not part of the {layout.title} layout"
                self.excluded_columns[column] = reasons.get(normalize_column_name(column), default_reason)
            elif field in layout.identifiers and field not in layout.labels:
                self.excluded_columns[column] = "identifier"
            elif field in layout.labels[1:]:
                self.excluded_columns[column] = "a second label column; it names the attack"
