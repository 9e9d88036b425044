"""Adapt a layout's rules to a stored model's training data."""

from dataclasses import replace

from flowsift.layouts import canonical, cicflowmeter
from flowsift.layouts.canonical_features import INPUT_RULES
from flowsift.layouts.cic_meters import infer_meter
from flowsift.models.manifest import Manifest
from flowsift.schema.layout import Layout


def list_required_fields(manifest: Manifest) -> list[str]:
    """A canonical flow may omit any field, but a model needs those that it uses."""
    if manifest.layout.name == canonical.LAYOUT.name:
        return [field.name for field in manifest.layout.fields if field.name in manifest.encoder.names]
    return [field.name for field in manifest.layout.fields if not field.optional]


def restore_model_layout(manifest: Manifest) -> Layout:
    """Return the model's layout, without the rules that its own training data did not satisfy."""
    layout = manifest.layout.to_layout()
    if layout.name == canonical.LAYOUT.name:
        input_rules = tuple(rule for rule in INPUT_RULES if rule.name in list_required_fields(manifest))
        return replace(layout, rules=replace(layout.rules, presence=input_rules))
    histograms = dict(
        zip(manifest.encoder.names, manifest.drift.features if manifest.drift else (), strict=False)
    )
    deciles = {name: histograms[name].edges for name in manifest.encoder.numeric_names if name in histograms}
    # Absent counts and flags are read as 0, so a feature that was always 0 carries no information.
    always_zero = {
        name for name, edges in deciles.items() if edges == [0] and not histograms[name].fractions[1]
    }
    used_features = set(manifest.encoder.names) - always_zero
    presence = tuple(
        rule
        for rule in layout.rules.presence
        if not used_features.isdisjoint([rule.name, *rule.derived_features])
    )
    # A model of standardised columns expects values outside the physical ranges.
    ranges = {
        name: (minimum, maximum)
        for name, (minimum, maximum) in layout.rules.ranges.items()
        if all(minimum <= edge <= maximum for edge in deciles.get(name, ()))
    }
    meter = layout.meter or (infer_meter(deciles) if layout.name == cicflowmeter.LAYOUT.name else "")
    return replace(layout, meter=meter, rules=replace(layout.rules, presence=presence, ranges=ranges))
