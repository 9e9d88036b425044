"""Decide when to read a source without native features, such as Argus, with the generic layout.

Release 0.1 had no layouts for these sources, so its queues identify their rows as those of a generic table.
It also did not rename Zeek's columns or open envelopes.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from flowsift.errors import UnsupportedInputError
from flowsift.labels.fingerprint import compute_fingerprints
from flowsift.labels.rules import LabelRule
from flowsift.readers.layout_detection import (
    LabelOptions,
    detect_file_layout,
    has_generic_form,
    is_renamed_or_wrapped,
)
from flowsift.readers.partitions import read_batches
from flowsift.readers.sources import Location, is_rereadable, list_files

logger = logging.getLogger(__name__)


def resolve_label_options(
    options: LabelOptions, paths: Sequence[Location], rules: Sequence[LabelRule], features: str | None
) -> LabelOptions:
    """Set `prefer_generic` for native `features`, or by default if only then a queue in `rules` matches."""
    if features == "canonical":
        return options
    options = replace(options, prefer_generic=bool(features))
    fingerprints = [rule.fingerprint for rule in rules if rule.fingerprint is not None and not rule.flow_data]
    generic_options = replace(options, prefer_generic=True, literal_columns=True, required=False)
    for path, _ in list_files(paths) if fingerprints else ():
        if not (is_rereadable(path) and (layout := detect_file_layout(path))):
            continue
        if not (has_generic_form(layout) or is_renamed_or_wrapped(path)):
            continue
        with suppress(UnsupportedInputError):
            for flows in read_batches([path], labels=generic_options):
                if np.isin(compute_fingerprints(flows), np.array(fingerprints, np.uint64)).any():
                    logger.info(f"Using native features: a label file identifies rows of {path} as a table")
                    return replace(generic_options, required=options.required)
    return options
