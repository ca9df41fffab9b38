"""The releases that the key tables describe, and where a user's pin falls among them.

`data/NAME.releases.txt` lists them, oldest first. `FORK=RELEASE` there names a fork outside that line, which
compares as the release that it left from. Every function takes a framework or a schema name:
`colossalai-gpc` has ColossalAI's releases.
"""

from __future__ import annotations

import os
import re
from functools import cache, lru_cache

from cfgx.base.findings import CfgxError

DATA = os.path.join(os.path.dirname(__file__), "data")
MDS = "mds"
"""Megatron-DeepSpeed, a fork."""
FULLY_LISTED = ("deepspeed", "colossalai")
"""The frameworks whose every release is listed. The others' lists are samples."""

# fmt: off
# Megatron was named after NVIDIA's monthly containers for a while; these months begin a core release.
_CONTAINERS = (
    ((23, 12), "0.4.0"), ((24, 2), "0.5.0"), ((24, 4), "0.6.0"), ((24, 5), "0.7.0"), ((24, 8), "0.8.0"),
    ((24, 9), "0.9.0"), ((24, 12), "0.10.0"), ((25, 2), "0.11.0"), ((25, 4), "0.12.0"), ((25, 7), "0.13.0"),
    ((25, 9), "0.14.0"), ((25, 11), "0.15.0"), ((26, 2), "0.16.0"), ((26, 4), "0.17.0"), ((26, 6), "0.18.0"),
)
# fmt: on
_EARLY_CORE = {0: "23.04", 1: "23.04", 2: "23.06", 3: "23.06"}
_PIN = r"(?:==|core[_-])?[vr]?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:[-+.]?[a-z*][\w.+-]*|[-+][\w.]+)?"


def _framework(name: str) -> str:
    return name.removesuffix("-gpc")


@cache
def _listed(framework: str) -> list[str]:
    with open(os.path.join(DATA, f"{_framework(framework)}.releases.txt"), encoding="utf-8") as stream:
        return [word for line in stream for word in line.partition("#")[0].split()]


@cache
def known(framework: str) -> tuple[str, ...]:
    """The sampled releases, oldest first. Forks are not among them."""
    return tuple(word for word in _listed(framework) if "=" not in word)


@cache
def forks(framework: str) -> dict[str, str]:
    """Each fork, and the release that it left from."""
    return dict(word.split("=") for word in _listed(framework) if "=" in word)


def _spelled(pin: str) -> str:
    return pin.strip().lower().replace("megatron-deepspeed", MDS)


def latest(framework: str) -> str:
    """The release that `cfgx env install` installs, and that an unpinned job is taken to use."""
    return known(framework)[-1]


@lru_cache(maxsize=1024)  # pins are users' text
def order(framework: str, pin: str) -> tuple[int, ...]:
    """A value that sorts pins of one framework by age. Raises CfgxError on what is no release number."""
    megatron = _framework(framework) == "megatron"
    text = forks(framework).get(_spelled(pin), _spelled(pin))
    match = re.fullmatch(_PIN, text)
    if not match:
        raise CfgxError(
            "bad-release",
            f"{pin!r} is not a release of {framework}",
            hint=f"Write a release number, as in {framework}@{latest(framework)}.",
        )
    major, minor, patch = (int(part or 0) for part in match.groups())
    if not megatron:
        return (major, minor, patch)
    # Megatron's numbering started again twice: 1.0 to 3.0, then year.month, then core 0.x.
    if major == 0:
        return order(framework, _EARLY_CORE[minor]) if minor in _EARLY_CORE else (1, major, minor, patch)
    cores = [core for month, core in _CONTAINERS if month <= (major, minor)]
    return order(framework, cores[-1]) if cores else (0, major, minor, patch)


@lru_cache(maxsize=1024)  # pins are users' text
def resolve(framework: str, pin: str | None) -> str:
    """The sampled release that stands for `pin`: itself, else the nearest earlier one, else the oldest."""
    if pin is None or pin == "latest":
        return latest(framework)
    if pin in known(framework):
        return pin
    if _spelled(pin) in forks(framework):
        return _spelled(pin)
    earlier = [release for release in known(framework) if order(framework, release) <= order(framework, pin)]
    return earlier[-1] if earlier else known(framework)[0]


@lru_cache(maxsize=1024)  # pins are users' text
def at_least(framework: str, pin: str | None, boundary: str) -> bool:
    """Whether `pin` (None: the latest) is `boundary` or newer. Neither has to be a sampled release."""
    pin = latest(framework) if pin is None or pin == "latest" else pin
    return order(framework, pin) >= order(framework, boundary)


@cache
def expand(framework: str, spans: str) -> tuple[str, ...]:
    """The releases in `spans` as tables write them: `2.0..2.6,0.12.0..,mds`. An open end is the latest."""
    line = known(framework)
    releases: list[str] = []
    for span in filter(None, spans.split(",")):
        first, dots, last = span.partition("..")
        releases += line[line.index(first) : line.index(last or line[-1]) + 1] if dots else [first]
    return tuple(releases)
