"""Single-threaded peer engines, loaded from the files of `baselines.write_peer_files`.

ONNX Runtime and oneDAL have no build for Python 3.15, so this module also runs on 3.14, without flowsift.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import joblib
import numpy as np

from loadtests.timing import LocalEngine, PredictFunction

# Novelty's intermediate arrays have rows x features x clusters values; this keeps them cached.
NOVELTY_CHUNK_ROWS = 16


def load_sklearn_predictor(directory: Path) -> PredictFunction:
    return joblib.load(directory / "model.joblib").predict_proba


def load_onnx_predictor(directory: Path) -> PredictFunction:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        directory / "model.onnx", options, providers=["CPUExecutionProvider"]
    )
    return lambda X: session.run(["probabilities"], {"X": X})[0]


def load_novelty_predictor(directory: Path) -> PredictFunction:
    """Return the novelty score, in NumPy. No peer has an operator for it, and an ONNX graph is no faster."""
    model = SimpleNamespace(**np.load(directory / "novelty.npz"))
    unit, cap = model.unit.astype(np.float32), np.ones_like(model.weight) * model.cap[:, None]
    categories, last_code = np.arange(len(model.category_feature)), model.code_cost.shape[1] - 1

    def predict(X: np.ndarray) -> np.ndarray:
        x, codes = X[:, model.number_feature], np.fmin(X[:, model.category_feature], last_code).astype(int)
        z = np.minimum(np.maximum(np.copysign(np.log1p(np.abs(x) / unit), x), model.low), model.high)
        is_missing, costs = np.isnan(z), np.empty(len(X))
        z[is_missing], is_present = 0, (~is_missing).astype(np.float32)
        for start in range(0, len(X), NOVELTY_CHUNK_ROWS):
            rows = slice(start, start + NOVELTY_CHUNK_ROWS)
            terms = z[rows, :, None] - model.centre
            np.square(terms, out=terms)
            terms *= model.weight
            totals = np.vecmat(is_present[rows], np.minimum(terms, cap, out=terms)) + model.base
            costs[rows] = (totals + model.code_cost[categories, codes[rows]].sum(axis=1)).min(axis=1)
        return np.interp(costs, model.cost_knots, model.score_knots)

    return predict


def load_onedal_predictor(directory: Path) -> PredictFunction:
    """Call oneDAL through its lowest Python layer, which skips input validation.

    Its model builders accept the boosted trees, but no multi-class forest. It therefore fits each forest
    itself, as a random forest with the same number of trees, and its probabilities differ.
    """
    import daal4py
    from onedal.datatypes import from_table, to_table
    from onedal.ensemble import RandomForestClassifier

    daal4py.daalinit(1)
    estimator, training = joblib.load(directory / "model.joblib"), np.load(directory / "training.npz")
    class_count, X_train = len(estimator.classes_), np.nan_to_num(training["X"])

    def convert_member(member: Any) -> PredictFunction:
        if hasattr(member, "tree_"):
            return partial(member.predict_proba, check_input=False)
        if hasattr(member, "get_booster"):
            model = daal4py.mb.convert_model(member.get_booster()).daal_model_
            # An algorithm object is bound to its first batch size, so each call creates one.
            create_algorithm = partial(
                daal4py.gbt_classification_prediction,
                class_count,
                fptype="float",
                resultsToEvaluate="computeClassProbabilities",
            )
            return lambda X: create_algorithm().compute(X, model).probabilities
        index = estimator.estimators_.index(member)
        forest = RandomForestClassifier(member.n_estimators, random_state=index)
        if (cache_path := directory / f"onedal_forest{index}.pickle").exists():
            forest = pickle.loads(cache_path.read_bytes())
        else:
            forest.fit(X_train, training["y"].astype(np.float32), class_count=class_count)
            cache_path.write_bytes(pickle.dumps(forest))
        parameters = forest._get_onedal_params(to_table(X_train)) | {"infer_mode": "class_probabilities"}
        return lambda X: from_table(forest.infer(parameters, forest._onedal_model, to_table(X)).probabilities)

    return build_soft_vote(estimator, convert_member)


def build_soft_vote(estimator: Any, convert_member: Callable[[Any], PredictFunction]) -> PredictFunction:
    """Return the weighted mean of the converted members of the VotingClassifier `estimator`."""
    fractions = [weight / sum(estimator.weights) for weight in estimator.weights]
    members = list(zip(fractions, map(convert_member, estimator.estimators_), strict=True))
    return lambda X: np.add.reduce([fraction * predict(X) for fraction, predict in members])


LOADERS: dict[str, Callable[[Path], PredictFunction]] = {
    "sklearn": load_sklearn_predictor,
    "onnx": load_onnx_predictor,
    "onedal": load_onedal_predictor,
}


def _write_message(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream)
    stream.flush()


@dataclass
class RemoteEngine:
    """The client of a LocalEngine in a subprocess. Calls are timed there, so the pipe is not measured."""

    requests: IO[bytes]
    responses: IO[bytes]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._call_method("predict", X)

    def time_calls(self, batches: list[np.ndarray], first_index: int, seconds: float) -> list[float]:
        return self._call_method("time_calls", batches, first_index, seconds)

    def _call_method(self, name: str, *arguments: object) -> Any:
        _write_message(self.requests, (name, arguments))
        return pickle.load(self.responses)


@contextmanager
def start_engine(python: Path, loader: str, directory: Path) -> Iterator[RemoteEngine]:
    """Run `LOADERS[loader]` under the interpreter `python`, which inherits this process's CPU affinity."""
    command, root = (
        [str(python), "-m", "loadtests.peer_engines", loader, str(directory)],
        Path(__file__).parent.parent,
    )
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        yield RemoteEngine(process.stdin, process.stdout)


def serve_requests() -> None:
    engine = LocalEngine(LOADERS[sys.argv[1]](Path(sys.argv[2])))
    with suppress(EOFError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            _write_message(sys.stdout.buffer, getattr(engine, name)(*arguments))


if __name__ == "__main__":
    serve_requests()
