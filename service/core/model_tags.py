"""The name and version of a served model."""

from functools import lru_cache

from flowsift.models.tag import ModelTag


@lru_cache(maxsize=256)
def split_tag(tag: str) -> tuple[str, str]:
    """Return the name and version of a detector's `tag`. Cached, because each request needs them."""
    name, version = ModelTag.parse(tag)
    return name, version or ""
