import pickle

from flowsift.engine import Engine
from tests.helpers.jit_process import run_python


def test_compile_kernels_covers_all_signatures_on_a_generic_cpu(ensemble, matrix, tmp_path):
    (tmp_path / "case").write_bytes(pickle.dumps((ensemble, matrix, Engine(ensemble).predict_proba(matrix))))
    code = """
import json, pathlib, pickle
from flowsift.engine import Engine, compile_kernels
ensemble, X, expected = pickle.loads(pathlib.Path("case").read_bytes())
compile_kernels()
compiled = set(pathlib.Path("cache").rglob("*.nbc"))
engine = Engine(ensemble)
engine.predict_proba(X[:1])
engine.contributions(X, 2, threads=2)
same = (engine.predict_proba(X) == expected).all()
print(json.dumps([bool(same), len(compiled), len(set(pathlib.Path("cache").rglob("*.nbc")))]))
"""
    same, before, after = run_python(code, tmp_path, NUMBA_CPU_NAME="generic")
    assert same
    assert after == before > 0
