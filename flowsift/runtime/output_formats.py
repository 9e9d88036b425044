"""Select the format of an output file from its name."""

from pathlib import Path

from flowsift.errors import FlowsiftError


def infer_output_format(path: str) -> str:
    suffix = Path(path).suffix.lower()[1:]
    if suffix in ("gz", "bz2", "xz", "zst", "zip", "xlsx", "xls", "tsv"):
        raise FlowsiftError(
            f"--output has the unsupported extension .{suffix}; expected .jsonl, .csv or .parquet"
        )
    return suffix if suffix in ("csv", "parquet") else "jsonl"
