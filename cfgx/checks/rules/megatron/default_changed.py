"""The job relies on a default that changed between releases.

The same command line then behaves differently after an upgrade. Set the flag explicitly. Defaults that only
affect speed are reported only if the release is not pinned.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import holds
from cfgx.checks.rules.megatron._view import EP, TP, MegatronView, Undecided, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks.behaviour import Behaviour
from cfgx.schemas import releases
from cfgx.schemas.keys import schema


class _ChangedDefault(NamedTuple):
    """A flag whose default changed, and the flags with which that matters."""

    flag: str
    matters_with: str
    new_default: Behaviour
    only_speed: bool = False


_CHANGES = (
    _ChangedDefault(
        "--mscale-all-dim",
        "--multi-latent-attention & !--rope-type rope",
        megatron.MSCALE_ALL_DIM_HAS_NEW_DEFAULT,
    ),
    _ChangedDefault(
        "--data-parallel-sharding-strategy",
        "--use-megatron-fsdp | --use-custom-fsdp",
        megatron.FSDP_SHARDS_BY_DEFAULT,
        only_speed=True,
    ),
    _ChangedDefault(
        "--muon-tp-mode",
        f"--optimizer muon & {TP} >1 | --optimizer dist_muon & {TP} >1",
        megatron.MUON_TP_MODE_HAS_NEW_DEFAULT,
    ),
    _ChangedDefault(
        "--moe-token-dispatcher-type", f"{EP} >1", megatron.TOKEN_DISPATCHER_HAS_NEW_DEFAULT, only_speed=True
    ),
)
_JOB = "--multi-latent-attention --rope-type yarn --position-embedding-type rope"


@megatron_rule(
    "warning", example(_JOB, f"{_JOB} --mscale-all-dim 1"), settings=tuple(change.flag for change in _CHANGES)
)
def check(view: MegatronView) -> Iterator[Problem]:
    for change in _CHANGES:
        with suppress(Undecided):
            if view.stated(change.flag) or view.is_open or not (causes := holds(view, change.matters_with)):
                continue
            key = schema("megatron")[change.flag]
            first = change.new_default.since
            last_before = [
                each for each in releases.known("megatron") if not change.new_default.holds_in(each)
            ][-1]
            before, after = key.default_in(last_before), key.default_in(first)
            shards_nothing = key.default_in(view.release) == "no_shard"
            straddles = {last_before, first} <= view.possible_releases
            if key.exists_in(view.release) and (straddles or shards_nothing or not change.only_speed):
                message = f"{change.flag} defaults to {before} before {first}, and to {after} since then"
                yield view.warn(message, "Set the flag explicitly to the value that you want.", *causes)
