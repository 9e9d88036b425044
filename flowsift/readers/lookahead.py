"""Find the block that determines the layout of a log of mixed events."""

from collections.abc import Iterator
from itertools import chain, islice

from flowsift.layouts.registry import LAYOUTS, detect_layout
from flowsift.readers.blocks import InputBlock
from flowsift.schema.layout import Layout

MAX_LOOKAHEAD_BLOCKS = 32


def find_flow_block(
    first_block: InputBlock, layout: Layout, blocks: Iterator[InputBlock]
) -> tuple[InputBlock | None, Iterator[InputBlock]]:
    """Return a later block whose flows have another layout, or None, and an iterator that replays `blocks`.

    A sensor logs a flow when it ends, so a new log starts with other events. `layout` is `first_block`'s.
    """
    event_columns = [each.event[0] for each in LAYOUTS.values() if each.event]
    if not layout.event or event_columns.count(layout.event[0]) < 2 or not first_block.is_sparse:
        return None, blocks
    buffered: list[InputBlock] = []
    for block in chain([first_block], islice(blocks, MAX_LOOKAHEAD_BLOCKS)):
        buffered.append(block)
        detected = detect_layout(columns := block.list_columns())
        if detected and detected.event and detected.name != layout.name:
            return block, chain(buffered[1:], blocks)
        if not layout.list_missing_fields(layout.column_index.find_declared_names(columns)):
            break
    return None, chain(buffered[1:], blocks)
