"""Encoding of a feature matrix as the float32 input of the engine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowsift.features.matrix import FeatureMatrix

CATEGORY_CODES = 256
HASHED_CODES = 64


@dataclass(frozen=True)
class FeatureEncoder:
    """Numbers pass unchanged. A category becomes its rank by frequency in the training rows.

    Any other category gets the code after the last rank. In a column with too many categories to rank,
    it is hashed to one of HASHED_CODES codes instead. Manifests store the attributes by name.
    """

    numeric_names: tuple[str, ...]
    text_names: tuple[str, ...]
    ranked: tuple[tuple[int, ...], ...]  # per text column, category hashes in the order of their codes
    spare_codes: tuple[int, ...]  # per text column, the number of codes for unranked categories

    def __post_init__(self) -> None:
        for name, hashes, overflow_count in zip(self.text_names, self.ranked, self.spare_codes, strict=True):
            if not 1 <= overflow_count <= CATEGORY_CODES - len(hashes):
                raise ValueError(
                    f"spare_codes is {overflow_count} for {name!r}; "
                    f"expected 1 to {CATEGORY_CODES - len(hashes)}"
                )
            if not all(0 <= value < 2**32 for value in hashes):
                raise ValueError(f"ranked has a hash outside 0 to 2**32 - 1 for {name!r}")

    @classmethod
    def fit(cls, features: FeatureMatrix) -> FeatureEncoder:
        ranked, spare_codes = [], []
        for column in features.category_hashes.T:
            hashes, counts = np.unique(column, return_counts=True)
            overflow_count = 1 if len(hashes) < CATEGORY_CODES else HASHED_CODES
            ranked.append(
                tuple(hashes[np.argsort(-counts, kind="stable")][: CATEGORY_CODES - overflow_count].tolist())
            )
            spare_codes.append(overflow_count)
        return cls(features.numeric_names, features.text_names, tuple(ranked), tuple(spare_codes))

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric_names + self.text_names

    @property
    def categorical(self) -> tuple[int, ...]:
        return tuple(range(len(self.numeric_names), len(self.names)))

    def transform(self, features: FeatureMatrix) -> np.ndarray:
        features = features.select(self.names)
        offsets, sorted_keys, codes, first_overflow_code, overflow_count = self._lookup_table
        keys = features.category_hashes + offsets
        indices = sorted_keys.searchsorted(keys)
        matrix = np.empty((len(features), len(self.names)), np.float32)
        matrix[:, : len(self.numeric_names)] = features.numbers
        matrix[:, len(self.numeric_names) :] = np.where(
            sorted_keys[indices] == keys,
            codes[indices],
            first_overflow_code + features.category_hashes % overflow_count,
        )
        return matrix

    @cached_property
    def _lookup_table(self) -> tuple[np.ndarray, ...]:
        """One sorted table for all text columns, ending in a sentinel that is greater than any key."""
        entries = sorted(
            ((column << 32) + value, code)
            for column, hashes in enumerate(self.ranked)
            for code, value in enumerate(hashes)
        )
        sorted_keys, codes = np.array([*entries, (2**62, 0)]).T.copy()
        first_overflow_code = np.array([len(hashes) for hashes in self.ranked], np.uint32)
        return (
            np.arange(len(self.ranked)) << 32,
            sorted_keys,
            codes,
            first_overflow_code,
            np.array(self.spare_codes, np.uint32),
        )
