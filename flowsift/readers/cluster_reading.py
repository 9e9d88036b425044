"""Let Dask workers read a model's input files themselves, so that the client's speed is not a limit.

A task is a small file, or one block of a large uncompressed one. A block is parsed on the assumption that
the file continues as it starts. If that fails, or a worker cannot open the file, the client reads the input
and sends it. Either way the batches are those of a local run.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from flowsift.errors import UnsupportedInputError
from flowsift.readers import text_stream
from flowsift.readers.blocks import TextBlock
from flowsift.readers.layout_detection import LabelOptions, LayoutSelector
from flowsift.readers.partitions import (
    Outcome,
    Partition,
    apply_to_batch,
    collect_outcomes,
    process_partition,
    split_input_file,
)
from flowsift.readers.read_progress import ReadProgress, track_read_progress
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.readers.skipped_files import SkippedFiles
from flowsift.readers.sources import (
    FileVersion,
    InputFile,
    Location,
    get_file_version,
    list_files,
    open_binary,
)
from flowsift.runtime.allocator import reuse_freed_memory
from flowsift.runtime.parallel import map_in_order
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout

logger = logging.getLogger(__name__)

# A whole file's results are held in memory together.
MAX_WHOLE_FILE_BYTES = 16 << 20
MAX_WHOLE_FILE_BLOCKS = 64

type _Processor = Callable[[Partition], Outcome[Any]]


class _TaskResult(NamedTuple):
    file_number: int
    outcomes: list[Outcome[Any]] | None = None  # None if the client has to read the rest of the file
    line_count: int = 0  # of a block, whose line numbers start at 1
    skip_error: UnsupportedInputError | None = None
    is_visible: bool = True  # whether the worker has the client's version of the file


@dataclass(frozen=True)
class _FileTask:
    file: InputFile
    file_number: int
    location: str  # independent of the working directory
    version: FileVersion
    layout: Layout
    labels: LabelOptions

    def read_file(self, process: _Processor) -> _TaskResult:
        selector = LayoutSelector(self.layout, self.labels)
        partitions = split_input_file(self.file, self.file_number, selector, True, location=self.location)
        outcomes: list[Outcome[Any]] = []
        while True:
            try:
                partition = next(partitions, None)
            except UnsupportedInputError as error:
                return _TaskResult(self.file_number, outcomes, skip_error=error)
            if not partition or len(outcomes) == MAX_WHOLE_FILE_BLOCKS:
                return _TaskResult(self.file_number, None if partition else outcomes)
            outcomes.append(process(partition))


@dataclass(frozen=True)
class _BlockTask:
    file_number: int
    location: str
    version: FileVersion
    template: Partition  # the file's first, without its text
    block_index: int
    block_size: int

    def read_file(self, process: _Processor) -> _TaskResult:
        assert isinstance(self.template.block, TextBlock)
        with open_binary(self.location) as file:
            text = text_stream.read_text_block(file, self.block_index, self.block_size)
        if text is None or not (block := self.template.block.continue_with(text)):
            return _TaskResult(self.file_number)
        return _TaskResult(self.file_number, [process(replace(self.template, block=block))], block.line_count)


def _run_task(process: _Processor, task: Partition | _FileTask | _BlockTask | _TaskResult) -> _TaskResult:
    reuse_freed_memory()
    if isinstance(task, _TaskResult):
        return task
    if isinstance(task, Partition):
        return _TaskResult(task.file_number, [process(task)])
    if get_file_version(task.location) != task.version:
        return _TaskResult(task.file_number, is_visible=False)
    # Each file system has its own exception types. If the cause is in the file, the client's attempt
    # raises it again, after the results that precede it.
    with suppress(Exception):
        return task.read_file(process)
    return _TaskResult(task.file_number)


def map_batches_on_cluster[Result](
    function: Callable[[FlowBatch], Result],
    paths: Iterable[Location],
    layout: Layout,
    labels: LabelOptions,
    error_reporter: RowErrorReporter | None,
    cluster: str,
) -> Iterator[tuple[int, Result]]:
    """Like `map_batches` of `read_partitions`, for a model's `layout`."""
    files = list_files(paths)
    job = _ClusterJob(
        partial(process_partition, partial(apply_to_batch, function)), files, layout, labels, cluster
    )
    with track_read_progress([file.path for file in files]) as progress:
        yield from collect_outcomes(job.iterate_outcomes(progress), error_reporter)


@dataclass
class _ClusterJob:
    """One thread plans tasks in input order, ahead of another that consumes their results."""

    process: _Processor
    files: Sequence[InputFile]
    layout: Layout
    labels: LabelOptions
    cluster: str
    line_offsets: dict[int, int] = field(default_factory=dict)  # file number -> lines before its next block
    abandoned_files: set[int] = field(default_factory=set)  # those whose remaining tasks are ignored

    def iterate_outcomes(self, progress: ReadProgress) -> Iterator[Outcome[Any]]:
        skipped_files = SkippedFiles(len(self.files))
        file_number = block_count = 0
        for result in self._run_tasks(self._plan_tasks()):
            while file_number < result.file_number:
                progress.finish_file(self.files[file_number].path)
                file_number, block_count = file_number + 1, 0
            if file_number in self.abandoned_files:
                continue
            results: Iterable[_TaskResult] = [result]
            if result.outcomes is None:
                self.abandoned_files.add(file_number)
                end = file_number + 1 if result.is_visible else len(self.files)
                results = self._run_tasks(self._read_on_client(range(file_number, end), block_count))
            if not result.is_visible:
                logger.info(
                    f"A worker cannot open {self.files[file_number].path}, so the client reads the input."
                )
            for each in results:
                line_offset = self.line_offsets[file_number] if each.line_count else 0
                yield from (outcome.shift_lines(line_offset) for outcome in each.outcomes or ())
                if each.line_count:
                    self.line_offsets[file_number] += each.line_count
                    progress.advance_to((block_count + 1) * text_stream.BLOCK_SIZE)
                block_count += 1
                if each.skip_error:
                    skipped_files.add_file(self.files[each.file_number], each.skip_error)
            if not result.is_visible:
                break
        skipped_files.report_files()

    def _run_tasks(self, tasks: Iterable[Any]) -> Iterator[_TaskResult]:
        return map_in_order(partial(_run_task, self.process), tasks, self.cluster)

    def _read_on_client(
        self, file_numbers: range, block_offset: int = 0
    ) -> Iterator[Partition | _TaskResult]:
        """`block_offset` blocks of the first file are omitted."""
        for file_number in file_numbers:
            selector = LayoutSelector(self.layout, self.labels)
            try:
                partitions = split_input_file(self.files[file_number], file_number, selector, True)
                yield from islice(partitions, block_offset if file_number == file_numbers[0] else 0, None)
            except UnsupportedInputError as error:
                yield _TaskResult(file_number, [], skip_error=error)

    def _plan_tasks(self) -> Iterator[Any]:
        block_size = text_stream.BLOCK_SIZE
        for file_number, file in enumerate(self.files):
            location = file.path if "://" in file.path or file.path == "-" else str(Path(file.path).resolve())
            client_tasks = self._read_on_client(range(file_number, file_number + 1))
            if not (version := get_file_version(location)):
                yield from client_tasks
                continue
            first_task = next(client_tasks, None) if version.size > 2 * block_size else None
            if isinstance(first_task, Partition) and (block := _get_divisible_block(first_task, location)):
                self.line_offsets[file_number] = block.first_line - 1 + block.line_count
                yield first_task
                template = replace(first_task, block=replace(block, text=""))
                for block_index in range(1, -(-version.size // block_size)):
                    if file_number not in self.abandoned_files:
                        yield _BlockTask(file_number, location, version, template, block_index, block_size)
            elif version.size <= MAX_WHOLE_FILE_BYTES:
                yield _FileTask(file, file_number, location, version, self.layout, self.labels)
            elif first_task:
                yield first_task
                yield from client_tasks


def _get_divisible_block(partition: Partition, location: str) -> TextBlock | None:
    """Return the file's first block if it is all of the first BLOCK_SIZE bytes, below any header."""
    block = partition.block
    if not isinstance(block, TextBlock) or not block.continue_with(block.text):
        return None
    with open_binary(location) as file:
        text = text_stream.read_text_block(file, 0, text_stream.BLOCK_SIZE) or ""
    is_complete = text.count("\n") == block.first_line - 1 + block.line_count and text.endswith(block.text)
    return block if is_complete else None
