"""The parts that every setup module has: run constants, the optimizer and the scheduler."""

from typing import NamedTuple

from cfgx.codegen.comments import comment
from cfgx.codegen.literals import literal
from cfgx.codegen.python_file import InputKind
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.output import Output
from cfgx.translator.pytorch import curve_code
from cfgx.translator.pytorch.generated import OPTIMIZER_CONSTANTS
from cfgx.translator.pytorch.module import WrittenModule

USUAL_SCALE = 2**16
SCALER_SETTINGS: tuple[tuple[str, str, PlanKey, InputKind], ...] = (
    ("min_scale", "MIN_LOSS_SCALE", "precision.min_scale", "float"),
    ("growth_interval", "LOSS_SCALE_WINDOW", "precision.scale_window", "int"),
    ("hysteresis", "HYSTERESIS", "precision.hysteresis", "int"),
)
"""A dynamic loss scaler's arguments, each with its constant, its key and its kind."""

_WEIGHTED_MEANS = ("token", "rank-token")
_GROUP_KEYS: tuple[PlanKey, ...] = ("optimizer.no_decay", "optimizer.no_decay_names")


class OwnAdam(NamedTuple):
    """An Adam that the target demands in place of torch's. `adamw_mode` decouples its decay."""

    name: str
    arguments: tuple[str, ...] = ()
    """The code of its other arguments."""


def write_ranks(module: WrittenModule, world: int) -> None:
    """WORLD_SIZE, which is that of the written layout, and RANKS_PER_NODE where it still holds."""
    output = module.output
    module.constant("WORLD_SIZE", world)
    for key in ("parallel.world", "parallel.data"):
        if key not in output.outcomes:
            output.exact(key, "WORLD_SIZE")
    if output.plan.parallel.ranks_per_node is not None and world == output.plan.parallel.world:
        module.setting("RANKS_PER_NODE", "parallel.ranks_per_node", "for the launcher")


def write_run(module: WrittenModule, world: int) -> None:
    """The ranks, the run length, and SEED where the source has one."""
    output, run = module.output, module.output.plan.run
    write_ranks(module, world)
    if run.steps is not None:
        module.setting("TRAIN_STEPS", "run.steps", "how often to call train_step")
    elif run.epochs is not None:
        output.exact("run.steps", "EPOCHS")
    else:
        output.exact("run.steps", "your training loop", "the loop that calls train_step decides it")
    if run.epochs is not None:
        module.constant("EPOCHS", int(run.epochs) if run.epochs.is_integer() else run.epochs)
        output.exact("run.epochs", "EPOCHS")
    if output.reading.is_unknown("run.seed"):
        module.setting("SEED", "run.seed", kind="int")
    elif run.seed is not None:
        module.setting("SEED", "run.seed")
        output.equivalent(
            "run.seed", "SEED", "the same seed gives different random numbers in this framework"
        )


def settle_recompute(output: Output, target: str) -> bool:
    """Record what becomes of recompute where it covers whole layers or nothing. Returns whether it is on."""
    mode = output.plan.recompute.mode
    if mode == "selective":
        note = "only whole layers can be recomputed here, which needs less memory and more time"
        output.manual("recompute.mode", target, note)
    elif mode is None:
        output.manual(
            "recompute.mode",
            None,
            "cannot determine whether the source uses activation recomputation, so it is off",
        )
    else:
        output.exact("recompute.mode", target)
    return mode in ("selective", "full")


def write_ramp(module: WrittenModule) -> None:
    """BATCH_RAMP and `global_batch(step)`, where the batch grows. `train_step` draws that many samples."""
    ramp = module.output.plan.batch.ramp
    module.builders.choose(ramped=bool(ramp))
    if ramp:
        module.constant("BATCH_RAMP", list(ramp), "(first optimizer step, global batch)")
        module.output.exact("batch.ramp", "BATCH_RAMP")
        module.define("global_batch")


def write_loss_mean(module: WrittenModule, *, piped: bool) -> None:
    """Where the loss is a mean over tokens, have `train_step` weigh each micro-batch by its labels."""
    output, mean = module.output, module.output.plan.batch.loss_mean
    module.choose(weighs_labels=False)
    if mean is None or mean not in _WEIGHTED_MEANS:
        return
    if piped:
        note = (
            "a pipeline counts micro-batches alike, which differs where they hold unequal numbers of tokens"
        )
        output.changed("batch.loss_mean", None, note)
    else:
        module.choose(weighs_labels=True, loss_mean=mean)
        output.exact("batch.loss_mean", "label_weights()", "it counts a causal LM's labels")


def choose_corrections(module: WrittenModule, model_type: str, *, casts: bool) -> None:
    """What `setup` takes from templates/corrections.py. `casts`: the engine casts the model to 16 bits."""
    is_rotary = module.output.plan.model.positions == "rope"
    module.choose(keeps_rope=casts and is_rotary, runs_idle_experts=model_type == "deepseek_v3")


def write_groups(module: WrittenModule) -> None:
    """`parameter_groups(model)`, where some parameters are spared from decay."""
    output, optimizer, builders = module.output, module.output.plan.optimizer, module.builders
    if optimizer.weight_decay == 0 or optimizer.no_decay == "none":
        output.exact(_GROUP_KEYS, "model.parameters()")
        builders.choose(groups="none")
        return
    output.exact(_GROUP_KEYS, "parameter_groups()")
    builders.choose(groups=optimizer.no_decay or "missing")
    if optimizer.no_decay == "names":
        module.constant("NO_DECAY", list(optimizer.no_decay_names or ()), "parts of parameter names")
    elif optimizer.no_decay is None:
        builders.fill(why_no_groups=_require(output, "parameter_groups()", "optimizer.no_decay"))
    builders.define("parameter_groups")


def write_optimizer(module: WrittenModule, adam: OwnAdam | None = None) -> None:
    """The optimizer's constants and `build_optimizer(model)`."""
    output = module.output
    name = _optimizer_class(output, adam)
    if name is None:
        _write_missing_optimizer(module)
    else:
        arguments = _write_hyperparameters(module)
        write_groups(module)
        if adam is not None and name == adam.name:
            decoupled = output.plan.optimizer.decay_mode != "coupled"
            arguments.append(", ".join([*adam.arguments, f"adamw_mode={decoupled}"]))
        output.exact(("optimizer.name", "optimizer.decay_mode"), name)
        module.builders.choose(optimizer=name.removeprefix("torch.optim."))
        module.builders.fill(hyperparameters=arguments)
    module.builders.define("build_optimizer")


def _optimizer_class(output: Output, adam: OwnAdam | None) -> str | None:
    optimizer = output.plan.optimizer
    if optimizer.name != "adam":
        return {"sgd": "torch.optim.SGD", "adagrad": "torch.optim.Adagrad"}.get(optimizer.name or "")
    if optimizer.decay_mode is None and optimizer.weight_decay != 0:
        return None
    if adam is not None:
        return adam.name
    return "torch.optim.Adam" if optimizer.decay_mode == "coupled" else "torch.optim.AdamW"


def _write_hyperparameters(module: WrittenModule) -> list[str]:
    """The optimizer's constants. Returns the arguments that hand them to a torch-style constructor."""

    def written(name: str) -> str:
        return module.reference(module.setting(name, OPTIMIZER_CONSTANTS[name]))

    stated = module.output.reading.origins
    arguments = [f"lr={written(curve_code.PEAK)}"]
    if "optimizer.beta1" in stated:
        arguments.append(f"betas=({written('BETA1')}, {written('BETA2')})")
    if "optimizer.eps" in stated:
        arguments.append(f"eps={written('EPS')}")
    if "optimizer.momentum" in stated:
        arguments.append(f"momentum={written('MOMENTUM')}")
    return [*arguments, f"weight_decay={written('WEIGHT_DECAY')}"]


def _write_missing_optimizer(module: WrittenModule) -> None:
    """What is known of an optimizer that the user must build."""
    output, optimizer = module.output, module.output.plan.optimizer
    for name, key in OPTIMIZER_CONSTANTS.items():
        if output.plan.get(key) is not None or (name == curve_code.PEAK and curve_code.is_writable(module)):
            module.setting(name, key)
    if optimizer.no_decay is not None:
        write_groups(module)
    keys = tuple(
        key for key in output.reading.origins if key.startswith("optimizer.") and key != "optimizer.clip_norm"
    )
    if optimizer.name in (None, "adam"):
        unknown: PlanKey = "optimizer.name" if optimizer.name is None else "optimizer.decay_mode"
        why = _require(output, "build_optimizer()", unknown)
        output.exact(keys, "build_optimizer()", "it is a required input of the converted job")
    else:
        reason = f"{output.target} has no {optimizer.name} optimizer that is known to compute the same"
        why = _require(output, "build_optimizer()", "optimizer.name", reason)
        output.changed(keys, "build_optimizer()", f"{reason}; build_optimizer is left for you to write")
    module.builders.choose(optimizer="missing")
    module.builders.fill(why_no_optimizer=why)


def write_scheduler(module: WrittenModule) -> None:
    """The schedule's constants and `build_scheduler(optimizer)`. Call it after the optimizer is written."""
    output, builders = module.output, module.builders
    if output.native and output.target != "deepspeed" and _write_built_in(builders):
        return
    builders.choose(has_schedule=curve_code.is_writable(module), built_in="none")
    if curve_code.is_writable(module):
        curve_code.write_curve(module)
        if output.plan.batch.ramp:
            module.define("full_batches")
    else:
        unknown = output.reading.unknown_keys("schedule.")[0]
        builders.fill(why_no_scheduler=_require(output, "build_scheduler()", unknown))
        output.exact("schedule", "build_scheduler()", "it is a required input of the converted job")
    builders.define("build_scheduler")


def _write_built_in(builders: WrittenModule) -> bool:
    from cfgx.translator.pytorch.built_in import choose_built_in

    scheduler = choose_built_in(builders.output, "colossalai", "build_scheduler()")
    if scheduler is not None:
        builders.choose(has_schedule=True, built_in=scheduler.name)
        arguments = [f"{name}={literal(value)}" for name, value in scheduler.arguments.items()]
        builders.fill(scheduler_arguments=arguments)
        builders.define("build_scheduler")
    return scheduler is not None


def _require(output: Output, function: str, key: PlanKey, reason: str = "") -> list[str]:
    """Leave a function for the user to write. Returns the comment that says why."""
    return comment(f"Required: {output.require(function, key, reason)}")
