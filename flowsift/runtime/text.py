"""Sanitising and formatting of text for display."""

import re
from collections.abc import Iterable, Mapping, Sequence

_URL_PASSWORD = re.compile(r"(://[^\s/:]*:)[^\s/]*@")
_URL_QUERY = re.compile(r"(://[^\s?]{0,2048}\?)\S*[^\s:,.']")


def escape_control_characters(text: object) -> str:
    """Escape control characters, so that text from a log cannot inject terminal escape sequences."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def sanitize_for_display(text: str) -> str:
    """Escape control characters, and redact the password and query string of each URL."""
    return escape_control_characters(_URL_QUERY.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text)))


def group_names_by_reason(reasons: Mapping[str, str]) -> list[str]:
    """Return one line for each distinct reason, prefixed with the names that map to it."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return [escape_control_characters(f"{', '.join(group)}: {reason}") for reason, group in names.items()]


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """Align the first `left` columns to the left and the others to the right."""
    lines = [[escape_control_characters(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def format_truncated_list(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
