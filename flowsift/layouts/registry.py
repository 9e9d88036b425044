"""The known layouts: the `LAYOUT` of every module in this package. `generic` infers one for other tables."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from flowsift import layouts
from flowsift.runtime.caching import cache_short_keys
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.layout import Layout

MIN_FIELD_FRACTION = 0.7


def _discover_layouts() -> list[Layout]:
    names = [f"{layouts.__name__}.{module.name}" for module in iter_modules(layouts.__path__)]
    modules = [import_module(name) for name in names if name != __name__]
    declared = [module.LAYOUT for module in modules if hasattr(module, "LAYOUT")]
    return sorted(declared, key=lambda layout: (layout.detection_order, layout.name))


LAYOUTS = frozendict({layout.name: layout for layout in _discover_layouts()})


def detect_layout(columns: Iterable[str], layouts: Mapping[str, Layout] = LAYOUTS) -> Layout | None:
    """Return the layout with the largest fraction of its fields in `columns`, if that is large enough."""
    columns = tuple(columns)
    return _find_known_layout(columns) if layouts is LAYOUTS else _find_best_layout(columns, layouts)


@cache_short_keys
def _find_known_layout(columns: tuple[str, ...]) -> Layout | None:
    has_known_key = not _collect_known_keys().isdisjoint(map(normalize_column_name, columns))
    return _find_best_layout(columns, LAYOUTS) if has_known_key else None


@cache
def _collect_known_keys() -> frozenset[str]:
    """Return the normalised column names of which a layout needs at least one to match."""
    keys: set[str] = set()
    for layout in LAYOUTS.values():
        names = [name for renaming in layout.renamings for name in renaming.signature]
        keys.update(layout.column_index.column_aliases, map(normalize_column_name, names))
    return frozenset(keys)


def _find_best_layout(columns: Sequence[str], layouts: Mapping[str, Layout]) -> Layout | None:
    fractions = {name: _compute_field_fraction(layout, columns) for name, layout in layouts.items()}
    best_name = max(fractions, key=fractions.__getitem__)
    return layouts[best_name] if fractions[best_name] >= MIN_FIELD_FRACTION else None


def _compute_field_fraction(layout: Layout, columns: Sequence[str]) -> float:
    if layout.exact_signatures:
        return layout.matches_exact_signature(columns)
    present_names = layout.column_index.find_declared_names(columns)
    if layout.signature and present_names.issuperset(layout.signature):
        return 1
    return 1 - len(layout.list_missing_fields(present_names)) / len(layout.list_missing_fields(()))
