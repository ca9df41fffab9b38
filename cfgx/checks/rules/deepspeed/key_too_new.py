"""The config has a key that was added in a later release of DeepSpeed than the pinned one.

A validated section such as `zero_optimization` rejects it. Anywhere else it is ignored, and the feature stays
off. Upgrade DeepSpeed, or remove the key. This is based on the source code of each release.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.frameworks.deepspeed import KEYS_ARE_NOT_SAMPLED


@job_rule("error", configs(zero(3, zero_hpz_partition_size=2), zero(3), "deepspeed@0.9.5"))
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    if not view.pinned or view.holds(KEYS_ARE_NOT_SAMPLED):
        return
    lacking: list[str] = []
    for path, entry in view.entries.items():
        key = entry.key
        if key is None or path.startswith(tuple(lacking)):
            continue
        spelling = entry.name if entry.name in key.spellings else None
        first = (
            next((r for r in key.releases if key.exists_in(r, spelling)), None)
            if not key.exists_in(view.release, spelling)
            else None
        )
        if first is None or view.since(first):
            continue
        lacking.append(f"{path}.")
        refused = view.is_strict(path) and not entry.is_auto
        if refused or view.on(
            f"{path}.enabled" if key.type == "section" and f"{path}.enabled" in view.entries else path
        ):
            yield Problem(
                f"{entry.name} was added in {first}, and {view.name} {'rejects' if refused else 'ignores'} "
                "it",
                entry.position,
                f"Upgrade to deepspeed {first}, or remove the key.",
                severity="error" if refused else "warning",
                about=(entry.name,),
            )
