"""Models in the BentoML store: `BENTOML_HOME/models/NAME/VERSION`.

The directory layout is BentoML's, but the code is not: its saves are not atomic, it matches versions by
prefix, and importing it takes longer than scoring a small file. Every change is staged and then renamed
under a lock, so readers need neither the lock nor write access.
"""

import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from flowsift.errors import BundleError, FlowsiftError, UnknownModelError
from flowsift.models.promotion_history import (
    PROMOTIONS_FILE,
    DamagedRecordError,
    PromotionHistory,
    read_promotion_history,
    write_promotion_history,
)
from flowsift.models.staging import lock_store, publish_path, sync_path
from flowsift.models.stored_model import (
    NAME_PATTERN,
    VERSION_PATTERN,
    VERSION_TIME_FORMAT,
    StoredModel,
    parse_version_time,
    validate_model_name,
)
from flowsift.models.tag import LATEST, ModelTag
lazy from flowsift.models.bundle import Bundle


class ModelStore:
    """The models under `root`, which defaults to BENTOML_HOME."""

    def __init__(self, root: str | Path | None = None) -> None:
        default_root = os.path.expandvars(os.environ.get("BENTOML_HOME") or "~/bentoml")
        self.root = Path(root or default_root).expanduser().absolute()

    def list_names(self) -> list[str]:
        return sorted(path.name for path in (self.root / "models").glob("*") if self.list_versions(path.name))

    def list_versions(self, name: str) -> list[StoredModel]:
        """Oldest first. Models that other programs keep in the store are excluded."""
        paths = (self.root / "models" / name).glob("*") if NAME_PATTERN.fullmatch(name) else ()
        return [
            StoredModel(name, path.name, path)
            for path in sorted(paths)
            if VERSION_PATTERN.fullmatch(path.name)
        ]

    def get_promoted_version(self, name: str) -> str | None:
        """The version that the last promotion or rollback chose. Running services follow only this."""
        record = self._read_record(name)
        return record.history[-1] if record and not record.automatic else None

    def get_current_version(self, name: str) -> str | None:
        """The version that the bare name resolves to. Another program may have deleted it."""
        history = self._get_history(name)
        return history[-1] if history else None

    def resolve_model(self, model: str | ModelTag) -> StoredModel:
        """Resolve `NAME:VERSION` exactly, `NAME:latest` to the newest version and `NAME` to the current."""
        name, version = ModelTag.parse(model) if isinstance(model, str) else model
        # Read before the versions, so that a version saved and promoted meanwhile is not missed.
        target_version = self.get_current_version(name) if version is None else version
        stored = self.list_versions(name)
        if not stored:
            names = ", ".join(self.list_names())
            advice = f"It has: {names}." if names else "Train one with `flowsift train`, or set BENTOML_HOME."
            raise UnknownModelError(f"The store at {self.root} has no model {name[:80]!r}. {advice}")
        for candidate in reversed(stored):
            if target_version in (candidate.version, LATEST):
                return candidate
        if version is not None:
            raise UnknownModelError(
                f"{name} has no version {version[:80]!r}. See `flowsift models list {name}`."
            )
        raise UnknownModelError(
            f"The promoted version {name}:{target_version} is missing from the store. "
            f"Run `flowsift models rollback {name}`, or promote another version."
        )

    def describe_current_version(self, saved_tag: str) -> str:
        """Describe the version that the bare name resolves to after `saved_tag` was saved."""
        name = ModelTag.parse(saved_tag).name
        current_tag = f"{name}:{self.get_current_version(name)}"
        if current_tag == saved_tag:
            return f"{name} now means {saved_tag}."
        return f"{name} still means {current_tag}. To switch: flowsift models promote {saved_tag}"

    def get_baseline_version(self, candidate: StoredModel) -> StoredModel:
        """The gate's baseline: the current version, or the previous if `candidate` is current by default."""
        current = self.resolve_model(candidate.name)
        if current != candidate or self.get_promoted_version(candidate.name):
            return current
        history = self._get_history(candidate.name)
        return next(model for model in self.list_versions(candidate.name) if model.version in history)

    def save_model(self, name: str, bundle: Bundle, version: str | None = None) -> str:
        """Store a new version and return its tag. Only an import passes `version`.

        Only a name's first version becomes current.
        """
        directory = self.root / "models" / validate_model_name(name)
        with lock_store(self.root) as staging_directory:
            existing_versions = [model.version for model in self.list_versions(name)]
            version = version or _generate_version(existing_versions)
            if version in existing_versions:
                raise FlowsiftError(f"{name}:{version} is already in the store, and is unchanged.")
            model = StoredModel(name, version, staging_directory / version)
            model.path.mkdir(parents=True)
            bundle.write(model.path)
            model.read_bundle()  # a version that cannot be opened must not become the default
            model.write_bentoml_info()
            (staging_directory / "latest").write_text(max([*existing_versions, version]))
            directory.mkdir(exist_ok=True)
            sync_path(directory.parent)
            if existing_versions and not (directory / PROMOTIONS_FILE).exists():
                # Before the version appears, because without a record the newest version is current.
                self._write_record(
                    name, PromotionHistory(existing_versions[-2:], automatic=True), staging_directory
                )
            publish_path(model.path, directory)
            publish_path(staging_directory / "latest", directory)
        return model.tag

    def promote_model(
        self, model: str, replacing: StoredModel | None = None, *, clear_history: bool = False
    ) -> StoredModel:
        """Make `model` the current version of its name. A bare name selects the newest version.

        With `replacing`, fail unless that is still the current version.
        """
        with lock_store(self.root) as staging_directory:
            candidate = self.resolve_model(ModelTag.parse(model, LATEST))
            candidate.read_bundle()
            try:
                history = self._get_history(candidate.name)
            except DamagedRecordError:
                history = []
            if replacing and history[-1:] != [replacing.version]:
                raise FlowsiftError(f"{replacing.tag} was replaced meanwhile. Compare again.")
            if clear_history:
                history = []
            if history[-1:] != [candidate.version]:
                history.append(candidate.version)
            self._write_record(candidate.name, PromotionHistory(history), staging_directory)
        return candidate

    def roll_back_promotion(self, name: str, *, may_withdraw: bool = False) -> StoredModel:
        """Undo the last promotion or, without a record, promote the version before the newest.

        With `may_withdraw` and no earlier version, the current version stays, but is no longer promoted.
        """
        with lock_store(self.root) as staging_directory:
            self.resolve_model(ModelTag(validate_model_name(name), LATEST))
            stored = {model.version: model for model in self.list_versions(name)}
            record = self._read_record(name)
            *earlier, current = record.history if record else stored
            while earlier:
                if earlier[-1] != current and (model := stored.get(earlier[-1])) and _is_loadable(model):
                    self._write_record(
                        name, PromotionHistory(earlier if record else earlier[-1:]), staging_directory
                    )
                    return model
                earlier.pop()
            if may_withdraw and current in stored:
                self._write_record(name, PromotionHistory([current], automatic=True), staging_directory)
                return stored[current]
        raise FlowsiftError(
            f"{name} has no earlier version to go back to. Use `flowsift models promote {name}:VERSION`."
        )

    def delete_models(self, *tags: str) -> list[StoredModel]:
        """Delete these versions, or none of them if one is unknown or in use."""
        if any(ModelTag.parse(tag).version is None for tag in tags):
            raise FlowsiftError("Name the version to delete, as NAME:VERSION. See `flowsift models list`.")
        with lock_store(self.root) as staging_directory:
            models = list(dict.fromkeys(map(self.resolve_model, tags)))
            current = [model for model in models if model.version == self.get_current_version(model.name)]
            for model in current:
                is_promoted = self.get_promoted_version(model.name) is not None
                if is_promoted or set(self.list_versions(model.name)) - set(models):
                    state = "promoted" if is_promoted else "in use"
                    raise FlowsiftError(
                        f"{model.tag} is {state}. Promote another version or roll back first."
                    )
            # Current versions go last, so that an interrupted deletion changes no name's version.
            for model in sorted(models, key=current.__contains__):
                directory = model.path.parent
                if model in current:
                    (directory / PROMOTIONS_FILE).unlink(missing_ok=True)
                model.path.rename(
                    staging_directory
                )  # needs no free space, and readers never see a partial model
                sync_path(directory)
                shutil.rmtree(staging_directory)
                # BentoML recomputes `latest` when the file is missing.
                (directory / "latest").unlink(missing_ok=True)
                if not any(directory.iterdir()):
                    directory.rmdir()
        return models

    def _get_history(self, name: str) -> list[str]:
        """The versions that were current, in order. Without a record, those are the two newest."""
        # Listed first: a save writes the record before its version, so this list lacks that version.
        newest = [model.version for model in self.list_versions(name)[-2:]]
        record = self._read_record(name)
        return record.history if record else newest

    def _read_record(self, name: str) -> PromotionHistory | None:
        return read_promotion_history(self.root / "models" / name) if NAME_PATTERN.fullmatch(name) else None

    def _write_record(self, name: str, record: PromotionHistory, staging_directory: Path) -> None:
        write_promotion_history(record, self.root / "models" / name, staging_directory)


def _is_loadable(model: StoredModel) -> bool:
    try:
        model.read_bundle()
    except BundleError:
        return False
    return True


def _generate_version(existing_versions: list[str]) -> str:
    # Later than every stored version, even if another machine's clock is ahead.
    timestamp = max(
        [
            datetime.now(UTC),
            *(parse_version_time(last) + timedelta(milliseconds=1) for last in existing_versions[-1:]),
        ]
    )
    return timestamp.strftime(VERSION_TIME_FORMAT)[:-3]
