"""The baseline for scoring files: `pandas_baseline.py MODEL_DIRECTORY INPUT OUTPUT.parquet`."""

import json
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

model_directory, source, output = map(Path, sys.argv[1:])
model, encoding = (
    joblib.load(model_directory / "model.joblib"),
    json.loads((model_directory / "encoding.json").read_text()),
)
for member in model.estimators_[1:]:
    member.set_params(n_jobs=-1)
flows = pd.read_parquet(source) if source.suffix == ".parquet" else pd.read_csv(source, engine="pyarrow")
features = flows[encoding["numbers"]].astype(np.float32).replace([np.inf, -np.inf], np.nan)
for name, codes in encoding["categories"].items():
    features[name] = flows[name].fillna("").map(codes).fillna(len(codes)).astype(np.float32)
probabilities = model.predict_proba(np.ascontiguousarray(features.to_numpy()))
scores = 1 - probabilities[:, 0]
labels = (probabilities[:, 1:].argmax(axis=1) + 1) * (scores >= 0.5)
verdicts = flows[encoding["identifiers"]].assign(
    label=pd.Categorical.from_codes(labels, encoding["classes"]), attack=labels > 0, score=scores
)
verdicts.to_parquet(output)
