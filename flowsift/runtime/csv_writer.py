"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flowsift.runtime.text import escape_control_characters

# Where the list separator is a semicolon, a spreadsheet starts a new cell at each, even between quotes.
FORMULA = r"""(^|;)([\pZ"]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"""
CONTROL_CHARACTER = r"[\pC\p{Zl}\p{Zp}]"


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Escape control characters, and put an apostrophe before text that a spreadsheet would evaluate."""
    if not _contains_pattern(texts, f"{FORMULA}|{CONTROL_CHARACTER}"):
        return texts
    if _contains_pattern(texts, CONTROL_CHARACTER):
        escaped = [
            text if not text or text.isprintable() else escape_control_characters(text)
            for text in texts.to_pylist()
        ]
        texts = pa.array(escaped, pa.string())
    return pc.replace_substring_regex(texts, FORMULA, r"\1'\2")


def _contains_pattern(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _is_text(data_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(data_type):
        return _is_text(data_type.value_type)
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def encode_csv(table: pa.Table, header: bool = True) -> bytes:
    columns = [
        escape_formulas(each.cast(pa.string())) if _is_text(each.type) else each for each in table.columns
    ]
    names = escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names), sink, pyarrow.csv.WriteOptions(include_header=header))
    return sink.getvalue().to_pybytes()


def encode_csv_rows(rows: Iterable[Iterable[str]], delimiter: str = ",") -> bytes:
    """Encode cells verbatim, with minimal quoting. Apply `escape_formulas` to untrusted text first.

    For files that users edit: unlike `encode_csv`, this preserves their cells and rows of unequal length.
    """
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
