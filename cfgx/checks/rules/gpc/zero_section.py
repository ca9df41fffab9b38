"""The `zero` section lacks its shard strategy, or has a key or value that its release rejects.

Since 0.1.0, `zero` has the two parts `model_config` and `optimizer_config`. Any other key, such as the older
`level`, is not read. `model_config` needs a `shard_strategy`. 0.1.3 replaced `offload_config` and
`cpu_offload` with `tensor_placement_policy`, which is "cuda", "cpu" or "auto". The model must be built under
`ZeroInitContext`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.scaler import SCALER, scaler_faults
from cfgx.checks.rules.gpc._config import GpcView, config_example, view_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.schemas import releases
from cfgx.schemas.keys import schema
from cfgx.syntax.python.values import Call

_GOOD = """\
from colossalai.legacy.zero.shard_utils import TensorShardStrategy

zero = dict(
    model_config=dict(shard_strategy=TensorShardStrategy(), tensor_placement_policy="cpu"),
    optimizer_config=dict(),
)
"""
_MODEL, _OPTIMIZER = "zero.model_config", "zero.optimizer_config"
_OFFLOAD = f'Set {_MODEL}.tensor_placement_policy="cpu" instead.'


@job_rule(
    "error",
    config_example(_GOOD, "optimizer_config=dict(", "optimizer_config=dict(cpu_offload=True"),
    settings=("zero", f"{_MODEL}.shard_strategy", f"{_MODEL}.tensor_placement_policy", _OPTIMIZER),
    when=colossalai.ENGINE_ZERO_HAS_TWO_SECTIONS,
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if not isinstance(config["zero"], dict):
        return
    if config.lacks(_MODEL) or config[_MODEL] is None or config.lacks(f"{_MODEL}.shard_strategy"):
        beside = [
            key for key in config.keys("zero") if not key.endswith(("model_config", "optimizer_config"))
        ]
        message = f"zero needs {_MODEL}.shard_strategy"
        if beside:
            message += f", and never reads {', '.join(beside)}"
        hint = "Add model_config=dict(shard_strategy=TensorShardStrategy())."
        about = tuple(f"zero.{key}" for key in beside)
        yield Problem(message, config.where("zero"), hint, severity=subject.error_if_pinned, about=about)
    policy = f"{_MODEL}.tensor_placement_policy"
    if config.is_not(policy, ()) and config[policy] not in ("cuda", "cpu", "auto"):
        message, hint = f"there is no {policy} {config[policy]!r:.40}", 'Use "cuda", "cpu" or "auto".'
        yield Problem(message, config.where(policy), hint, severity=config.if_initialized, about=(policy,))
    yield from _check_keys(config)
    ratio = config[f"{_OPTIMIZER}.gpu_margin_mem_ratio"]
    if isinstance(ratio, int | float) and not 0 <= ratio <= 1:
        message = f"{_OPTIMIZER}.gpu_margin_mem_ratio cannot be {ratio}"
        yield Problem(
            message, config.where(_OPTIMIZER), "Use a value from 0 to 1.", severity=config.if_initialized
        )
    if config.has(colossalai.ENGINE_SCALER_CHECKS_RANGES):
        paths = {name: f"{_OPTIMIZER}.{name}" for name in SCALER}
        table = schema("colossalai-gpc")
        values = {
            name: table[path].default if config.lacks(path) else config[path] for name, path in paths.items()
        }
        for names, message, hint in scaler_faults(values):
            about = tuple(paths[name] for name in names)
            position = config.where(*about)
            yield Problem(f"{_OPTIMIZER}: {message}", position, hint, (), subject.error_if_pinned, about)
    script = config.script
    if script and script.call and not script.call.guards and not config.mentions("ZeroInitContext"):
        model = script.argument("model")
        built_here = isinstance(model, Call) and model.name.startswith(("torch", "transformers."))
        message, hint = (
            "zero needs a model that is built under ZeroInitContext",
            "Build the model in that context.",
        )
        yield Problem(message, script.call.position, hint, severity="error" if built_here else "warning")


def _check_keys(config: GpcView) -> Iterator[Problem]:
    release = config.subject.release or releases.latest(colossalai.NAME)
    for path in (f"{section}.{key}" for section in (_MODEL, _OPTIMIZER) for key in config.keys(section)):
        key = schema("colossalai-gpc").get(path)
        swallowed = path.startswith(_MODEL) and config.has(colossalai.ENGINE_ZERO_IGNORES_UNKNOWN_MODEL_KEYS)
        if (key and key.exists_in(release)) or (swallowed and key is None):
            continue
        message = f"colossalai {release} {'ignores' if swallowed else 'rejects'} {path}"
        replaced = "offload" in path and config.has(colossalai.ENGINE_ZERO_HAS_PLACEMENT_POLICY)
        hint = _OFFLOAD if replaced else "Remove it."
        if key and not releases.at_least(colossalai.NAME, release, key.since):
            hint = f"It was added in {key.since}. Pin that release or a later one."
        severity = "warning" if swallowed else config.subject.error_if_pinned
        yield Problem(message, config.where(path), hint, severity=severity, about=(path,))
