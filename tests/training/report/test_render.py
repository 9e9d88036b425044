import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from training.report.page import (
    ConfusionMatrixBlock,
    LearningCurves,
    LineSeries,
    Notes,
    Page,
    ReportTable,
    RocCurves,
    Section,
    SummaryMetrics,
)
from training.report.render import render_page

ROC = {"auc": 0.9, "false_alarm_rate": [0, 0.1, 1], "detection_rate": [0, 0.9, 1]}


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def build_page(text):
    blocks = [
        SummaryMetrics([(text, text, text)]),
        ReportTable([text, text], [[text, text]], groups=[(text, 2)]),
        Notes([text]),
        ConfusionMatrixBlock(text, [text, "benign"], [[3, 1], [0, 1200]]),
        LearningCurves(text, [LineSeries(text, [10, 1000], [0.5, 0.9], [0.1, 0.0])], text, text),
        RocCurves(text, {text: ROC}, (0.1, 0.9)),
    ]
    return Page(text, text, [Section(text, blocks, text)])


@pytest.fixture(scope="module")
def plain_html():
    return render_page(build_page("dos"))


@pytest.mark.parametrize("text", ['"><script>alert(1)</script>', "--></title>{{ 7 * 7 }} $\\frac{$ & '"])
def test_text_is_escaped(plain_html, text):
    parsed = ParsedHtml(render_page(build_page(text)))
    assert parsed.tags == ParsedHtml(plain_html).tags
    assert text in parsed.text
    for address in parsed.addresses:
        if address.startswith("data:"):
            svg = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
            assert not [element for element in svg.iter() if element.tag.endswith("script")]


def test_page_is_self_contained(plain_html):
    addresses = ParsedHtml(plain_html).addresses
    assert [address[:5] for address in addresses] == ["#sect", "data:", "data:"]


def test_rendering_is_deterministic(plain_html):
    assert render_page(build_page("dos")) == plain_html


def test_confusion_counts_are_shown_row_by_row(plain_html):
    cells = [text for text in ParsedHtml(plain_html).text if text.replace(",", "").isdigit()]
    assert cells == ["3", "1", "0", "1,200"]
