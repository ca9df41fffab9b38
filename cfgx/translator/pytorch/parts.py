"""The parts that every setup module has: run constants, the optimizer and the scheduler."""

from __future__ import annotations

from cfgx.translator.ledger import comment
from cfgx.translator.output import Output
from cfgx.translator.pytorch import curve_code
from cfgx.translator.pytorch.module import Module

# Both serve emission and recognition, so a change here changes what reads back.
RAMP_CODE = '''
def global_batch(step):
    """The samples in the optimizer step that follows `step` finished ones."""
    return next(size for first, size in reversed(BATCH_RAMP) if step >= first)
'''
RAMP_CLOCK_CODE = '''
def full_batches(step):
    """The samples that `step` optimizer steps consume, counted in batches of the final size."""
    ends = [first for first, _ in BATCH_RAMP[1:]] + [step]
    spans = zip(BATCH_RAMP, ends)
    return sum(size * max(0, min(step, end) - first) for (first, size), end in spans) / BATCH_RAMP[-1][1]
'''
LABEL_WEIGHTS_CODE = '''
def label_weights(batches, device):
    """Factors that turn the mean over micro-batches and ranks into the mean over all of a step's labels."""
    counts = torch.stack([(batch["labels"][:, 1:] != -100).sum() for batch in batches]).to(device)
    total = counts.sum()
    dist.all_reduce(total)
    return (counts * len(batches) * dist.get_world_size() / total).tolist()
'''
RANK_LABEL_WEIGHTS_CODE = '''
def label_weights(batches, device):
    """Factors that turn the mean over this rank's micro-batches into the mean over their labels."""
    counts = torch.stack([(batch["labels"][:, 1:] != -100).sum() for batch in batches]).to(device)
    return (counts * len(batches) / counts.sum()).tolist()
'''
LABEL_WEIGHTS = {"token": LABEL_WEIGHTS_CODE, "rank-token": RANK_LABEL_WEIGHTS_CODE}
OPTIMIZER_CONSTANTS = {
    curve_code.PEAK: "optimizer.lr",
    "BETA1": "optimizer.beta1",
    "BETA2": "optimizer.beta2",
    "EPS": "optimizer.eps",
    "MOMENTUM": "optimizer.momentum",
    "WEIGHT_DECAY": "optimizer.weight_decay",
}
RATE_FACTOR = "lambda step: learning_rate(step) / LEARNING_RATE"
RAMP_RATE_FACTOR = "lambda step: learning_rate(full_batches(step)) / LEARNING_RATE"

_GROUPS = """
def parameter_groups(model):
    \"\"\"{docstring}\"\"\"
    {split}
    return [{{"params": decayed}}, {{"params": spared, "weight_decay": 0.0}}]
"""
_SPLIT_BY_SHAPE = """decayed = [p for p in model.parameters() if {ndim} > 1]
    spared = [p for p in model.parameters() if {ndim} <= 1]"""
_SPLIT_BY_NAME = """named = list(model.named_parameters())
    decayed = [p for name, p in named if not any(part in name for part in NO_DECAY)]
    spared = [p for name, p in named if any(part in name for part in NO_DECAY)]"""


_LOSS = '''
def loss_fn(logits, labels):
    """Each position predicts the next token."""
    return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten())
'''


def write_run(module: Module, world: int | None = None) -> None:
    """WORLD_SIZE, the run length, and SEED where the source has one. `world` is that of a refitted layout."""
    output, run = module.output, module.output.plan.run
    module.constant("WORLD_SIZE", world or output.plan.parallel.world)
    for key in ("parallel.world", "parallel.data"):
        if key not in output.outcomes:
            output.exact(key, "WORLD_SIZE")
    if output.plan.parallel.ranks_per_node is not None and world in (None, output.plan.parallel.world):
        module.setting("RANKS_PER_NODE", "parallel.ranks_per_node", "for the launcher")
    if run.steps is not None:
        module.setting("TRAIN_STEPS", "run.steps", "how often to call train_step")
    elif run.epochs is not None:
        output.exact("run.steps", "EPOCHS")
    else:
        output.exact("run.steps", "your training loop", "the loop that calls train_step decides it")
    if run.epochs is not None:
        module.constant("EPOCHS", int(run.epochs) if run.epochs.is_integer() else run.epochs)
        output.exact("run.epochs", "EPOCHS")
    if run.seed is not None:
        module.setting("SEED", "run.seed")
        output.equivalent("run.seed", "SEED", "the same seed gives another random stream")


def write_loss(module: Module) -> None:
    """`loss_fn(logits, labels)`, for a pipeline that takes the model as a sequence of layers."""
    module.imports("torch")
    module.block(_LOSS)


def settle_recompute(output: Output, target: str) -> bool:
    """Record what becomes of recompute where it covers whole layers or nothing. Returns whether it is on."""
    mode = output.plan.recompute.mode
    if mode == "selective":
        note = "only whole layers can be recomputed here, which needs less memory and more time"
        output.manual("recompute.mode", target, note)
    elif mode is None:
        output.manual("recompute.mode", None, "the source does not show whether it recomputes, so it is off")
    else:
        output.exact("recompute.mode", target)
    return mode in ("selective", "full")


def write_ramp(module: Module) -> bool:
    """BATCH_RAMP and `global_batch(step)`, where the batch grows. The caller draws that many samples."""
    ramp = module.output.plan.batch.ramp
    if ramp:
        module.constant("BATCH_RAMP", list(ramp), "(first optimizer step, global batch)")
        module.output.exact("batch.ramp", "BATCH_RAMP")
        module.block(RAMP_CODE)
    return bool(ramp)


def write_label_weights(module: Module, count: str, device: str) -> list[str]:
    """Where the loss is a mean over tokens, the lines that make `weights`, a factor for each micro-batch."""
    code = LABEL_WEIGHTS.get(module.output.plan.batch.loss_mean or "")
    if code is None:
        return []
    module.imports("torch")
    module.block(code)
    module.output.exact("batch.loss_mean", "label_weights()", "it counts a causal LM's labels")
    return [
        f"drawn = [next(batches) for _ in range({count})]",
        f"batches, weights = iter(drawn), iter(label_weights(drawn, {device}))",
    ]


def settle_pipeline_mean(output: Output) -> None:
    if output.plan.batch.loss_mean in LABEL_WEIGHTS:
        note = (
            "a pipeline counts micro-batches alike, which differs where they hold unequal numbers of tokens"
        )
        output.changed("batch.loss_mean", None, note)


def write_optimizer_constants(module: Module) -> list[str]:
    """The optimizer's constants, and the keywords that hand them to a torch-style constructor."""
    output = module.output
    module.setting(curve_code.PEAK, "optimizer.lr")
    keywords = [f"lr={curve_code.PEAK}"]
    if "optimizer.beta1" in output.reading.origins:
        module.setting("BETA1", "optimizer.beta1")
        module.setting("BETA2", "optimizer.beta2")
        keywords.append("betas=(BETA1, BETA2)")
    for name, field in (("EPS", "eps"), ("MOMENTUM", "momentum")):
        if f"optimizer.{field}" in output.reading.origins:
            keywords.append(f"{field}={module.setting(name, f'optimizer.{field}')}")
    module.setting("WEIGHT_DECAY", "optimizer.weight_decay")
    return [*keywords, "weight_decay=WEIGHT_DECAY"]


def write_groups(module: Module, ndim: str = "p.ndim") -> str:
    """`parameter_groups(model)` where some parameters are spared from decay. Returns the code to pass."""
    output, optimizer = module.output, module.output.plan.optimizer
    keys = ("optimizer.no_decay", "optimizer.no_decay_names")
    if optimizer.weight_decay == 0 or optimizer.no_decay == "none":
        output.exact(keys, "model.parameters()")
        return "model.parameters()"
    output.exact(keys, "parameter_groups()")
    if optimizer.no_decay == "vectors":
        split = _SPLIT_BY_SHAPE.format(ndim=ndim)
        module.block(_GROUPS.format(docstring="Biases and norms are not decayed.", split=split))
    elif optimizer.no_decay == "names":
        module.constant("NO_DECAY", list(optimizer.no_decay_names or ()), "parts of parameter names")
        module.block(_GROUPS.format(docstring="NO_DECAY says what is not decayed.", split=_SPLIT_BY_NAME))
    else:
        write_missing(module, "parameter_groups", "model", "optimizer.no_decay", "the parameter groups")
    return "parameter_groups(model)"


def write_optimizer(module: Module, adam: tuple[str, str, str] | None = None, ndim: str = "p.ndim") -> None:
    """The optimizer's constants and `build_optimizer(model)`.

    `adam` is (module, class, its keyword for decoupled decay), where the target demands an Adam of its own.
    """
    output = module.output
    chosen = _optimizer_class(module, adam)
    if chosen is None:
        for name, key in OPTIMIZER_CONSTANTS.items():
            if output.plan.get(key) is not None or (
                name == curve_code.PEAK and curve_code.is_writable(module)
            ):
                module.setting(name, key)
        if output.plan.optimizer.no_decay is not None:
            write_groups(module, ndim)
        _write_missing_optimizer(module)
        return
    name, extra = chosen
    keywords = write_optimizer_constants(module)
    parameters = write_groups(module, ndim)
    output.exact(("optimizer.name", "optimizer.decay_mode"), name)
    lines = "".join(f"        {argument},\n" for argument in (parameters, *keywords, *extra))
    module.block(f"def build_optimizer(model):\n    return {name}(\n{lines}    )")


def _optimizer_class(module: Module, adam: tuple[str, str, str] | None) -> tuple[str, list[str]] | None:
    optimizer = module.output.plan.optimizer
    decoupled = optimizer.decay_mode != "coupled"
    if optimizer.name == "adam" and optimizer.decay_mode is None and optimizer.weight_decay != 0:
        return None
    if optimizer.name == "adam" and adam is not None:
        module.imports(*adam[:2])
        return adam[1], [f"{adam[2]}={decoupled}"]
    classes = {"adam": "AdamW" if decoupled else "Adam", "sgd": "SGD", "adagrad": "Adagrad"}
    if optimizer.name not in classes:
        return None
    module.imports("torch")
    return f"torch.optim.{classes[optimizer.name]}", []


def _write_missing_optimizer(module: Module) -> None:
    output, optimizer = module.output, module.output.plan.optimizer
    keys = tuple(
        key for key in output.reading.origins if key.startswith("optimizer.") and key != "optimizer.clip_norm"
    )
    if optimizer.name in (None, "adam"):
        unknown = "optimizer.name" if optimizer.name is None else "optimizer.decay_mode"
        write_missing(module, "build_optimizer", "model", unknown, "the source's optimizer")
        output.exact(keys, "build_optimizer()", "a required input of the output")
        return
    reason = f"{output.target} has no {optimizer.name} optimizer that is known to compute the same"
    write_missing(module, "build_optimizer", "model", "optimizer.name", "the source's optimizer", reason)
    output.changed(keys, "build_optimizer()", f"{reason}; build_optimizer is left for you to write")


def write_scheduler(module: Module) -> None:
    """The schedule's constants and `build_scheduler(optimizer)`. Call it after the optimizer is written."""
    if not curve_code.is_writable(module):
        unknown = module.output.reading.unknown_keys("schedule.")[0]
        write_missing(
            module,
            "build_scheduler",
            "optimizer",
            unknown,
            "a scheduler to step once for each optimizer step",
        )
        module.output.exact("schedule", "build_scheduler()", "a required input of the output")
        return
    curve_code.write_curve(module)
    ramp = module.output.plan.batch.ramp
    if ramp:
        module.block(RAMP_CLOCK_CODE)
    module.imports("torch.optim.lr_scheduler", "LambdaLR")
    factor = RAMP_RATE_FACTOR if ramp else RATE_FACTOR
    module.block(f"def build_scheduler(optimizer):\n    return LambdaLR(optimizer, {factor})")


def write_missing(
    module: Module, function: str, argument: str, key: str, what: str, reason: str = ""
) -> None:
    """A function that the user must write, since the source does not show what it does."""
    reason = module.output.require(f"{function}()", key, reason)
    why = "".join(f"    {line}\n" for line in comment(f"Required: {reason}"))
    module.block(f'def {function}({argument}):\n{why}    raise NotImplementedError("return {what}")')
