"""The tensor-parallel size does not fit the grid of its mode.

The size must be a square number for "2d" and a cube for "3d". "2.5d" needs a `depth`, and a size of `depth`
times a square number. Change the size, or use "1d".
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject
from cfgx.checks.trials import offer, working
from cfgx.translator.gpc.layout import fits

_SHAPES = {"2d": "a square", "2.5d": "depth x a square", "3d": "a cube"}


@job_rule(
    "error",
    config_example('parallel = dict(tensor=dict(size=4, mode="2d"))\n', "size=4", "size=8", 8),
    settings=("parallel.tensor.size", "parallel.tensor.mode", "parallel.tensor.depth"),
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    mode, size = config["parallel.tensor.mode"], config.count("parallel.tensor.size")
    position = config.where("parallel.tensor.size", "parallel.tensor")
    if mode == "2.5d" and config.lacks("parallel.tensor.depth"):
        yield Problem("parallel.tensor needs a depth with mode '2.5d'", position, "Add depth=N.")
    depth = config.count("parallel.tensor.depth") if mode == "2.5d" else 1
    if isinstance(mode, str) and size and depth and not fits(mode, size, depth):
        power = 3 if mode == "3d" else 2
        side = int(math.pow(size / depth, 1 / power))
        sizes = working(subject, "parallel.tensor.size", size, (depth * n**power for n in range(1, side + 3)))
        beside = f" with depth {depth}" if mode == "2.5d" else ""
        message = f"parallel.tensor.size {size} is not {_SHAPES[mode]}, which mode {mode!r}{beside} needs"
        yield Problem(message, position, offer(("a size of {}", sizes), ("mode {}", "'1d'")))
