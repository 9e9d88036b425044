"""Render a page as one self-contained HTML file without scripts."""

from pathlib import Path
from typing import BinaryIO

from jinja2 import Environment, PackageLoader, StrictUndefined

from flowsift.runtime.overwrite import open_output
from training.report.charts import render_data_url
from training.report.page import Page


def render_page(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader("training.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "data_url": render_data_url,
        "type_name": lambda block: type(block).__name__,
        "format_count": "{:,}".format,
    }
    return environment.get_template("page.html").render(page=page)


def is_report(file: BinaryIO) -> bool:
    head = file.read(8192)
    return head.startswith(b"<!doctype html>") and " · flowsift</title>".encode() in head


def write_report(page: Page, path: Path) -> None:
    html = render_page(page).encode(errors="backslashreplace")
    with open_output(path, is_report) as file:
        file.write(html)
