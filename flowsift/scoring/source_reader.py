"""Read in-memory input of any source for the flow store, parsing it once even if a model also scores it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from flowsift.connections.reading import select_record_layout
from flowsift.errors import UnsupportedInputError
from flowsift.schema.absent_fields import reject_absent_keys
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import Field
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import include_snapshots
from flowsift.schema.validation import build_batch
from flowsift.scoring.batch_reader import BatchReader
from flowsift.scoring.canonical_reader import (
    MAX_CACHED_NAME_CHARACTERS,
    CanonicalReader,
    detect_source_layout,
)
from flowsift.scoring.detector import Detector


class SourceReader(CanonicalReader):
    """Results keep their source's layout, for `build_records`. `layout` is the model's, or canonical."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._select_cached_reader = lru_cache(maxsize=128)(self._select_uncached_reader)
        self._readers: dict[str, BatchReader] = {}

    def convert_source(self, flows: FlowBatch) -> FlowBatch:
        return flows

    def _select_reader(self, columns: tuple[str, ...], is_table: bool) -> BatchReader:
        is_cacheable = sum(map(len, columns)) < MAX_CACHED_NAME_CHARACTERS
        return (self._select_cached_reader if is_cacheable else self._select_uncached_reader)(columns)

    def _select_uncached_reader(self, columns: tuple[str, ...]) -> BatchReader:
        source = detect_source_layout(columns)
        if not source:
            raise UnsupportedInputError("the columns match no known source; expected one in docs/sources.md")
        if not source.to_records:
            raise UnsupportedInputError(f"{source.title} flows have no canonical form, so cannot be stored")
        layout = select_record_layout(source, columns)
        if layout.name not in self._readers:
            extra_fields = self.layout.fields if layout.name == self.layout.name else ()
            self._readers[layout.name] = BatchReader(include_snapshots(_add_fields(layout, extra_fields)))
        return self._readers[layout.name]


def select_model_input(source: FlowBatch, detector: Detector) -> FlowBatch | None:
    """Return the rows of a SourceReader's result for `detector`, or None if it reads another source."""
    if detector.is_canonical:
        return detector.reader.convert_source(source)
    layout = detector.layout
    if layout.name != source.layout.name:
        return None
    numbers = source.numbers[[source.layout.numeric_names.index(name) for name in layout.numeric_names]]
    return reject_absent_keys(build_batch(layout, numbers, source.columns, dict(source.errors), source.texts))


def _add_fields(layout: Layout, fields: Sequence[Field]) -> Layout:
    """The added fields are optional, so that a flow which the model rejects is still stored."""
    names = {field.name for field in layout.fields}
    added = {field.name: replace(field, optional=True) for field in fields if field.name not in names}
    return replace(
        layout,
        fields=(*layout.fields, *added.values()),
        identifiers=tuple(field for field in layout.identifiers if field.name not in added),
    )
