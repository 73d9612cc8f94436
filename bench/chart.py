"""Draws the latest throughput figures as benchmark.svg, beside the files."""

from __future__ import annotations

import statistics
from html import escape

from bench.limit import BareLoop
from bench.report import Suite, figure
from bench.workloads import workloads

COLUMNS = 2
PANEL_WIDTH = 430
LABEL_WIDTH = 185
BAR_WIDTH = 160
LINE_HEIGHT = 17
MARGIN = 16
COLOURS = {"Stoker": "#d9480f", BareLoop.name: "#343a40"}
PEER_COLOUR = "#adb5bd"


def run(suite: Suite) -> None:
    stored = suite.recall("throughput")
    panels = [stored[name] for name in workloads() if name in stored]
    if not panels:
        raise SystemExit('there are no figures to draw yet. Run the section "throughput" first.')
    shapes = [_text(MARGIN, 26, "Shuffled samples a second; longer is faster", 'font-size="14"')]
    top = 54
    for first in range(0, len(panels), COLUMNS):
        side_by_side = panels[first : first + COLUMNS]
        for column, panel in enumerate(side_by_side):
            shapes += _panel(MARGIN + column * PANEL_WIDTH, top, panel["title"], panel["rates"])
        top += LINE_HEIGHT * (max(len(panel["rates"]) for panel in side_by_side) + 2)
    path = suite.directory / "benchmark.svg"
    size = f'width="{COLUMNS * PANEL_WIDTH + MARGIN}" height="{top - MARGIN}"'
    path.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">\n'
        f'<rect {size} fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
    print(f"\nThe chart is {path}.")


def _panel(left: int, top: int, title: str, rates: dict[str, list[float]]) -> list[str]:
    medians = {name: statistics.median(measured) for name, measured in rates.items()}
    shapes = [_text(left, top, title, 'font-size="12" font-weight="bold"')]
    start = left + LABEL_WIDTH
    for line, name in enumerate(sorted(medians, key=lambda name: -medians[name]), 1):
        y = top + line * LINE_HEIGHT
        width = max(1, round(BAR_WIDTH * medians[name] / max(medians.values())))
        weight = 'font-weight="bold"' if name == "Stoker" else ""
        colour = COLOURS.get(name, PEER_COLOUR)
        shapes += [
            _text(start - 6, y, name, f'text-anchor="end" {weight}'),
            f'<rect x="{start}" y="{y - 10}" width="{width}" height="12" fill="{colour}"/>',
            _text(start + width + 5, y, figure(medians[name]), weight),
        ]
    return shapes


def _text(x: int, y: int, words: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(words)}</text>'
