"""What a train script hands to `deepspeed.initialize`."""

from __future__ import annotations

import ast
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.tracing import guards_beyond, leaves
from cfgx.syntax.python.values import (
    Call,
    Function,
    Item,
    Namespace,
    Operation,
    Parameter,
    alternatives,
    render,
    settle,
)
from cfgx.translator.deepspeed.job import ScriptCounts
from cfgx.translator.draft import Draft
from cfgx.translator.ds_config.loading import load_source, missing_config
from cfgx.translator.pytorch.generated import read_constants
from cfgx.translator.pytorch.recompute import put_recompute

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

_POSITIONS = ("args", "model", "optimizer", "model_parameters", "training_data", "lr_scheduler", "mpu")
ENGINE, OPTIMIZER, SCHEDULER = 0, 1, 3
_EXITS = (ast.Break, ast.Return)
_CONFIG_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "zero_optimization")


class DeepSpeedScript:
    """A train script, evaluated up to its call of `deepspeed.initialize` and through its loop."""

    def __init__(self, job: Job, source: Source, launch: Launch | None) -> None:
        self.job, self.source = job, source
        known = {
            f"{module}.get_world_size()": job.ranks(launch)
            for module in ("torch.distributed", "deepspeed.comm")
        }
        self.run = job.python(source, launch, ("setup", "train_step", "main"), known)
        if not self.run.find("deepspeed.initialize"):
            self.run.reach("initialize")
        calls = self.run.find("deepspeed.initialize")
        # Where several engines are built, the one that trains is the one with something to optimize.
        training = [call for call in calls if {"optimizer", "model_parameters"} & call.kwargs.keys()]
        self.call: Call | None = next(iter(training or calls), None)
        self.position = self.call.position if self.call else Position(source.path)
        self.is_setup_module = {"setup", "train_step"} <= self.run.names.keys()
        self.counts = ScriptCounts()

    def argument(self, name: str) -> Any:
        if self.call is None:
            return None
        return self.call.argument(_POSITIONS.index(name) if name in _POSITIONS else None, name)

    @property
    def is_pipeline(self) -> bool:
        """Whether the model is a PipelineModule on every path."""
        models = alternatives(self.argument("model"))
        return all(isinstance(model, Call) and model.method == "PipelineModule" for model in models)

    def is_returned(self, value: Any, index: int) -> bool:
        """Whether `value` may be that item of what `initialize` returns."""
        return any(isinstance(v, Item) and v.owner is self.call and v.key == index for v in leaves(value))

    def engine_calls(self, *methods: str) -> list[Call]:
        return [c for c in self.run.calls if c.method in methods and self.is_returned(c.owner, ENGINE)]

    def optimizer_calls(self, *methods: str) -> list[Call]:
        """Those on the optimizer that the script passes, and on the one that it gets back."""
        passed = [value for value in leaves(self.argument("optimizer")) if isinstance(value, Call)]
        return [
            call
            for call in self.run.calls
            if call.method in methods
            and (self.is_returned(call.owner, OPTIMIZER) or any(v in passed for v in leaves(call.owner)))
        ]

    def is_sure(self, call: Call) -> bool:
        """Whether the call runs whenever the engine is built."""
        return self.call is not None and not guards_beyond(call, [self.call])

    def scheduler(self) -> Any:
        """The scheduler that the script passes, where need be from the function that DeepSpeed will call."""
        value = self.argument("lr_scheduler")
        if isinstance(value, Function):
            built = self.run.call(value, Parameter("optimizer"))
            return (
                Unknown("the scheduler is left for the user to build", value.position)
                if built is None
                else built
            )
        return value

    def _passed_config(self) -> Any:
        assert self.call is not None
        passed = (self.call.kwargs.get(name) for name in ("config", "config_params"))
        value = next((value for value in passed if value is not None), None)
        if value is None and isinstance(arguments := self.argument("args"), Namespace):
            return self.call.fields[arguments].get("deepspeed_config")
        return value

    def changes_config(self, path: str) -> bool:
        """Whether the engine may get something other than the file that the launch line names."""
        if self.call is None:
            return False
        value = self._passed_config()
        if isinstance(value, str):
            path = value
        elif any(isinstance(leaf, dict | Call) for leaf in alternatives(value)):
            return True
        return self.run.rewriting(path, self.call) is not None

    def config(self) -> Table | Unknown | None:
        """The config that the script passes; None where it leaves that to the command line."""
        if self.call is None:
            tables = (value for value in self.run.names.values() if isinstance(value, Table))
            return next(
                (settle(table) for table in tables if any(key in table for key in _CONFIG_KEYS)), None
            )
        value = self._passed_config()
        if isinstance(value, str | PurePosixPath):
            file = self.run.open(str(value), self.call)
            if isinstance(file, Unknown):
                changed = self.run.rewriting(str(value), self.call)
                reason = f"the config {value} is not found" if changed is None else changed.reason
                return missing_config(reason, self.call.position)
            return load_source(self.job, file.source, file.holes)
        if isinstance(value, dict):
            table: Table | Unknown = settle(value)
            return table
        if value is None:
            return None
        return missing_config(
            f"the config is `{render(value)}`, which is known only when the code runs", self.call.position
        )

    def read_layout(self, draft: Draft) -> None:
        """The pipeline and tensor degrees that the script's own objects give."""
        if self.is_setup_module:
            read_constants(draft, self.run)
        mpu = self.argument("mpu")
        if mpu is not None:
            unknown = Unknown("the script's mpu decides the model-parallel size", self.position)
            draft.take("parallel.tensor", draft.state("mpu", unknown, unknown.position))
        for model in alternatives(self.argument("model")):
            if isinstance(model, Call) and model.method == "PipelineModule":
                self._read_pipeline(draft, model)

    def _read_pipeline(self, draft: Draft, module: Call) -> None:
        topology, counts = module.argument(2, "topology"), self.counts
        if isinstance(topology, Call) and topology.method.startswith("Pipe"):
            counts.stages = settle(topology.argument(0, "num_pp"))
            draft.take("parallel.pipeline", draft.state("num_pp", counts.stages, topology.position))
            if topology.method == "PipeModelDataParallelTopology":
                counts.model_ranks = settle(topology.argument(1, "num_mp"))
                draft.take("parallel.tensor", draft.state("num_mp", counts.model_ranks, topology.position))
        else:
            counts.stages = settle(module.argument(1, "num_stages") if topology is None else topology)
            draft.take("parallel.pipeline", draft.state("num_stages", counts.stages, module.position))
        if "activation_checkpoint_interval" in module.kwargs:
            interval = draft.state(
                "activation_checkpoint_interval",
                settle(module.kwargs["activation_checkpoint_interval"]),
                module.position,
            )
            mode = interval.value
            if not isinstance(mode, Unknown):
                mode = "full" if mode else "none"
            draft.put("recompute.mode", mode, interval)

    def read_length(self, draft: Draft) -> None:
        """N, where the whole run is one `while engine.global_steps < N` that nothing else ends."""
        for call in self.run.find("step", "train_batch"):
            loop = call.loops[0] if call.loops else None
            if loop is None or not loop.is_while or draft.has("run.steps"):
                continue
            match loop.iterable:
                case Operation(op="<", operands=(counter, limit)) if render(counter).endswith(
                    ".global_steps"
                ):
                    # An inner loop would run past the limit.
                    exact = len(call.loops) == 1 and not any(
                        isinstance(n, _EXITS) for n in ast.walk(loop.node)
                    )
                    if exact:
                        self.counts.steps = settle(limit)
                        draft.take("run.steps", draft.state("steps", self.counts.steps, loop.position))

    def read_model_calls(self, draft: Draft) -> None:
        """Recompute and the seed, which DeepSpeed leaves to the script."""
        for call in self.run.find("gradient_checkpointing_enable", "checkpointing.checkpoint")[:1]:
            put_recompute(draft, call, self.call)
        if not draft.has("recompute.mode") and "checkpointing.checkpoint(" in self.source.text:
            line = self.source.text.partition("checkpointing.checkpoint(")[0].count("\n") + 1
            draft.put(
                "recompute.mode", "full", draft.state("checkpoint()", True, Position(self.source.path, line))
            )
        for call in self.run.find("torch.manual_seed", "set_seed")[:1]:
            seed = settle(call.argument(0, "seed"))
            if isinstance(seed, int) and not draft.has("run.seed"):
                draft.take("run.seed", draft.state("seed", seed, call.position))
