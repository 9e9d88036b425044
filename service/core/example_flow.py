"""Builds a valid example flow for a model, for warm-up and for the OpenAPI document."""

from typing import Any

from flowsift.models.drift import read_reference
from flowsift.schema.fields import Field
from flowsift.scoring.detector import Detector

# Models do not store category names, so these are common values of the built-in layouts.
_EXAMPLE_CATEGORIES = frozendict(
    {"conn_state": "SF", "flag": "SF", "state": "FIN", "service": "http", "history": "ShADadFf"}
)


def build_example_flow(detector: Detector) -> dict[str, Any]:
    """Numbers are the training data's medians where the model has them."""
    reference = read_reference(detector.manifest.drift)
    medians = (
        dict(zip(detector.encoder.names, reference.estimate_medians(), strict=True)) if reference else {}
    )
    categories = (
        _EXAMPLE_CATEGORIES | {"state": "established"} if detector.is_canonical else _EXAMPLE_CATEGORIES
    )
    protocol_fields = detector.layout.roles.get("protocol", ())

    def choose_value(field: Field) -> str | float:
        if field.time:
            return "2024-01-01T00:00:00Z"
        if field.text:
            return "tcp" if field.name in protocol_fields else categories.get(field.name, "other")
        number = medians.get(field.name, 1.0)
        return int(number) if number.is_integer() else float(f"{number:.4g}")

    return {field.name: choose_value(field) for field in detector.layout.fields}
