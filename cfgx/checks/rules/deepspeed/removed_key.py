"""The config has a key that this release of DeepSpeed no longer has.

DeepSpeed rejects some removed keys even when they are turned off, and silently ignores the others. Remove the
key, or use its replacement. If the release is not pinned, only the rejected keys are reported, as a warning.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import ConfigEntry, DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs
from cfgx.editing.changes import Remove, Rename, Set, SettingChange
from cfgx.frameworks.deepspeed import REFUSES_REMOVED_KEYS
from cfgx.schemas import releases
from cfgx.schemas.keys import Key
from cfgx.translator.ds_config.meaning import DEEPSPEED, ZERO

_SAME_VALUE = ("aio.thread_count", "seq_parallel_comm_data_type", "flops_profiler.start_step")


@job_rule("error", configs({"sparse_gradients": False}, {}), fixable=True)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    release = view.release if view.pinned else None
    gone: list[str] = []
    for path, entry in view.entries.items():
        key = entry.key
        if key is None or key.until is None or key.exists_in(release) or path.startswith(tuple(gone)):
            continue
        if not releases.at_least(DEEPSPEED, release, key.until):
            continue
        gone.append(f"{path}.")
        if "refused" in key.marks:
            refused = REFUSES_REMOVED_KEYS.holds_in(release)
        else:
            refused = (
                view.is_strict(path) or (path.startswith(f"{ZERO}.") and not view.pinned)
            ) and not entry.is_auto
        if refused or view.pinned:
            who = view.name if view.pinned else "the latest release"
            outcome = "rejects" if refused else "ignores"
            yield Problem(
                f"{entry.name} was removed after {key.until}, and {who} {outcome} it",
                entry.position,
                f"Use {key.replaced_by}."
                if key.replaced_by
                else f"Remove it, or pin deepspeed=={key.until}.",
                _mended(view, entry, key),
                view.error_if_pinned if refused else "warning",
                about=(entry.name,),
            )


def _mended(view: DeepSpeedView, entry: ConfigEntry, key: Key) -> tuple[SettingChange, ...]:
    value = entry.value
    if (value.get("enabled") if isinstance(value, dict) else value) is False:
        return (Remove(entry.name),)
    if not view.pinned or key.replaced_by is None or not view.lacks(key.replaced_by):
        return ()
    if key.dest == "cpu_offload_params" and value is True:
        return (Remove(entry.name), Set(f"{key.replaced_by}.device", "cpu"))
    return (Rename(entry.name, key.replaced_by),) if entry.path in _SAME_VALUE else ()
