import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys

import pytest

from flowsift.models.store import PROMOTIONS_FILE, ModelStore
from tests.helpers.environment import REPOSITORY_ROOT, find_executable, skip_or_fail
from tests.helpers.model_store import assert_store_consistent


def run_until_killed(step, change):
    """Run `change` in a child that gets SIGKILL after `step` disk states. Return whether it was killed."""

    def run_child():
        states = set()

        def trace_call(frame, event, function):
            names = {"open", "__exit__", "close", "mkdir", "replace", "rename", "unlink", "rmdir"}
            if event == "c_return" and function.__name__ in names and "importlib" not in str(frame):
                stats = {path: path.stat() for path in ModelStore().root.rglob("*")}
                states.add(frozenset((path, stat.st_ino, stat.st_size > 0) for path, stat in stats.items()))
                if len(states) > step:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(trace_call)
        change()

    process = multiprocessing.get_context("fork").Process(target=run_child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.parametrize("action", ["save", "promote", "rollback", "delete"])
def test_changes_are_atomic_under_sigkill(bundle, empty_store, tmp_path, action):
    old, new = (ModelStore().save_model("ids", bundle) for _ in range(2))
    (empty_store / "models/ids" / PROMOTIONS_FILE).unlink()
    change = {
        "save": lambda: ModelStore().save_model("ids", bundle),
        "promote": lambda: ModelStore().promote_model(old),
        "rollback": lambda: ModelStore().roll_back_promotion("ids"),
        "delete": lambda: ModelStore().delete_models(old),
    }[action]
    snapshot, changed = shutil.copytree(empty_store, tmp_path / "snapshot"), []
    while not any(changed):
        assert run_until_killed(len(changed), change), "no SIGKILL occurred after the change was committed"
        assert_store_consistent()
        if action in ("save", "delete"):
            assert ModelStore().resolve_model("ids").tag == new
        changed.append(
            ModelStore().resolve_model("ids").tag != new or len(ModelStore().list_versions("ids")) != 2
        )
        assert ModelStore().save_model("ids", bundle) == ModelStore().resolve_model("ids:latest").tag
        assert not list((empty_store / "tmp").iterdir())
        # Files left by SIGKILL would shift the next attempt's step numbers.
        shutil.rmtree(empty_store)
        shutil.copytree(snapshot, empty_store)
    assert len(changed) > 1


def test_concurrent_training_stores_every_version(zeek_log, tmp_path, empty_store):
    log = tmp_path / "conn.json"
    log.write_text("".join(zeek_log.read_text().splitlines(keepends=True)[:200]))
    command = [sys.executable, "-m", "flowsift", "train", log, "--name", "ids", "--method", "drx"]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    stored = {job.communicate()[0].split()[-1] for job in jobs}
    assert len(stored) == 2 and stored == {model.tag for model in ModelStore().list_versions("ids")}
    assert_store_consistent()


def test_concurrent_saves_succeed_and_readers_see_complete_models(bundle, empty_store):
    ModelStore().save_model("ids", bundle)

    def write_models():
        for _ in range(8):
            ModelStore().promote_model(ModelStore().save_model("ids", bundle))

    writers = [multiprocessing.get_context("fork").Process(target=write_models) for _ in range(3)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        ModelStore().resolve_model("ids").read_bundle()
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert len(ModelStore().list_versions("ids")) == 25
    assert_store_consistent()


def run_in_mount_namespace(script, *arguments):
    """Run `script` in a private mount namespace, with `flowsift` defined as a shell function."""
    unshare = [find_executable("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        skip_or_fail("needs mount namespaces")
    prelude = 'set -e; flowsift() { "$0" -m flowsift "$@"; }\n'
    command = [*unshare, "sh", "-c", prelude + script, sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY_ROOT)


def test_save_on_full_disk_fails_and_keeps_previous_model(tags, empty_store, zeek_log, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=16m none "$1"; cp -r "$BENTOML_HOME"/. "$1"; export BENTOML_HOME="$1"
        cat /dev/zero > "$1/padding" || truncate -s -8192 "$1/padding"
        if head -200 "$2" | flowsift train - --name ids --method drx; then exit 9; fi
        cat /dev/zero >> "$1/padding" || flowsift models delete "$3" >&2
        flowsift models list --json
        cp -r "$1/models" "$1/tmp" "$4"
    """
    (after := tmp_path / "after").mkdir()
    result = run_in_mount_namespace(script, disk, zeek_log, tags[0], after)
    assert result.returncode == 0, result.stderr
    assert "No space left on device. Its models are intact" in result.stderr
    listed = [(entry["model"], entry["in_use"]) for entry in json.loads(result.stdout)]
    assert listed == [(tags[1], False), (tags[2], True)]
    assert not list((after / "tmp").iterdir())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENTOML_HOME", str(after))
        assert_store_consistent()


def test_read_only_store_scores_and_rejects_changes(tags, zeek_log):
    script = """
        mount --bind -o ro "$BENTOML_HOME" "$BENTOML_HOME"
        head -1 "$1" | flowsift score - --model ids
        flowsift models promote ids
    """
    result = run_in_mount_namespace(script, zeek_log)
    assert json.loads(result.stdout)["model"] == tags[2]
    assert "Read-only file system" in result.stderr and "Traceback" not in result.stderr
