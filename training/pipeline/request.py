"""The input of a training run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from flowsift.connections.feature_sets import FeatureSet
from flowsift.datasets.loading import DEFAULT_MEMORY_BYTES
from flowsift.readers.layout_detection import LabelOptions
from flowsift.schema.class_names import ClassMode
from training.pipeline.config import MethodConfig

ASSUMED_CONTAMINATION = 0.03  # the fraction of attacks that mostly clean logs may hold


@dataclass(frozen=True)
class TrainingOptions:
    """Settings that apply to every method of a run."""

    class_mode: ClassMode = "family"
    seed: int = 0
    label_fraction: float | None = None  # hide all training labels except this fraction
    max_false_alarms: float | None = None  # calibrate the threshold to this false-alarm rate
    method_configs: Mapping[str, MethodConfig] = field(default_factory=dict)
    with_baseline: bool = False  # also evaluate each method's supervised base
    assume_benign: bool = False  # label every unlabelled flow benign

    def get_method_config(self, method: str) -> MethodConfig:
        config = self.method_configs.get(method, MethodConfig())
        if self.assume_benign and method == "auto":
            return replace(config, parameters={"contamination": ASSUMED_CONTAMINATION} | config.parameters)
        return config


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """What to read, which methods to train, and the names under which to store the models."""

    files: Sequence[str]
    model_names: Mapping[str, str]  # method -> model name, such as {"auto": "office"}
    unlabelled_files: Sequence[str] = ()  # their label columns are never read
    label_files: Sequence[str] = ()  # completed queues and incident lists
    source_name: str | None = None  # recorded in place of the paths, if those are temporary
    label_options: LabelOptions = field(default_factory=LabelOptions)
    features: FeatureSet | None = None  # None: native for one native source, otherwise canonical
    ignored_columns: Sequence[str] = ()
    kept_columns: Sequence[str] = ()  # exempt from the label leakage check
    memory_bytes: int = DEFAULT_MEMORY_BYTES
    options: TrainingOptions = field(default_factory=TrainingOptions)
    promote: bool = False
    cluster: str | None = None  # the address of a Dask scheduler
