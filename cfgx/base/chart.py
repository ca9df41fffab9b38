"""Curves over the optimizer steps, as SVG that needs no style sheet, script or font."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from html import escape

WIDTH = 560
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 532, 12, 212
_LEGEND_TOP, _LEGEND_ROW, _LEGEND_COLUMNS = 268, 22, 2
_TITLE_HEIGHT, _PANEL_HEIGHT = 36, 350
_MOST_INTERVALS = 5
_OVERHANG = 0.04  # of an interval, by which a curve may pass the last tick
# Colours that the colour-blind can tell apart, on light and on dark.
_COLOURS = ("#1f77c4", "#e2711d", "#56d9a8", "currentColor")


def line_chart(
    title: str,
    curves: Mapping[str, Sequence[tuple[int, float]]],
    *,
    step_labels: Mapping[int, str] | None = None,
    value_format: str = ".4g",
) -> str:
    """An `<svg>` for a page or a picture to hold: a line for each curve's (step, value) points, and a legend.

    Text takes the colour of the page around it. `title` is for screen readers. `step_labels` replaces the
    round numbers on the step axis. The result is empty where no curve has a finite value.
    """
    lines = {name: [point for point in curve if math.isfinite(point[1])] for name, curve in curves.items()}
    points = [point for line in lines.values() for point in line]
    if not points:
        return ""
    values = _ticks([value for _, value in points])
    steps = step_labels or {round(step): f"{step:,.0f}" for step in _ticks([step for step, _ in points], 1)}
    first, last = min(steps), max(steps)

    def x(step: float) -> str:
        return _coordinate(_LEFT + (_RIGHT - _LEFT) * (step - first) / (last - first))

    def y(value: float) -> str:
        return _coordinate(_BOTTOM - (_BOTTOM - _TOP) * (value - values[0]) / (values[-1] - values[0]))

    marks = [
        f'<text x="{x((first + last) / 2)}" y="{_BOTTOM + 36}" text-anchor="middle">optimizer step</text>'
    ]
    for value in values:
        label = format(value, value_format)
        marks.append(f'<path d="M{_LEFT} {y(value)}H{_RIGHT}" stroke="#888" stroke-opacity="0.3"/>')
        marks.append(f'<text x="{_LEFT - 8}" y="{y(value)}" dy="4" text-anchor="end">{label}</text>')
    for step, label in steps.items():
        marks.append(f'<path d="M{x(step)} {_TOP}V{_BOTTOM}" stroke="#888" stroke-opacity="0.3"/>')
        marks.append(f'<text x="{x(step)}" y="{_BOTTOM + 18}" text-anchor="middle">{escape(label)}</text>')
    for index, (name, line) in enumerate(lines.items()):
        pen = _pen(index, len(lines))
        if line:
            path = " ".join(f"{x(step)},{y(value)}" for step, value in line)
            marks.append(f'<polyline points="{path}" {pen}/>')
        marks += _legend_entry(index, name, pen)
    height = _LEGEND_TOP + _LEGEND_ROW * math.ceil(len(lines) / _LEGEND_COLUMNS) - _LEGEND_ROW // 2
    head = (
        f'<svg viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" '
        f'font-size="12" fill="currentColor" role="img" aria-label="{escape(title)}">'
    )
    return "\n".join([head, *marks, "</svg>"])


def picture(title: str, charts: Mapping[str, str]) -> str:
    """A file of charts, by their headings. They are on a card, since the page around it may be dark."""
    height = _PANEL_HEIGHT * len(charts)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'height="{height}" font-family="sans-serif" color="#222" role="img">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#fff"/>',
    ]
    for at, (heading, chart) in enumerate(charts.items()):
        lines += [
            f'<g transform="translate(0 {at * _PANEL_HEIGHT + _TITLE_HEIGHT})">',
            '<text x="16" y="-10" font-size="15" font-weight="bold" fill="currentColor">'
            f"{escape(heading)}</text>",
            chart,
            "</g>",
        ]
    return "\n".join([*lines, "</svg>", ""])


def _coordinate(value: float) -> str:
    return f"{value + 1e-6:.1f}"  # nudged off a tie, so that every platform rounds it the same way


def _ticks(values: Sequence[float], smallest_interval: float = 0.0) -> list[float]:
    """Round numbers that enclose the values."""
    low, high = min(values), max(values)
    wanted = max((high - low or abs(high) or 1.0) / _MOST_INTERVALS, sys.float_info.min)
    power = 10.0 ** math.floor(math.log10(wanted))
    interval = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= wanted)
    interval = max(interval, smallest_interval)
    first, last = math.floor(low / interval + _OVERHANG), math.ceil(high / interval - _OVERHANG)
    if first == last:
        first, last = first - 1, last + 1
    return [index * interval for index in range(first, last + 1)]


def _pen(index: int, count: int) -> str:
    """Each line is thinner than the one before, and the last is dashed, so that curves that coincide show."""
    colour, width = _COLOURS[index % len(_COLOURS)], 2.5 * (count - index)
    pen = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-linejoin="round"'
    return f'{pen} stroke-dasharray="8 6"' if 0 < index == count - 1 else pen


def _legend_entry(index: int, name: str, pen: str) -> list[str]:
    row, column = divmod(index, _LEGEND_COLUMNS)
    left, top = 16 + column * (WIDTH // _LEGEND_COLUMNS), _LEGEND_TOP + row * _LEGEND_ROW
    return [
        f'<path d="M{left} {top}h26" {pen}/>',
        f'<text x="{left + 34}" y="{top}" dy="4">{escape(name)}</text>',
    ]
