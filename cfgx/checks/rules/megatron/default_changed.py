"""The job leaves a flag to a default that changed between releases.

The same command line then does something else after an upgrade. State the flag. Defaults that only affect
speed are reported only where the release is not pinned.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import holds
from cfgx.checks.rules.megatron._view import EP, TP, Undecided, View, megatron_rule
from cfgx.schemas.keys import schema


class _Change(NamedTuple):
    flag: str
    matters_with: str
    last_before: str
    release: str
    only_speed: bool = False


_CHANGES = (
    _Change("--mscale-all-dim", "--multi-latent-attention & !--rope-type rope", "0.13.0", "0.14.0"),
    _Change(
        "--data-parallel-sharding-strategy",
        "--use-megatron-fsdp | --use-custom-fsdp",
        "0.17.0",
        "0.18.0",
        True,
    ),
    _Change(
        "--muon-tp-mode", f"--optimizer muon & {TP} >1 | --optimizer dist_muon & {TP} >1", "0.19.0", "0.20.0"
    ),
    _Change("--moe-token-dispatcher-type", f"{EP} >1", "0.20.0", "0.21.0", True),
)
_JOB = "--multi-latent-attention --rope-type yarn --position-embedding-type rope"


@megatron_rule(
    "warning", example(_JOB, f"{_JOB} --mscale-all-dim 1"), settings=tuple(change.flag for change in _CHANGES)
)
def check(view: View) -> Iterator[Problem]:
    for change in _CHANGES:
        with suppress(Undecided):
            if view.stated(change.flag) or view.is_open or not (causes := holds(view, change.matters_with)):
                continue
            key = schema("megatron")[change.flag]
            before, after = key.default_in(change.last_before), key.default_in(change.release)
            shards_nothing = key.default_in(view.release) == "no_shard"
            straddles = {change.last_before, change.release} <= view.possible_releases
            if key.exists_in(view.release) and (straddles or shards_nothing or not change.only_speed):
                message = f"{change.flag} defaults to {before} before {change.release}, and to {after} since"
                yield view.warn(message, "State the one that is meant.", *causes)
