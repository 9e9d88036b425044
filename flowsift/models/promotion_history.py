"""The promotion record of one model name. Its attribute names are keys of the stored format."""

from pathlib import Path

import msgspec

from flowsift.errors import BundleError
from flowsift.models.staging import publish_path

PROMOTIONS_FILE = "promoted.json"
PROMOTIONS_FORMAT = 1


class PromotionHistory(msgspec.Struct):
    history: list[str]  # the last version is served
    format: int = PROMOTIONS_FORMAT
    automatic: bool = False  # written by a save to pin the current version; nothing was promoted yet


class DamagedRecordError(BundleError):
    """A promotion record cannot be decoded."""


def read_promotion_history(directory: Path) -> PromotionHistory | None:
    path = directory / PROMOTIONS_FILE
    try:
        record = msgspec.json.decode(path.read_bytes(), type=PromotionHistory)
    except FileNotFoundError, NotADirectoryError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedRecordError(
            f"{path} is damaged ({error}). "
            f"Replace it with `flowsift models promote {directory.name}:VERSION`."
        ) from error
    if record.format != PROMOTIONS_FORMAT:
        raise BundleError(
            f"{path} has format {record.format}, expected {PROMOTIONS_FORMAT}: "
            "it was written by a newer flowsift. Upgrade this one."
        )
    return record if record.history else None


def write_promotion_history(record: PromotionHistory, directory: Path, staging_directory: Path) -> None:
    staging_directory.mkdir(exist_ok=True)
    (staging_directory / PROMOTIONS_FILE).write_bytes(msgspec.json.encode(record))
    publish_path(staging_directory / PROMOTIONS_FILE, directory)
