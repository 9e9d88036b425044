"""Export and import a model in the format of `bentoml models export`: an xz-compressed tar archive."""

import lzma
import shutil
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

import msgspec

from flowsift.errors import BundleError, FlowsiftError
from flowsift.models.bundle import Bundle
from flowsift.models.store import ModelStore
from flowsift.models.stored_model import (
    INFO_FILE,
    NAME_PATTERN,
    VERSION_PATTERN,
    StoredModel,
    parse_version_time,
)
from flowsift.runtime.filesystem import write_atomically

MAX_ARCHIVE_BYTES = 1 << 30
MAX_FILES = 16
MAX_INFO_BYTES = 1 << 14


class ArchiveMetadata(msgspec.Struct):
    name: str
    version: str


def export_model(model: StoredModel, path: Path) -> None:
    model.read_bundle()
    with (
        write_atomically(path, overwrite=False) as file,
        tarfile.open(fileobj=file, mode="w:xz", preset=1) as archive,
    ):
        for member in sorted(model.path.iterdir()):
            archive.add(member, member.name, filter=_clear_owner)


def import_model(store: ModelStore, path: Path) -> str:
    """Store the archive's model under its own name and version. Only the validated bundle is kept."""
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        try:
            _unpack_archive(path, directory)
            metadata = _read_metadata(directory / INFO_FILE)
            bundle = Bundle.read(directory)
        except (tarfile.TarError, lzma.LZMAError, EOFError, ValueError, RecursionError, BundleError) as error:
            cause = str(error).replace(temporary_path, "the archive").rstrip(".")
            raise FlowsiftError(
                f"Cannot import {path}: {cause}. Make the file with `flowsift models export`."
            ) from error
    return store.save_model(metadata.name, bundle, metadata.version)


def _unpack_archive(path: Path, directory: Path) -> None:
    # Decompressed first, within the limit: tarfile would read an unbounded header into memory.
    with lzma.open(path) as compressed, tempfile.TemporaryFile() as decompressed:
        while block := compressed.read(1 << 20):
            decompressed.write(block)
            if decompressed.tell() > MAX_ARCHIVE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_ARCHIVE_BYTES >> 20:,} MB")
        decompressed.seek(0)
        with tarfile.open(fileobj=decompressed, mode="r:") as archive:
            for count, member in enumerate(archive):
                if count > MAX_FILES:
                    raise ValueError(f"it holds more than {MAX_FILES} files")
                _extract_member(archive, member, directory)


def _extract_member(archive: tarfile.TarFile, member: tarfile.TarInfo, directory: Path) -> None:
    parts = PurePosixPath(member.name).parts
    if member.isdir() and not parts:
        return  # BentoML lists "./"
    is_regular_file = member.isfile() and not member.issparse() and len(parts) == 1
    if not (
        is_regular_file and NAME_PATTERN.fullmatch(parts[0]) and (content := archive.extractfile(member))
    ):
        raise ValueError(f"its entry {member.name[:80]!r} is not a plain file of a model")
    with (directory / parts[0]).open("wb") as target:
        shutil.copyfileobj(content, target)


def _read_metadata(path: Path) -> ArchiveMetadata:
    if not path.exists() or path.stat().st_size > MAX_INFO_BYTES:
        raise ValueError(f"it has no {path.name} that names the model")
    metadata = msgspec.yaml.decode(path.read_bytes(), type=ArchiveMetadata)
    if not VERSION_PATTERN.fullmatch(metadata.version):
        raise ValueError(f"{metadata.version[:80]!r} is not the version of a flowsift model")
    parse_version_time(metadata.version)  # rejects an invalid date
    return metadata


def _clear_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
