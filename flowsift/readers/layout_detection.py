"""Selection of a file's layout, and rejection of files that contain no flows."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path

from flowsift.errors import FlowsiftError, UnsupportedInputError
from flowsift.layouts import finding, generic
from flowsift.layouts.registry import LAYOUTS, detect_layout
from flowsift.readers.arrow import check_table_matches_layout, match_columns
from flowsift.readers.blocks import InputBlock
from flowsift.readers.formats import split_file
from flowsift.readers.sources import open_binary
from flowsift.readers.text_stream import decode_text
from flowsift.schema.absent_fields import list_absent_fields
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import (
    drop_fields,
    ignore_columns,
    include_snapshots,
    replace_label_column,
)

# These identify flowsift's own files, which have a label column and are often in the logs' directory.
FINGERPRINT_PATTERN = re.compile(r"(flow|audit)(\d+)-([0-9a-f]{16})", re.IGNORECASE)
VERDICT_COLUMNS = {"label", "attack", "score", "model"}
LAYOUTS_WITHOUT_RENAMINGS = frozendict({name: replace(each, renamings=()) for name, each in LAYOUTS.items()})


@dataclass(frozen=True)
class LabelOptions:
    column: str | None = None
    benign: tuple[str, ...] = ()
    required: bool = True  # whether a table of unknown layout needs a label column to count as flows
    prefer_generic: bool = False  # whether to read a table such as Argus's with the generic layout
    literal_columns: bool = False  # whether to read without renamings and envelopes, as 0.1's queues need


class LayoutSelector:
    """Selects the layout of each file in a sequence. A generic layout applies to the later files too."""

    def __init__(
        self,
        expected_layout: Layout | None,
        labels: LabelOptions,
        directory_paths: Sequence[str] = (),
        include_snapshots: bool = False,
        convert_layout: Callable[[Layout, Sequence[str]], Layout] | None = None,
    ) -> None:
        self._convert_layout = convert_layout  # takes the selected layout and the file's columns
        self._expected_layout = expected_layout
        self._labels = labels
        self._include_snapshots = include_snapshots
        self._generic_layout: Layout | None = None
        self._has_known_sibling = cache(
            lambda: any(
                layout not in (None, finding.LAYOUT) for layout in map(detect_file_layout, directory_paths)
            )
        )

    def select_layout(self, first_block: InputBlock, in_directory: bool) -> Layout:
        """Raise UnsupportedInputError if the file contains no flows."""
        columns, expected_layout = first_block.list_columns(), self._expected_layout
        if expected_layout and expected_layout.name == generic.LAYOUT_NAME:
            columns = first_block.list_model_columns(expected_layout)
        known_layout = detect_layout(columns)
        if known_layout is finding.LAYOUT and self._expects_flows(in_directory):
            raise UnsupportedInputError("it holds findings, not flows")
        if not known_layout:
            reject_generated_files(first_block, columns, inferring=not expected_layout)
            if in_directory:
                check_file_matches_layout(
                    columns, expected_layout, self._generic_layout, self._has_known_sibling
                )
        layout = choose_layout(
            first_block,
            columns,
            expected_layout,
            self._generic_layout,
            self._labels,
            reads_features=not self._convert_layout,
        )
        if self._convert_layout:
            layout = self._convert_layout(layout, columns)
        if self._include_snapshots:
            layout = include_snapshots(layout)
        if layout.name == generic.LAYOUT_NAME:
            self._generic_layout = layout
        return layout

    def _expects_flows(self, in_directory: bool) -> bool:
        """Findings are often saved beside the logs that they came from."""
        if self._expected_layout:
            return self._expected_layout.name != finding.LAYOUT.name
        return bool(self._convert_layout) or (in_directory and self._has_known_sibling())


def detect_file_layout(path: str) -> Layout | None:
    """Return the known layout of a file's first block, or None if it has none or is unreadable."""
    with suppress(FlowsiftError), open_binary(path) as file:
        return next((detect_layout(block.list_columns()) for block in split_file(file)), None)
    return None


def is_renamed_or_wrapped(path: str) -> bool:
    """Whether a file's known layout depends on a renaming or an envelope."""
    with suppress(FlowsiftError), open_binary(path) as file:
        for block in islice(split_file(file), 1):
            if layout := detect_layout(block.list_columns()):
                columns = list(block.sample_outer_columns())
                return bool(layout.column_index.find_renaming(columns)) or detect_layout(columns) != layout
    return False


def is_queue_file(path: str) -> bool:
    """Whether a local file's first rows contain a fingerprint.

    This searches the text, because the flow parser rejects some valid queues, such as concatenated ones.
    """
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        head = decode_text(file.read(8192)).lower()
    is_json = head.startswith(("{", "["))
    return not is_json and "fingerprint" in head and bool(FINGERPRINT_PATTERN.search(head))


def _has_fingerprints(block: InputBlock, columns: Sequence[str]) -> bool:
    return any(
        FINGERPRINT_PATTERN.search(str(cell))
        for column in columns
        if normalize_column_name(column) == "fingerprint"
        for cell in block.sample_columns().get(column, ())
    )


def reject_generated_files(block: InputBlock, columns: Sequence[str], inferring: bool) -> None:
    names = set(map(normalize_column_name, columns))
    if "label" in names and _has_fingerprints(block, columns):
        raise UnsupportedInputError("it is a queue, not a log; its answers count only as --labels")
    if inferring and names >= VERDICT_COLUMNS:
        raise UnsupportedInputError("it holds verdicts, not flows")


def check_file_matches_layout(
    columns: Sequence[str],
    expected_layout: Layout | None,
    generic_layout: Layout | None,
    has_known_sibling: Callable[[], bool],
) -> None:
    """Reject a directory's file of no known layout, such as Zeek's dns.log, unless it can contain flows."""
    if expected_layout:
        is_mixed_log = expected_layout.event and expected_layout.event[
            0
        ] in expected_layout.column_index.find_declared_names(columns)
        if not is_mixed_log:
            check_table_matches_layout(expected_layout, columns)
    elif has_known_sibling():
        raise UnsupportedInputError("this is not a flow log")
    elif (
        generic_layout
        and len(columns) > len(generic_layout.column_index.fields_by_name)
        and generic_layout.list_missing_fields(generic_layout.column_index.find_declared_names(columns))
    ):
        raise FlowsiftError(
            "an earlier file in its directory has other columns; name the flow files one by one"
        )


def choose_layout(
    block: InputBlock,
    columns: Sequence[str],
    expected_layout: Layout | None,
    generic_layout: Layout | None,
    labels: LabelOptions,
    reads_features: bool,
) -> Layout:
    """`generic_layout` was inferred from an earlier file, and applies to all files of no known layout."""
    known_layout = detect_layout(columns)
    if labels.literal_columns:
        columns = list(block.sample_outer_columns())
        expected_layout = expected_layout and replace(expected_layout, renamings=())
        known_layout = detect_layout(columns, LAYOUTS_WITHOUT_RENAMINGS)
    if labels.prefer_generic and known_layout and has_generic_form(known_layout):
        known_layout = None
    layout = expected_layout or known_layout or generic_layout
    if layout is None:
        if labels.required and not generic.find_label_column(columns, labels.column):
            raise UnsupportedInputError(
                f"this is not a known flow layout, and it has no {labels.column or 'label'} column; "
                "add a header row, or name the label column with --label-column"
            )
        sample = block.sample_outer_columns() if labels.literal_columns else block.sample_columns()
        layout = generic.infer_layout(sample, labels.column, block.get_decimal_separator())
        layout = replace(layout, sparse=block.is_sparse)
    elif labels.column:
        layout = replace_label_column(layout, labels.column)
    declared_names = layout.column_index.find_declared_names(columns)
    if (
        labels.column
        and labels.required
        and not block.is_sparse
        and declared_names.isdisjoint(field.name for field in layout.labels)
    ):
        raise FlowsiftError(
            f"there is no column {labels.column}; the last ones are {', '.join(columns[-4:])}"
        )
    # A log of mixed events may start with events that are not flows.
    has_mixed_events = layout.event and layout.event[0] in declared_names and known_layout
    if known_layout and not expected_layout and not has_mixed_events:
        layout = drop_fields(layout, layout.list_missing_fields(declared_names))
    if known_layout and not expected_layout and reads_features:  # this parses the whole block
        layout = ignore_columns(layout, _list_absent_fields(block, layout, declared_names))
    # Sparse records with a missing field are rejected individually, so only their layout is checked here.
    is_other_layout = known_layout.name != layout.name if known_layout else not declared_names
    if not block.is_sparse or (is_other_layout and not _are_events_of_one_log(layout, known_layout)):
        match_columns(layout, columns)
    return replace(layout, benign=labels.benign) if labels.benign else layout


def has_generic_form(layout: Layout) -> bool:
    """Whether a source without native features has flat rows, which the generic layout can also read."""
    return (
        bool(layout.exact_signatures)
        and not layout.event
        and not any(each.columns for each in layout.envelopes)
    )


def _are_events_of_one_log(layout: Layout, other: Layout | None) -> bool:
    return bool(other and other.event and layout.event and other.event[0] == layout.event[0])


def _list_absent_fields(block: InputBlock, layout: Layout, column_names: set[str]) -> list[str]:
    """List the optional fields that are absent from a file, based on its first block."""
    if all(rule.name in column_names for rule in layout.rules.presence):
        return []
    flows = block.read(replace(layout, rules=replace(layout.rules, presence=())))
    flows.layout = layout
    return list_absent_fields(flows, None if block.is_sparse else column_names)
