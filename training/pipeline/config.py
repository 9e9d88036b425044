"""Read hyperparameters from a TOML file: one table per method, with an optional `grid` subtable."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowsift.errors import FlowsiftError
from training.methods.registry import make_estimator

RESERVED_PARAMETERS = {"categorical", "random_state", "n_jobs"}


@dataclass(frozen=True)
class MethodConfig:
    parameters: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)


def read_config(path: Path) -> dict[str, MethodConfig]:
    """Validate every parameter name and value, so that errors appear before any data is read."""
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        return {method: _parse_method_config(method, table) for method, table in tables.items()}
    except (ValueError, FlowsiftError) as error:
        raise FlowsiftError(f"{path}: {error}") from error


def _parse_method_config(method: str, table: Any) -> MethodConfig:
    if not isinstance(table, dict):
        raise FlowsiftError(
            f"{method} = {table!r} is a top-level key; expected it in a method table, such as [drx]"
        )
    grid = table.pop("grid", {})
    if not isinstance(grid, dict) or not all(isinstance(values, list) and values for values in grid.values()):
        raise FlowsiftError(f"[{method}.grid] is {grid!r}; expected a list of values for each parameter")
    if reserved := RESERVED_PARAMETERS.intersection([*table, *grid]):
        raise FlowsiftError(
            f"{min(reserved)} is reserved: the data, --seed or the CPU limit sets it; remove it"
        )
    make_estimator(method, **table)
    for name, values in grid.items():
        for value in values:
            make_estimator(method, **{name: value})
    return MethodConfig(table, grid)
