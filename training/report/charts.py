"""Charts as SVG images."""

import base64
import io

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from flowsift.runtime.text import escape_control_characters
from training.report.page import LearningCurves, RocCurves

# The colour-blind-safe Okabe-Ito palette, plus extra colours.
COLOURS = [
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#222",
    "#8c6d31",
    "#888",
    "#74b",
]
STYLE = {
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "svg.hashsalt": "flowsift",  # the same results give the same bytes
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
PERCENT_FORMATTER = FuncFormatter(lambda value, _: f"{100 * value:g}%")


def render_data_url(chart: LearningCurves | RocCurves) -> str:
    """Return the chart as a data URL. In an <img>, SVG runs no scripts and its ids cannot collide."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        legend_size = len(chart.curves if isinstance(chart, RocCurves) else chart.lines)
        figure = Figure(figsize=(5.4, 3.3 + 0.09 * legend_size), layout="constrained")
        axes = figure.subplots()
        if isinstance(chart, RocCurves):
            _draw_roc_curves(axes, chart)
        else:
            _draw_learning_curves(axes, chart)
        axes.yaxis.set_major_formatter(PERCENT_FORMATTER)
        figure.legend(loc="outside lower center", ncols=2)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _draw_learning_curves(axes: Axes, chart: LearningCurves) -> None:
    families = list(dict.fromkeys(line.family or line.name for line in chart.lines))
    for line in chart.lines:
        colour = COLOURS[families.index(line.family or line.name) % len(COLOURS)]
        axes.plot(
            line.x,
            line.y,
            "o--" if line.dashed else "o-",
            color=colour,
            ms=3,
            label=escape_control_characters(line.name),
        )
        if line.spread is not None and not line.dashed:
            low, high = np.subtract(line.y, line.spread), np.add(line.y, line.spread)
            axes.fill_between(line.x, low.clip(0), high.clip(max=1), color=colour, alpha=0.13, linewidth=0)
    x_values = [x for line in chart.lines for x in line.x]
    if x_values and max(x_values) >= 10 * min(x_values) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)


def _draw_roc_curves(axes: Axes, chart: RocCurves) -> None:
    # Detectors operate at low false-alarm rates, which a linear axis would not resolve.
    axes.set_xscale("symlog", linthresh=1e-3, linscale=0.5)
    chance = np.r_[0, np.geomspace(1e-3, 1)]
    axes.plot(chance, chance, ":", color="#9aa3ad", label="chance")
    interpolation_grid = np.geomspace(1e-4, 1, 60)
    for index, (name, roc) in enumerate(chart.curves.items()):
        x, y = np.array(roc["false_alarm_rate"]), np.array(roc["detection_rate"])
        # Linear segments are curved on this axis, so interpolate along them.
        extra_x = np.setdiff1d(interpolation_grid, x)
        x, y = np.r_[x, extra_x], np.r_[y, np.interp(extra_x, x, y)]
        order = np.lexsort((y, x))
        label = f"{escape_control_characters(name)} (AUC {roc['auc']:.3f})"
        axes.plot(x[order], y[order], color=COLOURS[index % len(COLOURS)], label=label)
    if chart.operating_point:
        axes.plot(*chart.operating_point, "o", color=COLOURS[1], clip_on=False, label="the model's threshold")
    axes.xaxis.set_major_formatter(PERCENT_FORMATTER)
    axes.set(xlabel="false alarm rate", ylabel="detection rate", xlim=(0, 1), ylim=(0, 1.02))
