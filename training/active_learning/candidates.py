"""Read candidate flows: their features, and the metadata that a queue displays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from flowsift.connections.feature_sets import FeatureSelector, FeatureSet
from flowsift.datasets.layout_tracking import check_same_layout
from flowsift.errors import FlowsiftError
from flowsift.features.extraction import extract_features
from flowsift.features.matrix import FeatureMatrix
from flowsift.labels.fingerprint import compute_fingerprints
from flowsift.labels.label_set import LabelAssigner, LabelSet, MatchStatistics
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import Partition, map_batches, read_partitions
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.readers.sources import Location, list_files
from flowsift.runtime.text import sanitize_for_display
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import ClassMode, resolve_labels
from flowsift.schema.connection_view import build_connection_table
from flowsift.schema.layout import Layout
from flowsift.schema.layout_selection import ignore_columns
from flowsift.schema.parsing import factorize_column, parse_strings
from training.active_learning.flow_data_columns import include_record_fields, iterate_input_columns

# Fields shown in a queue, by layout. Other layouts show their first DEFAULT_DISPLAY_FIELD_COUNT fields.
DISPLAY_FIELDS = frozendict(
    {
        "zeek": "service conn_state history duration orig_bytes resp_bytes orig_pkts resp_pkts",
        "suricata": """app_proto flow.state tcp.tcp_flags_ts tcp.tcp_flags_tc duration flow.bytes_toserver
        flow.bytes_toclient flow.pkts_toserver flow.pkts_toclient""",
        "kdd": """service flag duration src_bytes dst_bytes logged_in num_failed_logins root_shell hot count
        srv_count serror_rate rerror_rate dst_host_count""",
        "finding": "type severity builtin_score summary explanation",
        "canonical": "state service duration src_bytes dst_bytes src_packets dst_packets",
        "unsw-nb15": "service state dur sbytes dbytes spkts dpkts sttl dttl",
        "cicflowmeter": """timestamp flow_duration total_fwd_packets total_backward_packets
        total_length_of_fwd_packets total_length_of_bwd_packets
        syn_flag_count rst_flag_count fin_flag_count""",
    }
)
DEFAULT_DISPLAY_FIELD_COUNT = 16
DETAIL_PREFIX = "detail:"  # prevents collisions between log columns and metadata columns


@dataclass(frozen=True)
class CandidateBatch:
    """`metadata` has row, file, fingerprint, label, asked, and the connection, display and input columns."""

    layout: Layout
    features: FeatureMatrix
    metadata: pa.Table

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.metadata[column].to_numpy()

    def take(self, rows: np.ndarray) -> CandidateBatch:
        return CandidateBatch(self.layout, self.features.take(rows), self.metadata.take(rows))

    @classmethod
    def concat(cls, batches: Sequence[CandidateBatch]) -> CandidateBatch:
        metadata = pa.concat_tables([batch.metadata for batch in batches], promote_options="permissive")
        return cls(
            batches[0].layout,
            FeatureMatrix.concat([batch.features for batch in batches]),
            metadata.combine_chunks(),
        )


@dataclass(frozen=True)
class CandidateReader:
    files: Sequence[Location]  # their label columns are never read
    labelled_files: Sequence[Location] = ()
    label_options: LabelOptions = field(default_factory=LabelOptions)
    ignored_columns: Sequence[str] = ()
    cluster: str | None = None
    features: FeatureSet | None = None
    include_embedded: bool = False  # append the flows of earlier queues that are in none of the files

    def read_partitions(self, class_mode: ClassMode) -> Iterator[Partition]:
        paths, labelled_file_count = [*self.labelled_files, *self.files], len(list_files(self.labelled_files))
        partitions = (
            partition
            if partition.file_number < labelled_file_count
            else replace(partition, layout=replace(partition.layout, labels=()))
            for partition in read_partitions(paths, labels=replace(self.label_options, required=False))
        )
        first = None
        for partition in FeatureSelector(paths, self.features).prepare_partitions(partitions, class_mode):
            first = first or partition
            check_same_layout(first, partition)
            yield replace(
                partition,
                layout=include_record_fields(ignore_columns(partition.layout, self.ignored_columns)),
            )

    def read_batches(
        self, assigner: LabelAssigner, row_errors: RowErrorReporter | None
    ) -> Iterator[CandidateBatch]:
        """Yield the valid flows in input order."""
        layout = None
        for batch in self._map_partitions(self.read_partitions(assigner.classes), assigner, row_errors):
            layout = layout or batch.layout
            yield batch
        if not layout:
            raise FlowsiftError("there are no usable flows in the input; check the files")
        if self.include_embedded:
            partitions = assigner.read_unmatched_flows(self.label_options, layout, include_unanswered=True)
            partitions = FeatureSelector((), layout.default_features).prepare_partitions(partitions, None)
            yield from self._map_partitions(partitions, assigner, row_errors)

    def _map_partitions(
        self, partitions: Iterable[Partition], assigner: LabelAssigner, row_errors: RowErrorReporter | None
    ) -> Iterator[CandidateBatch]:
        build_candidates = partial(_build_candidates, assigner.label_set, assigner.classes)
        for first_row, (batch, match_statistics, is_numbered) in map_batches(
            build_candidates, partitions, row_errors, self.cluster, picklable=True
        ):
            assigner.match_statistics.append(match_statistics)
            if len(batch):
                row_numbers = batch["row"] + (0 if is_numbered else first_row)
                yield replace(batch, metadata=batch.metadata.set_column(0, "row", [row_numbers]))


def _build_candidates(
    label_set: LabelSet, class_mode: ClassMode, flows: FlowBatch
) -> tuple[CandidateBatch, MatchStatistics, bool]:
    fingerprints, connections = (
        compute_fingerprints(flows),
        build_connection_table(flows).drop_columns("community_id"),
    )
    assignment = label_set.assign_labels(flows, class_mode, fingerprints)
    names, codes = factorize_column(
        np.where(assignment.decided, assignment.labels, resolve_labels(flows, class_mode))
    )
    metadata = {
        "row": np.arange(len(flows)) if flows.row_numbers is None else flows.row_numbers,
        "file": pa.DictionaryArray.from_arrays(
            np.zeros(len(flows), np.int32), [sanitize_for_display(flows.path)]
        ),
        "fingerprint": fingerprints,
        "label": pa.array(names, pa.string()).take(codes),
        # Flows with conflicting labels count as asked: another answer would not resolve the conflict.
        "asked": assignment.queued | (assignment.decided & (assignment.labels == "")),
        **dict(zip(connections.column_names, connections.columns, strict=True)),
        **{DETAIL_PREFIX + name: values for name, values in _iterate_display_columns(flows)},
        **dict(iterate_input_columns(flows)),
    }
    batch = CandidateBatch(flows.layout, extract_features(flows), pa.table(metadata))
    if len(flows.valid_rows) < len(flows):
        batch = batch.take(flows.valid_rows)
    return batch, assignment.match_statistics, flows.row_numbers is not None


def _iterate_display_columns(flows: FlowBatch) -> Iterator[tuple[str, pa.Array | np.ndarray]]:
    layout, features = flows.layout, extract_features(flows)
    connection_fields = {name for names in layout.roles.values() for name in names}
    default_fields = [
        source_field.name for source_field in layout.fields if source_field.name not in connection_fields
    ][:DEFAULT_DISPLAY_FIELD_COUNT]
    for name in DISPLAY_FIELDS.get(layout.name, "").split() or default_fields:
        if name in flows.columns:
            yield name, parse_strings(flows.columns[name])
        elif name in flows.texts:  # absent from this batch
            yield name, pa.nulls(len(flows), pa.string())
        elif name in layout.numeric_names:
            yield name, flows.numbers[layout.numeric_names.index(name)]
        elif name in features.numeric_names:
            yield name, features.numbers[:, features.numeric_names.index(name)].astype(np.float64)
