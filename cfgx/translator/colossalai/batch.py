"""The batch, from the loader, the loop and the pipeline's arguments."""

import math
from typing import Any, NamedTuple

from cfgx.base.values import Unknown
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.tracing import agreed, calls_in, guards_beyond, leaves, terms
from cfgx.syntax.python.values import Call, Item, LoopItem, Operation, render, same, settle, walk
from cfgx.translator.arithmetic import compute, nearest_batches
from cfgx.translator.colossalai import loop
from cfgx.translator.colossalai.loop import Update
from cfgx.translator.colossalai.sites import Site
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.accumulation import loss_divisor
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.reading import Setting

_LOADERS = ("prepare_dataloader", "DataLoader", "StatefulDataLoader", "get_dataloader")
_SYNTHETIC = {"torch.randn": 0, "torch.rand": 0, "torch.randint": -1}
_CUTS = ("split", "chunk", "unbind", "narrow", "index_select", "tensor_split")


class LoopBatch(NamedTuple):
    """A script's own numbers, before a pipeline splits its batch. Each may be an Unknown."""

    loader_batch: Any
    passes: Any
    """Backward passes for each optimizer step."""
    loss_divisor: Any


def read_batch(
    draft: Draft,
    run: PythonRun,
    site: Site,
    update: Update | Unknown,
    plugin: CallArguments | None,
    *,
    is_module: bool,
) -> LoopBatch:
    """Put the micro batch and the accumulation, and return the script's own numbers."""
    count = _count(update)
    pipeline = draft.get("parallel.pipeline") if draft.has("parallel.pipeline") else 1
    if is_module:
        size, count = _module_batch(draft, run, update, pipelined=pipeline != 1)
    else:
        size = _loader_batch(draft, run, site, update)
    position = update.position if isinstance(update, Unknown) else update.step.position
    passes = draft.state("backward passes for each step", count, position)
    if pipeline == 1:
        draft.take("batch.micro", size)
        draft.take("batch.accumulation", passes)
    elif isinstance(pipeline, Unknown) or plugin is None:
        unknown = (
            pipeline
            if isinstance(pipeline, Unknown)
            else Unknown("the plugin that splits the batch is not known")
        )
        splits = [s for name, s in plugin.stated.items() if "microbatch" in name] if plugin else []
        draft.put("batch.micro", unknown, size, *splits)
        draft.put("batch.accumulation", unknown, passes)
    else:
        _split(draft, plugin, size, passes)
    if not isinstance(update, Unknown):
        _read_zeroing(draft, run, site, update)
    divisor = count if isinstance(update, Unknown) else _read_divisor(draft, run, update, count)
    return LoopBatch(size.value, count, divisor)


def _count(update: Update | Unknown) -> Any:
    return update if isinstance(update, Unknown) else update.count


def _module_batch(
    draft: Draft, run: PythonRun, update: Update | Unknown, *, pipelined: bool
) -> tuple[Setting, Any]:
    """A setup module has no loader: MICRO_BATCH says what its caller must supply."""
    size = draft.state("MICRO_BATCH", settle(run.names["MICRO_BATCH"]), run.names.where("MICRO_BATCH"))
    if isinstance(update, Unknown):
        return size, update
    if not pipelined:
        nest = update.passes[0].loops
        bound = loop.iterated(nest[-1].iterable) if nest else None
        ramped = isinstance(bound, Operation) and bound.op == "range" and len(bound.operands) == 1
        return size, _final(run, bound.operands[0]) if ramped and bound else update.count
    drawn = [call for call in run.find("itertools.islice") if len(call.args) == 2]
    joined = (
        _final(run, drawn[0].args[1])
        if drawn
        else Unknown("the script draws its batches in a way that cfgx does not read", update.step.position)
    )
    draft.link("batch.micro", size)
    whole = compute(lambda micro, count: micro * count, size.value, joined)
    return draft.state("pipeline batch", whole, update.passes[0].position), update.count


def _final(run: PythonRun, count: Any) -> Any:
    """`ACCUMULATION * global_batch(step) // final size`, once the ramp is over."""
    ramp = run.names.get("BATCH_RAMP")
    if isinstance(count, Operation) and count.op == "//" and isinstance(ramp, list | tuple):
        product, final = count.operands
        last = compute(lambda pairs: pairs[-1][1], ramp) if ramp else None
        if isinstance(product, Operation) and product.op == "*" and same(final, last):
            return settle(product.operands[0])
    return settle(count)


def _loader_batch(draft: Draft, run: PythonRun, site: Site, update: Update | Unknown) -> Setting:
    fed = [] if isinstance(update, Unknown) else calls_in([_inputs(call) for call in update.passes])
    given = [leaf for leaf in leaves(site.loader) if isinstance(leaf, Call)]
    for calls in (given, [call for call in fed if call.method != "boost"], run.calls):
        loaders = [call for call in calls if call.method in _LOADERS]
        if not loaders and calls is not run.calls:
            loaders = [
                call for call in calls if "batch_size" in call.kwargs and "load" in call.method.lower()
            ]
        if loaders:
            training = [call for call in loaders if "train" in render(call.args[:1]).lower()] or loaders
            sizes = [_size_of(call) for call in training]
            first = training[0]
            size = agreed(sizes, Unknown("the script builds loaders of several batch sizes", first.position))
            return draft.state(
                f"{first.method}.batch_size", size, first.kwargs.where("batch_size") or first.position
            )
    made = [call for call in fed if call.name in _SYNTHETIC]
    if made and isinstance(update, Update) and _takes_rows([_inputs(call) for call in update.passes]):
        why = "the script slices its batches from a synthetic tensor"
        return draft.default("batch size", Unknown(why, made[0].position))
    if made:
        unclear = Unknown("the script creates synthetic tensors of several sizes", made[0].position)
        return draft.state("batch size", agreed([_rows(call) for call in made], unclear), made[0].position)
    return draft.default("batch size", Unknown("cannot find the code that builds the data loader"))


def _takes_rows(inputs: Any) -> bool:
    """Whether a made-up tensor is indexed, cut or gone through, so that its rows are not the batch's."""
    for part in walk(inputs):
        if isinstance(part, Item):
            first = part.key[0] if isinstance(part.key, tuple) and part.key else part.key
            wholes = [] if first in (slice(None), ...) else [part.owner]
        elif isinstance(part, Call):
            wholes = [part.owner, *part.args[:1]] if part.method in _CUTS else []
        else:
            wholes = list(part.parts()) if isinstance(part, LoopItem) else []
        if any(map(_is_made_up, wholes)):
            return True
    return False


def _is_made_up(value: Any) -> bool:
    """Also after arithmetic, an index, or a method such as `cuda()`."""
    return any(
        (isinstance(term, Call) and term.name in _SYNTHETIC)
        or (isinstance(term, Call | Item) and _is_made_up(term.owner))
        for term in terms(value)
    )


def _inputs(call: Call) -> Any:
    return [
        call.argument(0, "loss" if call.method == "backward" else "data_iter", call.owner),
        *(nest.iterable for nest in call.loops),
    ]


def _size_of(loader: Call) -> Any:
    sampler = loader.kwargs.get("batch_sampler")
    if sampler is not None:
        stated = sampler.kwargs.get("batch_size") if isinstance(sampler, Call) else None
        return (
            Unknown("a batch sampler decides the batch size", loader.position)
            if stated is None
            else settle(stated)
        )
    size = settle(loader.argument(1, "batch_size", 1))
    return Unknown("the dataset builds the batches itself", loader.position) if size is None else size


def _rows(call: Call) -> Any:
    shape = call.kwargs.get("size", call.args[_SYNTHETIC[call.name]] if call.args else None)
    rows = settle(shape[0] if isinstance(shape, list | tuple) and shape else shape)
    return (
        rows
        if isinstance(rows, int | Unknown)
        else Unknown("cannot determine the size of the batch", call.position)
    )


def _split(draft: Draft, plugin: CallArguments, size: Setting, passes: Setting) -> None:
    micro, count = plugin["microbatch_size"], plugin["num_microbatches"]
    if micro.value is None and count.value is None:
        message = "a pipeline needs num_microbatches or microbatch_size"
        draft.consistent = False
        for key in ("batch.micro", "batch.accumulation"):
            draft.put(key, Unknown(message, plugin.position), size, passes)
        return
    rows = (
        compute(lambda total, n: total // n, size.value, count.value) if micro.value is None else micro.value
    )
    parts = (
        compute(lambda total, n: total // n, size.value, micro.value) if count.value is None else count.value
    )
    if compute(lambda total, a, b: total != a * b, size.value, rows, parts) is True:
        stated = " and ".join(
            f"{s.name.partition('.')[2]}={s.value}" for s in (micro, count) if s.value is not None
        )
        message = f"the pipeline cannot split {size.name} {size.value} by {stated}"
        hint = f"Use a batch size of {nearest_batches(size.value, micro.value, count.value)}."
        about = (size.name, micro.name, count.name)
        draft.report("error", "batch-not-divisible", message, size.position, hint, about=about)
        draft.consistent = False
        rows, parts = (
            Unknown(message, size.position) if s.value is None else s.value for s in (micro, count)
        )
    how = "" if micro.value is not None else f"batch {size.value} / {count.value} micro-batches"
    draft.put("batch.micro", rows, *((micro, size) if micro.value is not None else (count, size)), how=how)
    total = compute(lambda a, b: a * b, parts, passes.value)
    draft.put(
        "batch.accumulation",
        total,
        size,
        count,
        micro,
        passes,
        how="the micro-batches of the pipeline's batch",
    )


def _read_zeroing(draft: Draft, run: PythonRun, site: Site, update: Update) -> None:
    if not isinstance(update.count, int) or update.count == 1:
        return
    backward = update.passes[0]
    for call in run.find("zero_grad"):
        if (
            site.is_optimizer(call.owner)
            and call.loops == backward.loops
            and not guards_beyond(call, update.passes)
        ):
            note = f"gradients are zeroed for every micro-batch, so only one of {update.count} counts"
            hint = "Zero them after optimizer.step() only."
            draft.depart("zero_grad()", True, call.position, "gradients-dropped", note, hint)


def _read_divisor(draft: Draft, run: PythonRun, update: Update, count: Any) -> Any:
    call = update.passes[0]
    loss = loop.loss_of(run, call)
    divisor = loss_divisor(run.calls[: run.calls.index(call)], loss)
    if not isinstance(count, int) or not isinstance(divisor, int | float):
        bounds = [loop.iterated(nest.iterable) for nest in call.loops]
        by_count = any(same(divisor, part) for bound in bounds for part in terms(bound))
        if isinstance(count, int) and count > 1 and not by_count:
            setting = draft.state("loss divisor", settle(divisor), call.position)
            draft.mark(
                setting, "training", "the micro-batches' losses are weighted by a number that is not known"
            )
        return count
    # Without accumulation, the mean of several terms is just what the loss is.
    if math.isclose(divisor, count) or (
        count == 1 and any(isinstance(t, Operation) and t.op == "+" for t in terms(loss))
    ):
        return count
    note = f"the loss of {count} backward passes is divided by {divisor:g}, so gradients are not their mean"
    draft.mark(draft.state("loss divisor", divisor, call.position), "training", note)
    draft.report("warning", "loss-not-averaged", note, call.position, f"Divide the loss by {count}.")
    return divisor
