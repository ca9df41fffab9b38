"""What a train script hands to the legacy engine, and how it drives it."""

from __future__ import annotations

import math
import operator
import re
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Table, Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax.python.values import (
    Attribute,
    Call,
    Function,
    Item,
    Operation,
    Parameter,
    alternatives,
    render,
    same,
    settle,
    walk,
)
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.gpc.loading import launch_calls
from cfgx.translator.pytorch.accumulation import loss_divisor
from cfgx.translator.pytorch.recompute import put_recompute
from cfgx.translator.pytorch.schedulers import report_early_tick, set_by_hand
from cfgx.translator.reading import Setting

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

_POSITIONS = ("model", "optimizer", "criterion", "train_dataloader", "test_dataloader", "lr_scheduler")
_OPERATORS = {"//": operator.floordiv, "/": operator.truediv, "*": operator.mul, "int": int}
_GROUPS: dict[str, PlanKey] = {
    "DATA": "parallel.data",
    "GLOBAL": "parallel.world",
    "PIPELINE": "parallel.pipeline",
    "TENSOR": "parallel.tensor",
}
_SCHEDULER = lazy_pattern(r"LR$|(?i:schedul(?:er|e_with))")


def is_setup_module(source: Source) -> bool:
    return all(re.search(rf"(?m)^def {name}\(", source.text) for name in ("setup", "train_step"))


class EngineScript:
    """A train script of the legacy engine, evaluated with gpc.config and the parallel sizes known."""

    def __init__(self, job: Job, source: Source, launch: Launch | None, draft: Draft, config: Table) -> None:
        self.source, self.draft = source, draft
        self.run = run = job.python(source, launch, ("setup", "train_step", "main"), _known(draft, config))
        if not self._initializations():
            run.reach("initialize")
        self.call: Call | None = next(iter(self._initializations()), None)
        self.is_setup_module = is_setup_module(source)
        self.after_update = self._run_hooks("register_step_post_hook")
        self.before_update = self._run_hooks("register_step_pre_hook")
        others = filter(None, map(job.files.read, run.paths))
        self.text = "\n".join(each.text for each in (source, *others))

    def _initializations(self) -> list[Call]:
        return [call for call in self.run.find("initialize") if call.name.startswith("colossalai.")]

    def _run_hooks(self, registration: str) -> list[Call]:
        start = len(self.run.calls)
        for call in self.run.find(registration):
            if call.args and isinstance(hook := call.args[0], Function):
                self.run.call(hook, *map(Parameter, ("optimizer", "args", "kwargs")))
        return self.run.calls[start:]

    def argument(self, name: str) -> Any:
        return self.call.argument(_POSITIONS.index(name), name) if self.call else None

    def _is_returned(self, value: Any, index: int) -> bool:
        return any(
            isinstance(side, Item) and side.owner is self.call and side.key == index
            for side in alternatives(value)
        )

    def loader_batch(self) -> Setting | None:
        """The batch size of the training loader, where the call that builds it is in sight."""
        loaders = [
            self.argument("train_dataloader"),
            *(fit.argument(0, "train_dataloader") for fit in self.fits()),
        ]
        for part in (part for loader in loaders if not self._is_returned(loader, 1) for part in walk(loader)):
            if not isinstance(part, Call) or part is self.call:
                continue
            size = part.kwargs.get("batch_size", part.kwargs.get("train_batch_size"))
            if size is None and part.method == "DataLoader":
                size = part.argument(1, "batch_size")
            elif size is None and part.method.startswith("build_") and part.args:
                # As in titans, whose loader builders take the batch size first.
                size = part.args[0] if isinstance(self._size(part.args[0]), int) else None
            if size is not None:
                return self.draft.state(f"{part.method}.batch_size", self._size(size), part.position)
        return None

    def _size(self, value: Any) -> Any:
        """`value`, with the sizes of process groups filled in."""
        if isinstance(value, Call) and value.method == "get_world_size":
            group = render(value.args[0]).rpartition(".")[2] if value.args else "GLOBAL"
            if group in _GROUPS:
                return self.draft.get(_GROUPS[group])
        if isinstance(value, Operation) and value.op in _OPERATORS:
            return compute(_OPERATORS[value.op], *map(self._size, value.operands))
        return settle(value)

    def shards_parameters(self) -> Setting | None:
        for call in self.run.find("ZeroInitContext")[:1]:
            name = "ZeroInitContext.shard_param"
            return self.draft.state(name, settle(call.kwargs.get("shard_param", False)), call.position)
        return None

    def mends_clipping(self) -> bool:
        """Whether it clips just before each update, and keeps the engine from doing so."""
        targets = (store.target for store in self.run.stores)
        return any(call.method == "clip_grad_norm_fp32" for call in self.before_update) and any(
            isinstance(target, Attribute) and target.name == "clip_grad_by_norm" for target in targets
        )

    def read_loop(self) -> None:
        """What the loop does by hand that the engine does already."""
        draft, calls = self.draft, self.run.calls
        count = draft.plan.batch.accumulation
        for call in self.run.find("backward"):
            divisor = loss_divisor(calls[: calls.index(call)], call.argument(0, "loss"))
            if (
                self._is_returned(call.owner, 0)
                and isinstance(divisor, int | float)
                and divisor == count != 1
            ):
                note = f"the loss is divided by {count}, and the engine divides it again"
                draft.depart(
                    "loss divisor",
                    divisor,
                    call.position,
                    "loss-not-averaged",
                    note,
                    "Pass the loss without dividing it.",
                )
        for call in calls:
            if call.loops and call.name.startswith("torch.nn.utils.clip_grad_"):
                note, hint = "the loop clips gradients itself", "Set clip_grad_norm in the config instead."
                limit = settle(call.argument(1, "max_norm"))
                draft.depart(call.method, limit, call.position, "clipped-by-hand", note, hint)

    def read_changes(self) -> None:
        if self.call is None or self.is_setup_module:
            return
        from cfgx.translator.pytorch.loop_changes import Load, OwnLoop, read_loop_changes

        run, models = self.run, alternatives(self.argument("model"))
        passes = [
            call for call in run.find("backward", "execute_schedule") if self._is_returned(call.owner, 0)
        ]
        passes = [call for call in passes if call.kwargs.get("forward_only") is not True]
        loads = [call for call in run.find("load_checkpoint") if call.name.startswith("colossalai.")]
        saved = [call.argument(0, "file") for call in run.find("save_checkpoint")]
        loop = OwnLoop(
            run,
            self.call,
            passes or self.fits(),
            self.updates(),
            lambda value: self._is_returned(value, 0) or any(same(value, each) for each in models),
            [
                Load(call, call.argument(0, "file"), call.argument(2, "optimizer") is not None)
                for call in loads
            ],
            [*saved, *(hook.argument(1, "checkpoint_dir") for hook in run.find("SaveCheckpointHook"))],
        )
        read_loop_changes(self.draft, loop)

    def fits(self) -> list[Call]:
        return [call for call in self.run.find("fit") if getattr(call.owner, "method", "") == "Trainer"]

    def updates(self) -> list[Call]:
        return [call for call in self.run.find("step") if self._is_returned(call.owner, 0)]

    def scheduler(self) -> Any:
        """None where the script builds none."""
        passed = self.argument("lr_scheduler")
        if passed is not None:
            return passed
        if self.is_setup_module:  # its optimizer may be left for the user to build
            built = [call for call in self.run.calls if _SCHEDULER.search(call.method)]
            return built[0] if built else Unknown("build_scheduler() builds none", Position(self.source.path))
        optimizers = alternatives(self.argument("optimizer"))
        for call in self.run.calls:
            first = call.argument(0, "optimizer") if _SCHEDULER.search(call.method) else None
            wrapped = isinstance(first, Attribute) and self._is_returned(first.owner, 0)
            if wrapped or any(
                side is each for side in alternatives(first) for each in optimizers if side is not None
            ):
                return call
        if not (self.fits() or self.updates()) or re.search(r"(?i)schedul|adjust_l", self._own_code()):
            return Unknown("cannot find the script's learning-rate schedule", Position(self.source.path))
        return set_by_hand(self.run)

    def _own_code(self) -> str:
        return re.sub(r"(?m)^\s*(?:#|import |from ).*|execute_schedule|\.schedule\b", "", self.source.text)

    def ticks(self, scheduler: Any, batches: Any) -> Any:
        """How often the scheduler moves for each optimizer step; 0 where it moves by epoch."""
        for hook in self.run.find("LRSchedulerHook"):
            by_epoch = settle(hook.argument(1, "by_epoch"))
            wrapped = self._is_returned(hook.argument(0, "lr_scheduler"), 3)
            if self.fits():
                if isinstance(by_epoch, Unknown):
                    return by_epoch
                return _ticks(batches, by_epoch=bool(by_epoch), wrapped=wrapped)
        updates = self.updates()
        for call in self.run.find("step"):
            wrapped = self._is_returned(call.owner, 3)
            if not wrapped and not any(side is scheduler for side in alternatives(call.owner)):
                continue
            if self.is_setup_module and (call in self.after_update or not call.loops):
                return 1
            if updates and all(guard in updates[0].guards for guard in call.guards):
                calls = self.run.calls
                if call.loops == updates[0].loops and calls.index(call) < calls.index(updates[0]):
                    report_early_tick(self.draft, call)
                return _ticks(batches, by_epoch=len(call.loops) < len(updates[0].loops), wrapped=wrapped)
        return Unknown("the script does not show how often it steps its scheduler", scheduler.position)

    def read_length(self, batches: Any) -> None:
        draft = self.draft
        for fit in self.fits()[:1]:
            draft.take(
                "run.epochs", draft.state("fit.epochs", settle(fit.argument(1, "epochs")), fit.position)
            )
            if (limit := settle(fit.argument(2, "max_steps"))) is not None:
                self._put_steps(draft.state("fit.max_steps", limit, fit.position), batches)
            return
        for update in self.updates()[:1]:
            counts = [loop.count for loop in update.loops]
            if counts and None not in counts:
                total = math.prod(filter(None, counts))
                self._put_steps(draft.state("training loop", total, update.loops[0].position), batches)
            elif len(counts) > 1 and counts[0]:
                draft.take("run.epochs", draft.state("epoch loop", counts[0], update.loops[0].position))

    def _put_steps(self, iterations: Setting, batches: Any) -> None:
        steps = compute(operator.floordiv, iterations.value, batches)
        self.draft.put("run.steps", steps, iterations, how="" if batches == 1 else "batches / accumulation")

    def read_model_calls(self) -> None:
        """Recompute and the seed."""
        draft = self.draft
        for call in self.run.find("gradient_checkpointing_enable")[:1]:
            put_recompute(draft, call, self.call)
        for call in launch_calls(self.run.calls)[:1]:
            if isinstance(seed := call.kwargs.get("seed"), int) and not draft.has("run.seed"):
                draft.take("run.seed", draft.state(f"{call.method}.seed", seed, call.position))


def _ticks(batches: Any, *, by_epoch: bool, wrapped: bool) -> Any:
    """The scheduler that `initialize` returns is wrapped, and moves once however often it is stepped."""
    if by_epoch:
        return 0
    return 1 if wrapped else batches


def _known(draft: Draft, config: Table) -> dict[str, Any]:
    known: dict[str, Any] = {}
    own = _copy(config)  # scripts pop from it
    for root in ("colossalai", "colossalai.legacy"):
        for context in (f"{root}.core.global_context", f"{root}.context.parallel_context.global_context"):
            known[f"{context}.config"] = own
            known[f"{context}.world_size"] = draft.get("parallel.world")
            known[f"{context}.data_parallel_size"] = draft.get("parallel.data")
            known[f"{context}.tensor_parallel_size"] = draft.get("parallel.tensor")
            known[f"{context}.pipeline_parallel_size"] = draft.get("parallel.pipeline")
        known[f"{root}.utils.is_using_pp()"] = compute(lambda size: size > 1, draft.get("parallel.pipeline"))
    return {name: value for name, value in known.items() if value is not None}


def _copy(table: Table, depth: int = 0) -> Table:
    copied = Table(table.position)
    for key, value in table.items():
        copied.put(
            key,
            _copy(value, depth + 1) if isinstance(value, Table) and depth < 3 else value,
            table.where(key),
        )
    return copied
