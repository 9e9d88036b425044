"""The file pipeline: split files into partitions, and parse those in parallel into flow batches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from flowsift.errors import AllSkippedError, FlowsiftError, UnsupportedInputError
from flowsift.layouts import generic
from flowsift.readers.blocks import InputBlock
from flowsift.readers.formats import split_file
from flowsift.readers.layout_detection import LabelOptions, LayoutSelector
from flowsift.readers.lookahead import find_flow_block
from flowsift.readers.read_progress import ReadProgress, track_read_progress
from flowsift.readers.row_errors import BatchRowErrors, RowErrorReporter
from flowsift.readers.skipped_files import SkippedFiles, get_log_name, report_skipped_files
from flowsift.readers.sources import InputFile, Location, is_rereadable, list_files, open_binary
from flowsift.readers.time_formats import detect_time_format
from flowsift.runtime.allocator import reuse_freed_memory
from flowsift.runtime.cpu_limits import get_cpu_limit
from flowsift.runtime.parallel import map_in_order
from flowsift.runtime.progress import track_progress
from flowsift.schema.batch import FlowBatch
from flowsift.schema.events import format_all_skipped, skip_other_events
from flowsift.schema.layout import Layout
from flowsift.schema.timestamps import TimeFormat

MULTIPROCESS_MIN_CHARACTERS = 64 << 20  # parsed with the GIL held
MAX_PROCESSES = 4  # each process loads its own copy of the libraries and the model


@dataclass(frozen=True)
class Partition:
    """A block of a file with its layout: the unit of work for threads and clusters."""

    path: str
    file_number: int
    layout: Layout
    block: InputBlock
    time_format: TimeFormat | None = None


class Outcome[Result](NamedTuple):
    """What a worker returns for a partition."""

    file_number: int
    row_count: int
    skipped_count: int
    first_skip_reason: str
    row_errors: BatchRowErrors
    results: list[Result]  # empty for a partition without rows

    def shift_lines(self, offset: int) -> Outcome[Result]:
        return self._replace(row_errors=self.row_errors.shift_lines(offset))


def read_batches(
    paths: Iterable[Location],
    layout: Layout | None = None,
    labels: LabelOptions | None = None,
    error_reporter: RowErrorReporter | None = None,
    include_snapshots: bool = False,
) -> Iterator[FlowBatch]:
    """Yield batches in order. With a model's `layout`, files of another layout are rejected.

    Snapshots of open connections are skipped unless `include_snapshots`; `find_snapshots` marks them.
    """
    for first_row, flows in map_batches(
        lambda flows: flows, read_partitions(paths, layout, labels, include_snapshots), error_reporter
    ):
        flows.first_row = first_row
        yield flows


def map_batches[Result](
    function: Callable[[FlowBatch], Result],
    partitions: Iterable[Partition],
    error_reporter: RowErrorReporter | None = None,
    cluster: str | None = None,
    picklable: bool = False,
) -> Iterator[tuple[int, Result]]:
    """Apply `function` to each batch, in parallel. Yields, in order, its first row's number and the result.

    That number depends on the earlier batches, so `function` cannot rely on `flows.first_row`.
    A `picklable` function may run in other processes, as it must be able to on a cluster.
    """
    return map_partitions(partial(apply_to_batch, function), partitions, error_reporter, cluster, picklable)


def apply_to_batch[Result](function: Callable[[FlowBatch], Result], _: Partition, flows: FlowBatch) -> Result:
    return function(flows)


def map_partitions[Result](
    function: Callable[[Partition, FlowBatch], Result],
    partitions: Iterable[Partition],
    error_reporter: RowErrorReporter | None = None,
    cluster: str | None = None,
    picklable: bool = False,
) -> Iterator[tuple[int, Result]]:
    """`map_batches` for a function that also takes the batch's partition."""
    reuse_freed_memory()
    process, partitions = partial(process_partition, function), iter(partitions)
    outcomes: Iterator[Outcome[Result]]
    if picklable and not cluster and get_cpu_limit() > 1:
        outcomes = _map_on_threads_then_processes(process, partitions)
    else:
        outcomes = map_in_order(process, partitions, cluster)
    yield from collect_outcomes(outcomes, error_reporter)


def collect_outcomes[Result](
    outcomes: Iterable[Outcome[Result]], error_reporter: RowErrorReporter | None
) -> Iterator[tuple[int, Result]]:
    """Report the rejected rows, and yield each result with the number of its first row."""
    row_count_by_file: Counter[int] = Counter()
    skipped_count, first_skip_reason = 0, ""
    for outcome in outcomes:
        skipped_count += outcome.skipped_count
        first_skip_reason = first_skip_reason or outcome.first_skip_reason
        first_row = row_count_by_file[outcome.file_number] + 1
        row_count_by_file[outcome.file_number] += outcome.row_count
        if error_reporter:
            error_reporter.add(outcome.row_errors, first_row)
        yield from ((first_row, result) for result in outcome.results)
    if skipped_count and skipped_count == row_count_by_file.total():
        raise AllSkippedError(format_all_skipped(skipped_count, first_skip_reason))


def _map_on_threads_then_processes[Result](
    process: Callable[[Partition], Result], partitions: Iterator[Partition]
) -> Iterator[Result]:
    yield from map_in_order(process, _take_threaded_partitions(partitions))
    # Even an unused process pool starts an interpreter, for its resource tracker.
    if (first_partition := next(partitions, None)) is not None:
        process_count = min(get_cpu_limit(), MAX_PROCESSES)
        yield from map_in_order(process, chain([first_partition], partitions), processes=process_count)


def _take_threaded_partitions(partitions: Iterator[Partition]) -> Iterator[Partition]:
    """Stop after MULTIPROCESS_MIN_CHARACTERS, where starting processes becomes faster than threads."""
    character_count = 0
    for partition in partitions:
        yield partition
        character_count += partition.block.count_gil_bound_characters(partition.layout)
        if character_count >= MULTIPROCESS_MIN_CHARACTERS:
            return


def read_block(partition: Partition) -> FlowBatch:
    with _prefix_errors_with_path(partition.path):
        flows = partition.block.read(partition.layout)
    flows.path, flows.time_format = partition.path, partition.time_format
    # Zeek's JSON names its log only in the file name.
    if (log_name := get_log_name(partition.path)) in partition.layout.rules.snapshot_events:
        skip_other_events(flows, log_name)
    return flows


def process_partition[Result](
    function: Callable[[Partition, FlowBatch], Result], partition: Partition
) -> Outcome[Result]:
    flows = read_block(partition)
    results = [function(partition, flows)] if len(flows) else []  # first, since it can reject or skip rows
    skip_reason, row_errors = next(iter(flows.skipped.values()), ""), BatchRowErrors.from_batch(flows)
    return Outcome(partition.file_number, len(flows), len(flows.skipped), skip_reason, row_errors, results)


def read_partitions(
    paths: Iterable[Location],
    layout: Layout | None = None,
    labels: LabelOptions | None = None,
    include_snapshots: bool = False,
    live: bool = False,
) -> Iterator[Partition]:
    """Yield the partitions of all files in order. A directory's files without flows are skipped."""
    files = list_files(paths)
    directory_paths = [file.path for file in files if file.in_directory]
    selector = LayoutSelector(layout, labels or LabelOptions(), directory_paths, include_snapshots)
    # A layout is inferred from a full block, however slowly a pipe fills it.
    yield from split_files(files, selector, live=live or layout is not None)


def split_files(
    files: Sequence[InputFile], selector: LayoutSelector, live: bool = False
) -> Iterator[Partition]:
    skipped_files = SkippedFiles(len(files))
    with track_read_progress([file.path for file in files]) as progress:
        for file_index, file in enumerate(files):
            try:
                yield from split_input_file(file, file_index, selector, live, progress)
            except UnsupportedInputError as error:
                skipped_files.add_file(file, error)
            progress.finish_file(file.path)
    skipped_files.report_files()


def split_input_file(
    file: InputFile,
    file_index: int,
    selector: LayoutSelector,
    live: bool = False,
    progress: ReadProgress | None = None,
    location: str = "",
) -> Iterator[Partition]:
    """`location` is opened in place of the file's path, which still names it in results and errors."""
    name, location = "standard input" if file.path == "-" else file.path, location or file.path
    with _prefix_errors_with_path(name), open_binary(location) as stream:
        blocks = split_file(stream, live)
        if (first_block := next(blocks, None)) is None:
            return
        layout = selector.select_layout(first_block, file.in_directory)
        if not live or is_rereadable(location):
            flow_block, blocks = find_flow_block(first_block, layout, blocks)
            layout = selector.select_layout(flow_block, file.in_directory) if flow_block else layout
        time_format = detect_time_format(location, layout, first_block)
        for block in chain([first_block], blocks):
            if progress:
                progress.update_offset(stream)
            yield Partition(name, file_index, layout, block, time_format)


def group_files_by_layout(paths: Sequence[Location], labels: LabelOptions) -> list[Sequence[Location]]:
    """Group the files that contain flows by their layout."""
    files = list_files(paths)
    if not all(is_rereadable(file.path) for file in files):
        return [paths]
    groups: defaultdict[Layout | str, list[Location]] = defaultdict(list)
    skipped_files: dict[str, str] = {}
    with track_progress("Detecting layouts", len(files)) as advance:
        for path, in_directory in files:
            try:
                # Each file is read as if it were the only one, so that tables get separate layouts.
                partitions = split_input_file(InputFile(path, False), 0, LayoutSelector(None, labels))
                for layout in (partition.layout for partition in islice(partitions, 1)):
                    groups[layout if layout.name == generic.LAYOUT_NAME else layout.name].append(path)
            except UnsupportedInputError as error:
                if not in_directory:
                    raise
                skipped_files[path] = str(error)
            advance()
    report_skipped_files(skipped_files)
    if not groups:
        raise FlowsiftError("none of the files holds flows")
    return list(groups.values())


@contextmanager
def _prefix_errors_with_path(path: str) -> Iterator[None]:
    try:
        yield
    except FlowsiftError as error:
        raise type(error)(f"{path}: {error}") from error
