"""Determine which flow meter wrote a training set."""

from collections import defaultdict

import numpy as np

from flowsift.errors import FlowsiftError
from flowsift.features.matrix import FeatureMatrix
from flowsift.schema.layout import Layout

MAX_MINORITY_FRACTION = 0.01  # rounded values can misattribute single rows


def identify_meter(layout: Layout, features: FeatureMatrix) -> str:
    """Return the meter's name, or "" if no row identifies one. Raises FlowsiftError for mixed meters."""
    if not layout.rules.detect_meters:
        return ""
    columns = zip(features.numeric_names, features.numbers.T, strict=True)
    masks = layout.rules.detect_meters(defaultdict(lambda: np.full(len(features), np.nan), columns))
    counts = {meter: int(mask.sum()) for meter, mask in masks.items()}
    meters = [
        meter for meter, count in counts.items() if count > MAX_MINORITY_FRACTION * sum(counts.values())
    ]
    if len(meters) > 1:
        description = " and ".join(f"{counts[meter]:,} distinct rows from {meter}" for meter in meters)
        raise FlowsiftError(
            f"the input has {description}, which measure packet lengths differently; use one meter per model"
        )
    return meters[0] if meters else ""
