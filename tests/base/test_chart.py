import math
from xml.etree import ElementTree

import pytest

from cfgx.base.chart import line_chart


def drawn(svg):
    lines = ElementTree.fromstring(svg).findall("{*}polyline")
    return [[tuple(map(float, point.split(","))) for point in line.get("points").split()] for line in lines]


@pytest.mark.parametrize(
    "curve",
    [
        [(1, 0.0)],
        [(0, 3e-4), (9, 3e-4)],
        [(0, -2.0), (500_000, 7.0)],
        [(0, 0.0), (1, 5e-324)],
        [(0, 0.0), (1, 1e300)],
    ],
)
def test_every_point_lies_inside_the_picture(curve):
    svg = line_chart("Loss", {"source": curve})
    picture = ElementTree.fromstring(svg)
    (points,) = drawn(svg)
    assert len(points) == len(curve)
    assert all(0 < x < int(picture.get("width")) and 0 < y < int(picture.get("height")) for x, y in points)


def test_values_that_are_not_finite_are_left_out():
    assert len(drawn(line_chart("Loss", {"source": [(1, 2.0), (2, math.nan), (3, math.inf)]}))[0]) == 1
    assert line_chart("Loss", {"source": [(1, math.nan)], "target": []}) == ""


def test_a_curve_without_points_keeps_its_place_in_the_legend_and_names_stay_text():
    svg = line_chart('"<b>', {"<script>": [], "target": [(1, 1.0), (2, 2.0)]})
    assert len(drawn(svg)) == 1
    assert [text.text for text in ElementTree.fromstring(svg).findall("{*}text")][-2:] == [
        "<script>",
        "target",
    ]
