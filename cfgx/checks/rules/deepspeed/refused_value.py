"""A key has a value of the wrong type, or out of range.

Sections such as `zero_optimization` and `fp16` are validated when DeepSpeed starts. Since 0.15.0 a size with
a fractional part is rejected, while earlier releases truncated it. Other keys are not validated, so a number
in quotes fails where it is first compared, which may be at the first optimizer step. The finding says which
values are valid.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import ConfigEntry, DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.checks.rules.deepspeed._sections import is_number, is_settled
from cfgx.editing.changes import Set, SettingChange
from cfgx.frameworks.deepspeed import (
    CHECKS_DYNAMIC_LOSS_SCALE,
    CHECKS_LOSS_SCALE,
    CHECKS_POSITIVE_SIZES,
    CHECKS_PROFILER_SWITCHES,
    COMMUNICATION_TYPE_IS_SPELLED_BF16,
    VALIDATES_TYPES_STRICTLY,
)
from cfgx.schemas.keys import Key, schema
from cfgx.translator.ds_config.meaning import (
    ACCUMULATION,
    CLIPPING,
    DEEPSPEED,
    DTYPES,
    MICRO,
    OFFLOAD,
    STAGE,
    TOTAL,
    ZERO,
    as_number,
    as_switch,
    is_whole,
)

_ABOVE_ZERO = (f"{ZERO}.reduce_bucket_size", "hybrid_engine.max_out_tokens")
_SHARES = (f"{OFFLOAD}.ratio", f"{OFFLOAD}.cpuadam_cores_perc")
_SCALE_COUNTS = ("fp16.loss_scale_window", "fp16.min_loss_scale")
_DTYPES = (*DTYPES, "int8")
_DTYPE_KEYS = ("data_types.grad_accum_dtype", "data_types.param_dtype", "torch_autocast.dtype")
_WORD_KEYS = {
    "checkpoint.tag_validation": ("warn", "ignore", "fail"),
    "gradient_allreduce_op": ("mean", "sum"),
    "log_level": ("debug", "info", "warning", "error", "critical"),
}
_MAY_BE_NULL = ("aio", "bf16", "log_level", "optimizer.params", "autotuning", "checkpoint.writer")


@job_rule(
    "error",
    configs(zero(3, stage3_prefetch_bucket_size=15099494.4), zero(3, stage3_prefetch_bucket_size=15099494)),
    fixable=True,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    for entry in view.entries.values():
        key, value = entry.key, entry.value
        if key is None or not is_settled(entry) or not key.exists_in(view.release):
            continue
        if isinstance(value, list) and view.on("autotuning.enabled"):
            continue  # the autotuner takes lists of values to try
        if key.type == "section":
            wanted = _section(view, entry)
        elif view.is_strict(entry.path):
            wanted = _validated(view, entry, key.at(view.release))
        else:
            wanted = _used_as_it_comes(view, entry)
        if wanted is None:
            continue
        # No release takes these, but an unseen caller may overwrite them.
        always = entry.path in (TOTAL, MICRO, ACCUMULATION, CLIPPING) and view.is_untouched
        always |= entry.path == STAGE and is_number(value) and value > 3
        yield Problem(
            f"{entry.name} is {entry.shown}, but {view.name} needs {wanted}",
            entry.position,
            f"Use {wanted}.",
            _mended(view, entry, key),
            "error" if always else view.error_if_pinned,
            about=(entry.name,),
        )


def _section(view: DeepSpeedView, entry: ConfigEntry) -> str | None:
    value, path = entry.value, entry.path
    if isinstance(value, dict) or (path == ZERO and isinstance(value, bool)):
        return None
    if value is None and (path in _MAY_BE_NULL or path.startswith(f"{ZERO}.")):
        return None
    if path.endswith(".params"):
        is_read = view.built(path.partition(".")[0]) is not None
        return "a section of arguments" if is_read else None
    return 'a section, such as {"enabled": true}' if f"{path}.enabled" in schema(DEEPSPEED) else "a section"


def _validated(view: DeepSpeedView, entry: ConfigEntry, key: Key) -> str | None:
    value, path = entry.value, entry.path
    if value is None and key.default is None:
        return None
    if key.choices:
        chosen = as_number(value) if key.type == "int" else value
        return None if chosen in key.choices else f"one of {', '.join(map(str, key.choices))}"
    if key.type == "bool":
        return "true or false" if as_switch(value) is None else None
    if key.type == "str":
        return None if isinstance(value, str) or not view.holds(VALIDATES_TYPES_STRICTLY) else "text"
    if key.type == "list":
        return None if isinstance(value, list | tuple | set) else "a list"
    if key.type not in ("int", "float"):
        return None
    number = as_number(value)
    if number is None or (isinstance(value, bool) and _refuses_switch(view, path)):
        return "a number"
    if key.type == "int" and not is_whole(value) and view.holds(VALIDATES_TYPES_STRICTLY):
        return "a whole number"
    return _range(view, path, number)


def _refuses_switch(view: DeepSpeedView, path: str) -> bool:
    return view.holds(CHECKS_DYNAMIC_LOSS_SCALE) and path in ("fp16.loss_scale", *_SCALE_COUNTS)


def _range(view: DeepSpeedView, path: str, number: float) -> str | None:
    if path in _SHARES:
        return None if 0 <= number <= 1 else "a fraction from 0 to 1"
    is_dynamic = path in _SCALE_COUNTS and view.dtype == "fp16" and view.number("fp16.loss_scale") == 0
    if (path in _ABOVE_ZERO and view.holds(CHECKS_POSITIVE_SIZES)) or (
        is_dynamic and view.holds(CHECKS_DYNAMIC_LOSS_SCALE)
    ):
        return None if number > 0 else "a number above 0"
    if path == "fp16.loss_scale" and view.holds(CHECKS_LOSS_SCALE):
        return None if 0 <= number < math.inf else "a finite loss scale, or 0 for dynamic loss scaling"
    is_size = path.startswith(f"{ZERO}.") and path.endswith(
        ("_size", "_count", "_distance", "_parameters", "_in_cpu", "persistence_threshold")
    )
    return "0 or more" if is_size and number < 0 and "mics" not in path else None


def _used_as_it_comes(view: DeepSpeedView, entry: ConfigEntry) -> str | None:
    value, path = entry.value, entry.path
    if path == TOTAL and is_number(value) and not is_whole(value):
        return "a whole number"
    if path in (TOTAL, MICRO, ACCUMULATION):
        return None if value is None or (is_number(value) and value > 0) else "a whole number above 0"
    if path == CLIPPING:
        return None if is_number(value) else "a number, which is 0 for no clipping"
    if path == "steps_per_print" and view.config.setting(path).role != "inert":
        return None if value is None or (is_number(value) and value != 0) else "a number above 0"
    if path in ("wall_clock_breakdown", "flops_profiler.enabled"):
        return None if isinstance(value, int) or not view.holds(CHECKS_PROFILER_SWITCHES) else "true or false"
    if path == STAGE:
        return None if is_number(value) and value <= 3 else "one of 0, 1, 2, 3"
    if value is None and (path not in _WORD_KEYS or path in _MAY_BE_NULL):
        return None
    if path in ("optimizer.type", "scheduler.type"):
        return None if isinstance(value, str) or view.client(path.partition(".")[0]) is not None else "a name"
    if path in _DTYPE_KEYS:
        return None if str(value).removeprefix("torch.") in _DTYPES else "one of fp32, fp16, bf16"
    words = _WORD_KEYS.get(path, ())
    if path.endswith("communication_data_type"):
        words = ("fp32", "fp16", "bf16" if view.holds(COMMUNICATION_TYPE_IS_SPELLED_BF16) else "bfp16")
    return f"one of {', '.join(words)}" if words and str(value).lower() not in words else None


def _mended(view: DeepSpeedView, entry: ConfigEntry, key: Key) -> tuple[SettingChange, ...]:
    value, number = entry.value, as_number(entry.value)
    if isinstance(value, str) and key.type == "bool" and as_switch(value) is not None:
        return entry.unquoted(bool(as_switch(value)))
    if isinstance(value, str) and value.lower() in key.choices:
        return (Set(entry.name, value.lower()),)
    if number is None or not 0 < number < math.inf or key.choices or key.type not in ("int", "float"):
        return ()
    if isinstance(value, str) and (is_whole(number) or key.type == "float"):
        return entry.unquoted(int(number) if key.type == "int" else number)
    is_bucket = view.is_strict(entry.path) and key.type == "int" and number > 1000
    return (Set(entry.name, int(number)),) if is_bucket else ()
