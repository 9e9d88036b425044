"""A model as plain data: members and voting weights. Importing this module does not import Numba."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import msgspec
import numpy as np

from flowsift.engine.members import (
    MAX_ARRAY_VALUE,
    AdditiveMember,
    Member,
    TreeMember,
    require_range,
    require_valid,
)
from flowsift.engine.novelty import Novelty
from flowsift.errors import BundleError

ENSEMBLE_FORMAT = 2  # the latest that this release reads
MAX_DIMENSION = 1 << 16  # bounds n_features and n_classes
MEMBER_TYPES: Mapping[str, Any] = frozendict(trees=TreeMember, additive=AdditiveMember)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Soft voting averages the members' probabilities; hard voting counts their most probable classes.

    A flow's score combines the odds a of an attack class and the odds n of its novelty score as
    a + n + novelty_interaction * a * n. If `novelty_interaction` is None, it is the higher of the two.
    """

    members: tuple[Member, ...]
    weights: tuple[float, ...]
    n_features: int
    n_classes: int
    voting: str = "soft"
    novelty: Novelty | None = None
    novelty_interaction: float | None = None  # needs format 2

    def __post_init__(self) -> None:
        for name, size in (("n_features", self.n_features), ("n_classes", self.n_classes)):
            require_valid(0 < size <= MAX_DIMENSION, f"{name} is {size}; expected 1 to {MAX_DIMENSION}")
        require_valid(
            self.voting in ("soft", "hard"), f"voting is {self.voting!r}; expected 'soft' or 'hard'"
        )
        require_valid(
            len(self.weights) == len(self.members),
            f"weights has {len(self.weights)} entries; expected {len(self.members)}, one per member",
        )
        require_range("weights", np.array(self.weights), 0, MAX_ARRAY_VALUE)
        total_weight = sum(self.weights)
        require_valid(
            total_weight > 1 / MAX_ARRAY_VALUE, f"weights sum to {total_weight}; expected a positive sum"
        )
        for index, member in enumerate(self.members):
            classes = member.classes
            require_valid(
                len(classes) == len(set(classes.tolist())) > 0,
                f"member{index}.classes must be non-empty and distinct",
            )
            require_range(f"member{index}.classes", classes, 0, self.n_classes)
            max_feature = member.get_used_features().max(initial=0)
            require_valid(
                max_feature < self.n_features,
                f"member{index} uses feature {max_feature}, but n_features is {self.n_features}",
            )
        if self.novelty is not None:
            require_valid(
                self.novelty.n_features == self.n_features,
                f"novelty has {self.novelty.n_features} features, but n_features is {self.n_features}",
            )
        if self.novelty_interaction is not None:
            require_range("novelty_interaction", np.array(self.novelty_interaction), 1e-6, 1e6)

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays: dict[str, np.ndarray] = {}
        members = [
            _serialise_member(member, f"member{index}", arrays) for index, member in enumerate(self.members)
        ]
        weights = [float(weight) for weight in self.weights]
        metadata = _EnsembleMetadata(
            1, int(self.n_features), int(self.n_classes), self.voting, weights, members
        )
        if self.novelty is not None:
            metadata.novelty = True
            arrays.update({f"novelty.{name}": array for name, array in self.novelty.to_arrays().items()})
        if self.novelty_interaction is not None:
            metadata.format, metadata.novelty_interaction = 2, self.novelty_interaction
        return msgspec.to_builtins(metadata), arrays

    @classmethod
    def from_arrays(cls, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Ensemble:
        """Invert `to_arrays`. Raise BundleError for anything that is unsafe to run."""
        format_version = metadata.get("format") if isinstance(metadata, dict) else None
        require_valid(
            isinstance(format_version, int) and format_version > 0,
            f"format is {format_version!r}; expected a positive integer",
        )
        if metadata["format"] > ENSEMBLE_FORMAT:
            raise BundleError(
                f"The model's ensemble format is {format_version}; "
                f"expected at most {ENSEMBLE_FORMAT}. Upgrade flowsift."
            )
        try:
            stored = msgspec.convert(metadata, _EnsembleMetadata)
        except msgspec.ValidationError as error:
            require_valid(False, str(error))
        members = [
            _deserialise_member(entry, f"member{index}", arrays) for index, entry in enumerate(stored.members)
        ]
        novelty = None
        if stored.novelty:
            novelty_arrays = {
                name.partition(".")[2]: arrays[name] for name in arrays if name.startswith("novelty.")
            }
            novelty = Novelty.from_arrays(novelty_arrays)
        shape = stored.n_features, stored.n_classes
        interaction = None if stored.novelty_interaction is msgspec.UNSET else stored.novelty_interaction
        return cls(tuple(members), tuple(stored.weights), *shape, stored.voting, novelty, interaction)


class _EnsembleMetadata(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    n_features: int
    n_classes: int
    voting: str
    weights: list[float]
    members: list[dict[str, str]]
    novelty: bool = False
    novelty_interaction: float | msgspec.UnsetType = msgspec.UNSET


def _serialise_member(member: Any, prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, str]:
    arrays.update({f"{prefix}.{name}": getattr(member, name) for name in member.ARRAYS})
    settings = {
        field.name: getattr(member, field.name) for field in fields(member) if field.name not in member.ARRAYS
    }
    return {
        "kind": next(name for name, member_type in MEMBER_TYPES.items() if member_type is type(member)),
        **settings,
    }


def _deserialise_member(entry: dict[str, str], prefix: str, arrays: Mapping[str, np.ndarray]) -> Any:
    require_valid(
        entry.get("kind") in MEMBER_TYPES,
        f"{prefix}.kind is {entry.get('kind')!r}; expected one of: {', '.join(MEMBER_TYPES)}",
    )
    member_type = MEMBER_TYPES[entry["kind"]]
    return member_type(
        **{
            field.name: arrays.get(f"{prefix}.{field.name}")
            if field.name in member_type.ARRAYS
            else entry.get(field.name)
            for field in fields(member_type)
        }
    )
