"""Add flow models' verdicts to canonical flows, as the column `predicted_class`."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.reading import Annotator
from flowsift.errors import FlowsiftError
from flowsift.readers.partitions import Partition
from flowsift.schema.batch import FlowBatch
from flowsift.schema.canonical import FLOW_SCHEMA
lazy from flowsift.scoring.detector import Detector
lazy from flowsift.scoring.verdicts import VerdictBatch

CLASS_FIELD = pa.field("predicted_class", pa.string())


def build_native_annotator(detectors: Sequence[Detector]) -> Annotator | None:
    """Models with a source's own features score its records as they are read."""
    native_detectors = [detector for detector in detectors if not _is_canonical(detector)]
    return Annotator((CLASS_FIELD,), partial(_classify_block, native_detectors)) if native_detectors else None


def add_canonical_verdicts(detectors: Sequence[Detector], flows: pa.Table) -> pa.Table:
    """Canonical models score assembled flows. Where models disagree, the first attack class is kept."""
    columns = [flows[CLASS_FIELD.name]] if CLASS_FIELD.name in flows.column_names else []
    flows = flows.select(FLOW_SCHEMA.names)
    columns += [
        get_attack_classes(detector.score_batch(detector.reader.read_table(flows)))
        for detector in filter(_is_canonical, detectors)
    ]
    return flows.append_column(CLASS_FIELD, pc.coalesce(*columns)) if columns else flows


def check_models_applied(detectors: Sequence[Detector], layout_titles: Sequence[str]) -> None:
    for detector in detectors:
        if not _is_canonical(detector) and detector.layout.title not in layout_titles:
            raise FlowsiftError(
                f"--model {detector.tag} scores {detector.layout.title} records, but the input holds "
                f"{', '.join(layout_titles)}; a model trained with --features canonical scores any source"
            )


def _is_canonical(detector: Detector) -> bool:
    return detector.layout.name == "canonical"


def _classify_block(
    detectors: Sequence[Detector], partition: Partition, flows: FlowBatch
) -> dict[str, pa.Array]:
    columns = [
        get_attack_classes(detector.score_batch(partition.block.read(detector.layout), threads=1))
        for detector in detectors
        if detector.layout.name == flows.layout.name
    ]
    return {CLASS_FIELD.name: pc.coalesce(*columns)} if columns else {}


def get_attack_classes(verdicts: VerdictBatch) -> pa.Array:
    return pa.array(verdicts.classes).take(pa.array(verdicts.label.clip(0), mask=~verdicts.attack))
