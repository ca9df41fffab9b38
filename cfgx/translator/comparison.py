"""Where two jobs differ, by what they do and not by how they say it."""

import math
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from cfgx.base.findings import Finding
from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.schemas.plan import KEYS, Plan
from cfgx.schemas.plan_keys import NO_LIMIT, weight
from cfgx.schemas.section import Weight
from cfgx.translator.data_comparison import compare_data
from cfgx.translator.difference import Difference
from cfgx.translator.ledger import plain
from cfgx.translator.model_config import OWN_TYPE
from cfgx.translator.own_code import own_source
from cfgx.translator.reading import Reading, Setting

RATE_TOLERANCE = 1e-6
"""Two schedules are the same where no step differs by more than this share of the peak."""
_PROBES = 200
NOT_SET = "not set"
_UNMODELLED = ("training", "model", "own")
_SCALE: tuple[PlanKey, ...] = ("precision.dynamic_scale", "precision.loss_scale")
# What a job that is silent on its objective cannot be taken to do.
_UNUSUAL = ("adapters", "some", "preference", "reward", "reinforcement")
_OWN_TO_EACH_RUN: tuple[PlanKey, ...] = ("run.tensorboard", "checkpoint.folder", "checkpoint.load")
_ENDLESS = 10_000_000


def compare(left: Reading, right: Reading) -> list[Difference]:
    found = []
    for key in KEYS:
        if key.startswith(("schedule.", "data.")) or not all(
            _matters(side.plan, key) for side in (left, right)
        ):
            continue
        a, b = _value(left, key), _value(right, key)
        if weight(key) == "reporting" and (None in (a, b) or key in _OWN_TO_EACH_RUN):
            continue
        if left.is_unknown(key) != right.is_unknown(key) and (a is not None or b is not None):
            found.append(Difference(key, a, b, weight(key), certain=False))
        elif a is not None and b is not None and not _same(a, b):
            found.append(_weighed(Difference(key, a, b, weight(key)), left, right))
        elif key == "objective.base_bits" and a != b:
            found.append(
                Difference(key, a, b, "training", False, "quantization was found in only one of the jobs")
            )
        elif key.startswith("objective.") and a != b and (a in _UNUSUAL or b in _UNUSUAL):
            found.append(
                Difference(key, a, b, "training", False, "the other job leaves this to its own code")
            )
    return [
        *found,
        *_compare_lengths(left, right),
        *_compare_schedules(left, right),
        *compare_data(left, right),
    ]


def describes_model(reading: Reading) -> bool:
    """Whether the job gives an architecture, and not just a name or the sizes that its own code reads."""
    model = reading.plan.model
    if None not in (model.layers, model.hidden, model.activation):
        return True
    # A config.json of a family that the Plan does not describe.
    return reading.job.model is not None and f'"{OWN_TYPE}"' not in reading.job.model.text


def _weighed(found: Difference, left: Reading, right: Reading) -> Difference:
    """Some values make a difference weigh more, or less, than its key does."""
    if found.key == "precision.weights" and "half" in (found.left, found.right):
        other = right if found.left == "half" else left
        # Under autocast it is the script that loads the weights in one format or another.
        is_seen = other.plan.precision.weights == "master" or own_source(other.job) is not None
        note = "without fp32 master weights, small updates are lost"
        return found._replace(weight="training", certain=is_seen or other.dialect != "huggingface", note=note)
    if found.key in _SCALE and any(side.plan.precision.has_harmful_scale() for side in (left, right)):
        return found._replace(
            weight="training", note="at this fixed loss scale, fp16 gradients underflow or overflow"
        )
    if found.key == "batch.loss_mean" and averages_by_rank(left) and averages_by_rank(right):
        return found._replace(weight="layout", note="each rank averages over its own tokens in both jobs")
    if found.key == "model.vocab" and _is_padding(left, right):
        if left.dialect != right.dialect:
            return found._replace(
                certain=False, note="these rows pad the embedding table, and take part in the softmax"
            )
        return found._replace(
            weight="layout", note="these rows only pad the embedding table for tensor parallelism"
        )
    return found


def averages_by_rank(reading: Reading) -> bool:
    """Whether each rank divides by its own tokens. With one rank or micro-batch, the Plan renames it."""
    origin = reading.origins.get("batch.loss_mean")
    named = (each for each in reading.settings if origin and each.name == origin.setting)
    return reading.plan.batch.loss_mean == "rank-token" or any(
        spelled(each) == "average_tokens_across_devices" and each.value is False for each in named
    )


def recut_note(left: Reading, right: Reading) -> Finding | None:
    """Where another cut of the same global batch weights its tokens differently."""
    old, new = left.plan.batch, right.plan.batch
    if averages_by_rank(left) and averages_by_rank(right):
        over, sizes = "the tokens of each rank", {left.plan.parallel.data, right.plan.parallel.data}
    elif old.loss_mean == new.loss_mean == "micro-batch":
        over, sizes = "each micro-batch", {old.micro, new.micro}
    else:
        return None
    if len(sizes - {None}) < 2 or old.global_ != new.global_:
        return None
    message = (
        f"the jobs split the global batch differently, and the loss is a mean over {over}, so samples of "
        "unequal length are weighted differently"
    )
    hint = "If all samples have the same length, as packed samples do, the training is the same."
    return Finding("batch-recut", "info", message, None, hint)


def _is_padding(left: Reading, right: Reading) -> bool:
    small, large = sorted((left, right), key=lambda side: side.plan.model.vocab or 0)
    tensor, size = large.plan.parallel.tensor or 1, small.plan.model.vocab or 0
    if large.dialect != "megatron" or (small.dialect == "megatron" and small.plan.parallel.tensor == tensor):
        return False
    units = (tensor, tensor * max(1, large.architecture.vocab_multiple))
    return any(large.plan.model.vocab == -(-size // unit) * unit for unit in units)


def _value(reading: Reading, key: PlanKey) -> Any:
    """The value at `key`, with what a known architecture implies where it leaves the key out."""
    value, model = reading.plan.get(key), reading.plan.model
    if key == "optimizer.clip_norm" and value is not None and value >= NO_LIMIT:
        return 0.0
    if key == "optimizer.no_decay" and value == "names" and reading.plan.optimizer.no_decay_names == ():
        return "none"
    if key == "model.experts" and value is not None:
        return model.implied("experts")  # there are none where every layer is dense
    if key in reading.origins or model.activation is None:
        return value
    return model.implied(key.removeprefix("model.")) if key.startswith("model.") else value


def _matters(plan: Plan, key: PlanKey) -> bool:
    if key in ("optimizer.decay_mode", "optimizer.no_decay", "optimizer.no_decay_names"):
        return plan.optimizer.weight_decay != 0
    if key == "run.steps":
        return plan.run.steps is not None or plan.run.epochs is None
    return not key.startswith("model.") or plan.model.matters(key.removeprefix("model."))


def _same(a: Any, b: Any) -> bool:
    return math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) and isinstance(b, float) else bool(a == b)


def _compare_lengths(left: Reading, right: Reading) -> list[Difference]:
    runs = [side.plan.run for side in (left, right)]
    if [run.steps for run in runs].count(None) != 1 or not any(
        run.steps is None and run.epochs for run in runs
    ):
        return []
    a, b = (f"{run.epochs:g} epochs" if run.steps is None else f"{run.steps} steps" for run in runs)
    note = "one job counts epochs and the other counts steps, so they agree for only one dataset size"
    return [Difference("run.steps", a, b, "training", note=note)]


def _compare_schedules(left: Reading, right: Reading) -> list[Difference]:
    a, b = describe_schedule(left.plan), describe_schedule(right.plan)
    unknown = [side.unknown_keys("schedule.") for side in (left, right)]
    if any(unknown):
        return [] if a == b and all(unknown) else [Difference("schedule", a, b, "training", certain=False)]
    step = first_different_step(left.plan, right.plan)
    if step is None:
        return []
    rates = " against ".join(f"{curve(step):.6g}" for curve in _curves(left.plan, right.plan))
    return [Difference("schedule", a, b, "training", note=f"at step {step + 1} the learning rate is {rates}")]


def first_different_step(left: Plan, right: Plan) -> int | None:
    """A step, from 0, at which two fully known schedules differ; None if they agree over the run.

    Between two corners both curves are smooth, so the steps at and between the corners decide.
    """
    peaks = _peaks(left, right)
    if (
        peaks[0] == peaks[1]
        and left.batch.ramp == right.batch.ramp
        and left.schedule.has_formula_of(right.schedule)
    ):
        return None
    lengths = [plan.run.steps for plan in (left, right) if plan.run.steps is not None]
    length = min(lengths, default=_ENDLESS)
    corners = {0, length}
    for plan in (left, right):
        corners.update(min(length, _step_at(plan, clock, length)) for clock in plan.schedule.corners())
    edges = sorted(corners)
    steps = {corner + offset for corner in edges for offset in range(-2, 4)}
    for low, high in pairwise(edges):
        steps.update(low + (high - low) * index // _PROBES for index in range(_PROBES))
    # A curve may lie above its own peak, as where that is 0.
    ends = (rate or 0 for plan in (left, right) for rate in (plan.schedule.min_lr, plan.schedule.start_lr))
    tolerance = RATE_TOLERANCE * max(*peaks, *ends, sys.float_info.min)
    within = sorted(step for step in steps if 0 <= step < length)
    ours, theirs = _curves(left, right)
    return next((step for step in within if abs(ours(step) - theirs(step)) > tolerance), None)


def _step_at(plan: Plan, clock: float, length: int) -> int:
    if not plan.batch.ramp:
        return max(0, int(clock))
    from bisect import bisect_left

    return bisect_left(range(length), clock, key=plan.clock)


def _peaks(left: Plan, right: Plan) -> list[float]:
    """An unknown peak stands at the other's, so that the shapes alone are compared."""
    stated = [plan.optimizer.lr for plan in (left, right)]
    fallback = next((peak for peak in stated if peak is not None), 1.0)
    return [fallback if peak is None else peak for peak in stated]


def _curves(left: Plan, right: Plan) -> list[Callable[[int], float]]:
    """The rate of each job by step."""

    def curve(plan: Plan, peak: float) -> Callable[[int], float]:
        rate, clock = plan.schedule.rate, plan.clock
        return lambda step: rate(clock(step), peak)

    return list(map(curve, (left, right), _peaks(left, right)))


def describe_schedule(plan: Plan) -> str | None:
    """The curve in a few words; None where nothing of it is known."""
    schedule = plan.schedule
    if schedule.warmup is None and schedule.decay is None:
        return None
    unit = "step" if schedule.hold == 1 or schedule.hold is None else "epoch"
    parts = []
    if schedule.warmup != "none":
        parts.append(f"{schedule.warmup or '?'} warm-up to {unit} {_number(schedule.warmup_end)}")
    if schedule.decay == "milestones":
        parts.append(f"x{_number(schedule.gamma)} at {', '.join(map(_number, schedule.milestones or ()))}")
    elif schedule.decay == "staircase":
        parts.append(f"x{_number(schedule.gamma)} every {_number(schedule.period)} {unit}s")
    elif schedule.decay in ("constant", "inverse-sqrt", None):
        parts.append(schedule.decay or "?")
    else:
        parts.append(f"{schedule.decay} to {_number(schedule.min_lr or 0)} at {_number(schedule.decay_end)}")
    return ", ".join(parts)


def _number(value: float | None) -> str:
    return "?" if value is None else f"{value:.10g}"


def compare_unmodelled(left: Reading, right: Reading) -> list[Difference]:
    """The settings that affect training, have no key in the Plan, and are not the same on both sides."""
    a, b = (
        {spelled(each): each for each in side.settings if each.role in _UNMODELLED} for side in (left, right)
    )
    # A script's own argument counts on both sides, also where one of them turns it off.
    for ours, theirs, side in ((a, b, left), (b, a, right)):
        ours |= {spelled(each): each for each in side.settings if each.is_own and spelled(each) in theirs}
    found = []
    for name, setting in {**b, **a}.items():
        values = [side[name].value if name in side else NOT_SET for side in (a, b)]
        is_shared = name in a and name in b
        # The Plan's key tells of a setting that only one side has.
        is_in_plan = setting.keys and setting.role != "training" and not is_shared
        if same_text(*values) or (is_in_plan and not _is_adapter_option(setting, left, right)):
            continue
        is_apart = True if is_shared else _lacks(setting, *((left, right) if name in a else (right, left)))
        if is_in_plan and is_apart:
            is_apart = None  # the other job's default may be this value
        if is_apart is not False:
            is_known = not setting.is_own and not any(isinstance(value, Unknown) for value in values)
            roles = [side[name].role for side in (a, b) if name in side]
            kind: Weight = "training" if "training" in roles else "model"
            found.append(
                Difference(
                    setting.name, plain(values[0]), plain(values[1]), kind, is_known and bool(is_apart)
                )
            )
    return found


def _is_adapter_option(setting: Setting, left: Reading, right: Reading) -> bool:
    """Whether it says how adapters or frozen weights are set up, in two jobs that both have them."""
    is_option = setting.stated and setting.keys == ["objective.trained"]
    return is_option and left.plan.objective.trained == right.plan.objective.trained != "all"


def _lacks(setting: Setting, owner: Reading, other: Reading) -> bool | None:
    """Whether `other` lacks a setting of `owner`: False if it is silent on that part, None if unsure."""
    is_written = bool(other.native.get("module"))
    is_alike = owner.dialect == other.dialect and not is_written
    if is_written and any(
        each.name == setting.name and each.value == setting.value for each in other.settings
    ):
        return False  # it is written through, for the user's code to read
    fronts = [side.dialect_job.front_end for side in (owner, other)]
    if fronts[0] and fronts[1] and fronts[0].title != fronts[1].title:
        return None  # the other front end may have it under another name
    if setting.role == "own":
        has_other_loss = setting.topic == "loss" and other.plan.objective.kind is not None
        return None if is_alike or has_other_loss or setting.topic == "precision" else False
    if setting.role == "model":
        return is_alike or setting.is_own or describes_model(other)
    if setting.topic != "loss" or is_alike or is_written or other.plan.objective.kind is not None:
        return True
    return None if own_source(other.job) else False


def spelled(setting: Setting) -> str:
    """A name that is the same for a flag and for the key of a file, and for a flag and its successor."""
    key = schema(setting.schema).get(setting.schema_key) if setting.schema == "megatron" else None
    name = (key.replaced_by or key.name) if key else setting.name
    return name.lstrip("-").replace("-", "_")


def same_text(a: object, b: object) -> bool:
    """Whether two values say the same, as `8` does in a file and "8" on a command line."""
    return _as_text(plain(a)) == _as_text(plain(b))


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(_as_text, value))
    text = str(value)
    try:
        return repr(float(text))
    except ValueError:
        return text.lower() if text.lower() in ("true", "false") else text
