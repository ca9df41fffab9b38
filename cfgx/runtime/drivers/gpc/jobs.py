"""A legacy engine's job, from a generated module or from a statically read gpc.config."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from colossalai import legacy
from colossalai.accelerator import get_accelerator
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.zero import ZeroInitContext
from colossalai.legacy.zero.sharded_model import sharded_model_v2

from .. import clients, generated, trainee, verdict
from ..colossalai_shared import optimizers
from ..colossalai_shared.probe import real_limit
from ..protocol import CannotRun, Miniature
from . import clipping, config, models

if TYPE_CHECKING:
    from cfgx.translator.gpc.driver_input import GpcInput

_PREPARE_A_STOCK_MODEL = ("shard_layers", "split_layers", "layers_in_a_row")


class RunnableEngineJob:
    """What a generated module and a statically read config share.

    `stated` is the job's own config, and `config` the one that runs here.
    """

    def __init__(self, stated: config.ConfigDict, mini: Miniature | None) -> None:
        self.stated, self.mini = stated, mini
        self.config = config.fit_to_device(config.shrink(stated, mini) if mini else stated)
        if not mini and (reason := config.unrunnable_amp(stated)):
            verdict.gap(f"The fp16 settings were not validated: {reason}.")
            self.config = {key: value for key, value in self.config.items() if key != "fp16"}
        self.clip = real_limit(stated.get("clip_grad_norm") or 0.0)
        self.world = config.smallest_world(stated)
        self.steps: int | None = None
        self.recompute: str | None = None
        self.unknown: list[str] = []
        self.build_model: Callable[[Any], Any] | None = None

    @property
    def forced_to_fp32(self) -> bool:
        half = "zero" in self.stated or config.amp_mode(self.stated) is not None
        return half and self.mini is not None and self.mini.dtype == "fp32"

    def clip_as_in_16_bits(self, limit: float) -> None:
        verdict.note(
            "The fp32 run clipped as the 16-bit job does, not by the legacy engine's faulty fp32 path."
        )
        clipping.clip_once_a_step(limit)

    def keep_directions_apart(self) -> None:
        """With two stages the next rank is also the previous one, and the interleaved schedule takes its
        activations for gradients. A job that has two stages only in miniature must not suffer from that."""
        if not (self.mini and self.mini.pipeline == 2 < config.degree(self.stated, "pipeline")):
            return
        start = dist.batch_isend_irecv

        def start_in_order(operations: list[Any]) -> Any:
            sends = [each for each in operations if each.op is dist.isend]
            return start([*sends, *(each for each in reversed(operations) if each.op is dist.irecv)])

        dist.batch_isend_irecv = start_in_order

    def split(self, model: models.NamedModel) -> None:
        if self.mini and self.mini.tensor > 1:
            model.split_1d()
            if trainee.current().is_own:
                verdict.left_out(
                    "the job's own tensor-parallel layers; the model of its config.json ran, "
                    "with its linear layers split by columns"
                )

    def setup(self, model: models.NamedModel) -> Any:
        raise NotImplementedError

    def train_step(self, state: Any, batches: Iterator[dict[str, Any]]) -> float | None:
        raise NotImplementedError

    def batch_size(self) -> int:
        """The samples in each batch that `train_step` draws, in a miniature."""
        return self.config["BATCH_SIZE"]


class EngineModuleJob(RunnableEngineJob):
    """A generated train_setup.py, which owns the whole step."""

    def __init__(self, path: str, native: GpcInput, mini: Miniature | None) -> None:
        self.module = module = generated.load(path)
        super().__init__(config.from_file(module.CONFIG), mini)
        constants = self.stated | vars(module)
        self.world = constants.get("WORLD_SIZE") or native.get("world_size") or self.world
        self.steps = constants.get("TRAIN_ITERS") or constants.get("TRAIN_STEPS")
        self.recompute = "full" if constants.get("RECOMPUTE") else "none"
        if mini and mini.pipeline == 1 < config.degree(self.stated, "pipeline"):
            raise CannotRun("train_setup.py is written for a pipeline that this miniature cannot hold")
        if mini:
            generated.override(module, WORLD_SIZE=mini.world)
            self.config |= {"WORLD_SIZE": mini.world} if "WORLD_SIZE" in self.config else {}
        if mini and "BATCH_RAMP" in self.stated:
            self.config["global_batch"] = lambda step: mini.global_batch
        # Given the path, ColossalAI would prefer cached bytecode to the text that was checked.
        module.CONFIG = self.config
        self.unknown = optimizers.stand_in_for_builders(module, mini, torch.optim.AdamW)
        self.build_model = getattr(module, "build_model", None)
        if not trainee.current().is_own:  # its additions are for another class
            generated.override(module, complete_model=lambda model: None)

    def setup(self, model: models.NamedModel) -> Any:
        def build() -> Any:
            self.split(model)
            piped = config.degree(self.config, "pipeline") > 1
            made = trainee.current().sequential(model.module) if piped else model.module
            if "zero" in self.config:
                models.hand_to_zero(made)
            return made

        if self.forced_to_fp32:  # under `zero` the engine does not clip, so the module has to
            self.clip_as_in_16_bits(0.0 if "zero" in self.stated else self.clip)
        if any(hasattr(self.module, name) for name in _PREPARE_A_STOCK_MODEL):
            state = self.module.setup(model.module)
            model.index()
            return state
        later = "zero" in self.stated or config.degree(self.stated, "tensor") > 1
        return self.module.setup(build if later else build())

    def train_step(self, state: Any, batches: Iterator[dict[str, Any]]) -> float | None:
        return self.module.train_step(state, batches)

    def batch_size(self) -> int:
        pipelined = self.mini is not None and self.mini.pipeline > 1
        return super().batch_size() // (self.config["NUM_MICRO_BATCHES"] if pipelined else 1)


class EngineScriptJob(RunnableEngineJob):
    """The real `launch` and `initialize` with a job's own config, in the loop that its scripts all have."""

    def __init__(self, native: GpcInput, mini: Miniature | None) -> None:
        super().__init__(config.decode(native.get("config") or {}), mini)
        self.native = native
        self.world = native.get("world_size") or self.world
        self.steps = native["steps"] if isinstance(native.get("steps"), int) else None
        self.unknown = optimizers.script_unknowns(native)
        if isinstance(native.get("recompute"), bool):
            self.recompute = "full" if native["recompute"] else "none"
        self.earlier = clipping.is_earlier(native.get("release"))
        if "zero" in self.stated and not self.earlier and not native.get("clips_itself"):
            self.clip = 0.0  # the engine finds no gradients to clip

    def setup(self, model: models.NamedModel) -> Any:
        if self.earlier:
            self._name_the_release()
            clipping.clip_once_a_step(self.clip)
            # The interleaved schedule still imports this from where it was in those releases.
            sys.modules["colossalai.zero.sharded_model.sharded_model_v2"] = sharded_model_v2
        elif self.native.get("clips_itself"):
            clipping.clip_once_a_step(self.clip)
        elif self.forced_to_fp32:
            self.clip_as_in_16_bits(self.clip)
        _launch(self.config)
        self.split(model)
        stage = self._stage(model)
        named = [(model.names[id(parameter)], parameter) for parameter in stage.parameters()]
        optimizer = optimizers.script_optimizer(self.native, named, self.mini, torch.optim.AdamW)
        with self._zero_context():
            if "zero" in self.config:
                models.hand_to_zero(stage)
        scheduler = clients.build_scheduler(self.native, optimizer, self.mini)
        engine, _, _, scheduler = legacy.initialize(
            stage,
            optimizer,
            trainee.current().loss_fn,
            train_dataloader=[],
            lr_scheduler=scheduler,
            verbose=False,
        )
        engine.train()
        if engine.uses_pipeline:  # left alone, the first rank would feed the tokens to each of its chunks
            engine.schedule.data_process_func = lambda fed, batch: (
                batch[0] if fed is None else fed,
                batch[1],
            )
        place = {"data_rank": gpc.get_local_rank(ParallelMode.DATA), "data_size": gpc.data_parallel_size}
        return SimpleNamespace(engine=engine, scheduler=scheduler, **place)

    def _name_the_release(self) -> None:
        read_as = f"it was read as written for ColossalAI {self.native['release']}"
        if not self.native.get("clips_itself") and clipping.depends_on_release(self.stated, self.clip):
            verdict.gap(
                f"{read_as}, whose clipping cfgx put back: the installed engine would train it differently "
                "(--from colossalai-gpc@RELEASE names another release)"
            )
        else:
            verdict.note(f"{read_as}; the installed release clips this job alike")

    def _stage(self, model: models.NamedModel) -> Any:
        recompute = self.native.get("recompute") is True
        if gpc.pipeline_parallel_size == 1:
            if recompute:
                model.module.gradient_checkpointing_enable()
            return model.module
        chunks = models.own_stage(model.module, config.chunks(self.config) or 1, recompute=recompute)
        return torch.nn.ModuleList(chunks) if len(chunks) > 1 else chunks[0]

    def _zero_context(self) -> Any:
        if "zero" not in self.config:
            return nullcontext()
        settings = gpc.config.zero.model_config
        device = get_accelerator().get_current_device()
        return ZeroInitContext(
            device,
            settings.shard_strategy,
            shard_param=self.native.get("shard_param") is not False,
            bf16=settings.get("bf16", False),
        )

    def train_step(self, state: Any, batches: Iterator[dict[str, Any]]) -> float | None:
        engine, device, losses = state.engine, get_accelerator().get_current_device(), []
        for _ in range(self.config.get("gradient_accumulation") or 1):
            batch = {key: value.to(device) for key, value in next(batches).items()}
            engine.zero_grad()
            if engine.uses_pipeline:
                pair = (batch["input_ids"], batch["labels"])
                loss = engine.execute_schedule(iter([pair]), return_output_label=False)[2]
            else:
                loss = engine(**batch)["loss"]
                engine.backward(loss)
            engine.step()
            if state.scheduler is not None:
                state.scheduler.step()
            losses += [] if loss is None else [loss.item()]
        return sum(losses) / len(losses) if losses else None


def _launch(settings: config.ConfigDict) -> None:
    """The legacy launch puts every host in brackets, which Python 3.11.4 and later take only around IPv6."""
    join = dist.init_process_group

    def join_without_brackets(*args: Any, init_method: str, **kwargs: Any) -> None:
        if init_method.count(":") == 2:
            init_method = init_method.replace("[", "").replace("]", "")
        join(*args, init_method=init_method, **kwargs)

    dist.init_process_group = join_without_brackets
    legacy.launch_from_torch(settings, verbose=False)


def load(native: GpcInput, mini: Miniature | None = None) -> RunnableEngineJob:
    path = native.get("module")
    return EngineModuleJob(path, native, mini) if path else EngineScriptJob(native, mini)
