"""The JIT cache, as used by new processes."""

import shutil

from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.jit_process import run_python

# Permissions do not restrict root, so an audit hook simulates a read-only file system.
READ_ONLY = """
import errno, os, sys
def reject_write(event, arguments):
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise OSError(errno.EROFS, "Read-only file system")
    if event == "os.mkdir":
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(reject_write)
"""
CALL = """
import json, sys
from caller import twice
print(json.dumps([twice(), bool(twice.stats.cache_hits), "scipy.linalg" in sys.modules]))
"""


def write_kernels(directory, number):
    head = "from flowsift.runtime.jit import inline_kernel, jit_kernel\n"
    (directory / "helper.py").write_text(f"{head}@inline_kernel\ndef number(): return {number}")
    (directory / "caller.py").write_text(
        f"{head}from helper import number\n@jit_kernel\ndef twice(): return 2 * number()"
    )


def test_read_only_cache_is_used_until_a_helper_changes(tmp_path):
    write_kernels(tmp_path, 1)
    assert run_python(CALL, tmp_path)[:2] == [2, False]
    assert run_python(READ_ONLY + CALL, tmp_path) == [2, True, False]
    write_kernels(tmp_path, 2)
    assert run_python(READ_ONLY + CALL, tmp_path, warning_count=1)[:2] == [4, False]


def test_kernels_run_without_a_writable_cache(tmp_path):
    write_kernels(tmp_path, 1)
    assert run_python(READ_ONLY + CALL, tmp_path, warning_count=1)[:2] == [2, False]


def test_cache_is_invalidated_by_a_constant_in_an_imported_module(tmp_path):
    # A copy of jit.py in a new source tree, where the constant is outside the kernel's directory.
    for directory in ("flowsift/runtime", "training/kernels"):
        (tmp_path / directory).mkdir(parents=True)
    for package in ("flowsift", "training"):
        (tmp_path / package / "__init__.py").touch()
    shutil.copy(REPOSITORY_ROOT / "flowsift/runtime/jit.py", tmp_path / "flowsift/runtime")
    (tmp_path / "training/kernels/caller.py").write_text(
        "from flowsift.runtime.jit import jit_kernel\nfrom training.constants import NUMBER\n"
        "@jit_kernel\ndef twice(): return 2 * NUMBER"
    )
    code = CALL.replace("from caller", "from training.kernels.caller")
    (tmp_path / "training/constants.py").write_text("NUMBER = 1")
    assert run_python(code, tmp_path)[:2] == [2, False]
    assert run_python(code, tmp_path)[:2] == [2, True]
    (tmp_path / "training/constants.py").write_text("NUMBER = 2")
    assert run_python(code, tmp_path)[:2] == [4, False]
