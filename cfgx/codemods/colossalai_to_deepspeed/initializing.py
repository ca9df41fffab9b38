"""`booster.boost` becomes `deepspeed.initialize`, with an optimizer that DeepSpeed takes."""

from __future__ import annotations

import ast

from cfgx.codemods.colossalai_to_deepspeed.carrying import carried
from cfgx.codemods.colossalai_to_deepspeed.job import (
    BOOST_ARGUMENTS,
    Boost,
    BoostedProgram,
    colossalai_name,
    receiver,
)
from cfgx.codemods.colossalai_to_deepspeed.loop import rewrite_loop
from cfgx.codemods.colossalai_to_deepspeed.training import Training
from cfgx.codemods.engine.changes import code
from cfgx.codemods.engine.nodes import arguments, dotted, has_spread, last_name, parent
from cfgx.codemods.shared.optimizers import (
    DEEPSPEED_ADAM,
    DEEPSPEED_CPU_ADAM,
    TORCH_ADAM,
    TORCH_SGD,
    family,
    rewrite_optimizer,
)
from cfgx.frameworks.deepspeed import HAS_UNMANAGED_ACCUMULATION
from cfgx.frameworks.optimizers import is_elementwise, optimizer_class

_LOADERS = {"prepare_dataloader", "DataLoader"}


def rewrite_boosts(job: BoostedProgram) -> None:
    if not job.boosts:
        hint = "Call boost where this Booster can be followed to, or migrate the job by hand."
        job.change.block(
            job.constructions[0], "loop-not-found", "no call of this Booster's boost was found", hint
        )
    for boost in job.boosts:
        _rewrite_boost(job, boost)


def _rewrite_boost(job: BoostedProgram, boost: Boost) -> None:
    call, change = boost.call, job.change
    job.settled.add(call.func)
    training = rewrite_loop(job, boost) if boost.trains else None
    extras = _rewrite_optimizers(job, boost) if training else {}
    targets = _targets(call)
    if targets is None or has_spread(call) or "model" not in boost.given or not dotted(receiver(call)):
        hint = "Write `model, optimizer, ... = booster.boost(model, optimizer, ...)`, and run again."
        change.block(
            call, "boost-call", "the arguments or the results of this call cannot be told apart", hint
        )
        return
    if "model" not in targets or (training and "optimizer" not in targets):
        message = "the loop does not use the model and optimizer that boost returns"
        change.block(call, "boost-call", message, "Assign both, and run again.")
        return
    config, lines = dotted(receiver(call)), []
    passed = {name: code(value) for name, value in boost.given.items()}
    for name in BOOST_ARGUMENTS[1 + boost.trains :]:
        value = passed.get(name, "None")
        if name == "criterion" and name in passed and name in targets and job.may_autocast(boost):
            lines.append(f"{targets[name]} = {job.support(call, 'under_autocast')}({value}, {config})")
        elif name in targets and (name not in passed or targets[name] != dotted(boost.given[name])):
            lines.append(f"{targets[name]} = {value}")
            passed[name] = targets[name]
    settings = {"train_micro_batch_size_per_gpu": _batch_size(job, boost)} | extras
    keywords = {"model": f"{job.support(call, 'prepare_model')}({passed['model']}, {config})"}
    if training:
        keywords["optimizer"] = passed["optimizer"]
        keywords |= {"lr_scheduler": passed["lr_scheduler"]} if training.engine_schedules else {}
        settings |= training.config
    else:
        config = f"{job.support(call, 'without_optimizer')}({config})"
    entries = [f"**{config}", *(f'"{key}": {value}' for key, value in settings.items())]
    keywords["config"] = "{\n" + "".join(f"        {entry},\n" for entry in entries) + "    }"
    results = [targets["model"], targets["optimizer"] if training else "_", "_", "_"]
    listed = "".join(f"    {name}={value},\n" for name, value in keywords.items())
    lines.append(f"{', '.join(results)} = {change.package(call, 'deepspeed')}.initialize(\n{listed})")
    change.replace_statement(call, "\n".join([*lines, *_afterwards(training, targets)]))


def _afterwards(training: Training | None, targets: dict[str, str]) -> list[str]:
    lines = []
    if training and "managed_gradient_accumulation" in training.config:
        check = f"assert not {targets['model']}.managed_gradient_accumulation()"
        lines.append(f"{check}  # before {HAS_UNMANAGED_ACCUMULATION.since}, DeepSpeed would ignore that key")
    if training and training.needs_link:
        lines.append(f"{targets['optimizer']}.engine = {targets['model']}")
    return lines


def _targets(call: ast.Call) -> dict[str, str] | None:
    """The name that each result is given, but for `_`."""
    statement = parent(call)
    if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
        return None
    parts = list(getattr(statement.targets[0], "elts", ()))
    stars = [index for index, part in enumerate(parts) if isinstance(part, ast.Starred)]
    if stars and dotted(parts[stars[0]].value) == "_":
        parts[stars[0] : stars[0] + 1] = [ast.Name("_")] * (len(BOOST_ARGUMENTS) + 1 - len(parts))
    if len(parts) != len(BOOST_ARGUMENTS) or any(isinstance(part, ast.Starred) for part in parts):
        return None
    named = zip(BOOST_ARGUMENTS, map(ast.unparse, parts), strict=True)
    return {name: target for name, target in named if target != "_"}


def _batch_size(job: BoostedProgram, boost: Boost) -> str:
    """DeepSpeed demands one, and uses it only to count samples."""
    loader = boost.given.get("dataloader")
    made = [node for node, _ in job.flow.origins(loader)] if loader else []
    made = made or [
        call for each in job.modules for name in sorted(_LOADERS) for call in each.calls.get(name, ())
    ]
    for call in made:
        if isinstance(call, ast.Call) and last_name(call.func) in _LOADERS:
            size = arguments(call, ("dataset", "batch_size")).get("batch_size")
            if found := size and carried(job.flow, size, boost.call):
                return f"{found}" if found != "None" else "1"
    return "1"


def _rewrite_optimizers(job: BoostedProgram, boost: Boost) -> dict[str, str]:
    """Gives the keys that let DeepSpeed take them."""
    traits, extras = job.traits_of(boost), {}
    offloads = {each.offloads for each in traits}
    is_sharded = any(each.profile != "ddp" for each in traits)
    adam = TORCH_ADAM
    if offloads == {True}:
        adam = DEEPSPEED_CPU_ADAM
    elif offloads <= {False}:
        adam = DEEPSPEED_ADAM

    def choose(name: str) -> str | None:
        if family(name) == "adam" and (colossalai_name(name) or adam == DEEPSPEED_CPU_ADAM):
            return adam
        return TORCH_SGD if colossalai_name(name) else None

    for node, keys in job.flow.origins(boost.given["optimizer"]):
        names = job.flow.names(node.func) if isinstance(node, ast.Call) and not keys else [""]
        if isinstance(node, ast.Constant) or any(node is each.call for each in job.boosts):
            continue
        if is_sharded and not all(is_elementwise(optimizer_class(name).algorithm) for name in names):
            message = (
                "ZeRO hands the optimizer one flat tensor, and this class is not known to be indifferent"
            )
            job.change.block(node, "optimizer", message, "Use Adam, SGD or another elementwise optimizer.")
        elif isinstance(node, ast.Call) and all(names):
            job.settled.update(site for site, _ in job.flow.origins(node.func))
            if not any(colossalai_name(name) and family(name) in ("", "lamb") for name in names):
                rewrite_optimizer(job.change, node, choose)
            else:
                message = "DeepSpeed has no optimizer that computes what this one does"
                job.change.block(node, "optimizer", message, "Use Adam or SGD, or migrate the job by hand.")
        is_adam = all(family(name) == "adam" for name in names)
        if is_sharded and not (is_adam and all(choose(name) or name.startswith("torch.") for name in names)):
            extras["zero_allow_untested_optimizer"] = "True"
        if offloads - {False} and not (is_adam and (adam != TORCH_ADAM or _swap_later(job, boost, node))):
            extras["zero_force_ds_cpu_optimizer"] = "False"
    return extras


def _swap_later(job: BoostedProgram, boost: Boost, call: ast.AST) -> bool:
    """Where offload is decided at run time, so is the class. False if the config is not yet at hand."""
    statement = parent(call)
    name = dotted(statement.targets[0]) if isinstance(statement, ast.Assign) else ""
    plugins = (arguments(booster).get("plugin") for booster in boost.boosters[:1])
    found = (carried(job.flow, each, call) for each in (receiver(boost.call), *plugins) if each)
    config = next(filter(None, found), None)
    if name and config:
        job.change.insert_after(call, f"{name} = {job.support(call, 'adam_for')}({name}, {config})")
    return bool(name and config)
