"""Read and aggregate flows on Dask workers, which must see the files under the same paths.

Records are shuffled twice: by their pair of addresses, so that both directions of a connection meet, and
then by initiator. Only conversations return to the client.
"""

from collections.abc import Iterable, Iterator, Sequence
from operator import getitem
from pathlib import Path
from typing import Any

import pyarrow as pa

from flowsift.analysis.flow_verdicts import add_canonical_verdicts, build_native_annotator
from flowsift.connections.assembly import assemble_flows
from flowsift.connections.name_logs import NameLogs, find_name_logs
from flowsift.connections.reading import ReadCounts, read_file_records
from flowsift.detection.conversations import aggregate_conversations
from flowsift.detection.flow_features import INITIATOR
from flowsift.detection.partitions import split_by_key
from flowsift.errors import AllSkippedError, FlowsiftError, UnsupportedInputError
from flowsift.readers.skipped_files import report_skipped_files
from flowsift.readers.sources import InputFile, is_rereadable, list_files
from flowsift.runtime.parallel import open_cluster_client
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import RECORD_SCHEMA, conform_batch
lazy from flowsift.scoring.detector import Detector

PARTITIONS_PER_THREAD = 4
ADDRESS_PAIR = "least(src_ip, dst_ip), greatest(src_ip, dst_ip)"


def aggregate_on_cluster(
    paths: Iterable[str], detectors: Sequence[Detector], counts: ReadCounts, address: str
) -> Iterator[pa.Table]:
    """Yield tables of conversations, and fill in `counts`."""
    files = [InputFile(_get_shared_path(file.path), file.in_directory) for file in list_files(paths)]
    with open_cluster_client(address) as client:
        partition_count = PARTITIONS_PER_THREAD * sum(client.nthreads().values())

        def shuffle(futures: Sequence[Any]) -> list[list[Any]]:
            """Regroup results that are lists with one item per partition."""
            return [
                [client.submit(getitem, future, index) for future in futures]
                for index in range(partition_count)
            ]

        name_logs = client.submit(find_name_logs, files, pure=False)
        models = client.submit(list, detectors, pure=False)
        reads = [
            client.submit(_read_file, file, name_logs, models, partition_count, pure=False) for file in files
        ]
        summaries = [client.submit(getitem, read, partition_count) for read in reads]
        assembled = [
            client.submit(_assemble_records, parts, models, partition_count) for parts in shuffle(reads)
        ]
        conversations = [client.submit(_aggregate_flows, parts) for parts in shuffle(assembled)]
        del reads, assembled  # lets the workers release each stage
        _merge_summaries(files, client.gather(summaries), counts)
        while conversations:
            yield conversations.pop().result()


def _get_shared_path(path: str) -> str:
    if not is_rereadable(path):
        raise FlowsiftError(f"{path} is a pipe; with --cluster, expected files that the workers can open")
    return path if "://" in path else str(Path(path).absolute())


def _read_file(
    file: InputFile, name_logs: NameLogs, detectors: Sequence[Detector], partition_count: int
) -> list[Any]:
    """Return the records of each partition, then the file's counts or the reason for skipping it."""
    annotator = build_native_annotator(detectors)
    schema = pa.schema([*RECORD_SCHEMA, *(annotator.fields if annotator else ())])
    counts, batches, skip_reason = ReadCounts(), [], None
    try:
        if file.path not in name_logs.paths:
            batches = [
                conform_batch(batch, schema)
                for batch in read_file_records([file], counts, annotator, name_logs)
            ]
    except AllSkippedError:  # other files may hold flows
        pass
    except UnsupportedInputError as error:
        if not file.in_directory:
            raise
        skip_reason = str(error)
    return [
        *split_by_key(pa.Table.from_batches(batches, schema), ADDRESS_PAIR, partition_count),
        skip_reason or counts,
    ]


def _assemble_records(
    parts: Sequence[pa.Table], detectors: Sequence[Detector], partition_count: int
) -> list[pa.Table]:
    records = pa.concat_tables(parts)
    extra_fields = list(records.schema)[len(RECORD_SCHEMA) :]
    batches = assemble_flows(records.to_batches(), extra_fields=extra_fields)
    flows = pa.Table.from_batches(batches, pa.schema([*FLOW_SCHEMA, *extra_fields]))
    return split_by_key(add_canonical_verdicts(detectors, flows), INITIATOR, partition_count)


def _aggregate_flows(parts: Sequence[pa.Table]) -> pa.Table:
    return aggregate_conversations(pa.concat_tables(parts))


def _merge_summaries(
    files: Sequence[InputFile], summaries: Sequence[ReadCounts | str], counts: ReadCounts
) -> None:
    skipped_files = {}
    for file, summary in zip(files, summaries, strict=True):
        if isinstance(summary, str):
            skipped_files[file.path] = summary
            continue
        counts.record_count += summary.record_count
        counts.rejected_count += summary.rejected_count
        counts.skipped_count += summary.skipped_count
        counts.layout_titles += [
            title for title in summary.layout_titles if title not in counts.layout_titles
        ]
    report_skipped_files(skipped_files)
