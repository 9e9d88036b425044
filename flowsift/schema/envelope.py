"""The declaration of a structure that contains flow records. `readers.unwrapping` applies it."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Envelope:
    """The value at `path` is a record: an object, JSON text or a delimited line."""

    path: str  # dotted keys; `[]` after a key selects every element of its array
    keep: tuple[str, ...] = ()  # keys of the objects along `path` that are copied to each record
    columns: tuple[str, ...] = ()  # of a comma-separated line, which may omit the last ones
    has_array_values: bool = False  # whether the record's values may be arrays that repeat one value

    @cached_property
    def key_groups(self) -> tuple[tuple[str, ...], ...]:
        """The keys of `path`, split at each array: `a.b[].c` gives `(("a", "b"), ("c",))`."""
        return tuple(tuple(filter(None, group.split("."))) for group in self.path.split("[]"))

    @cached_property
    def outer_keys(self) -> frozenset[str]:
        """A record needs one of these keys to match. Tables have flattened names, such as `a.b`."""
        return frozenset({self.key_groups[0][0], ".".join(self.key_groups[0])})
