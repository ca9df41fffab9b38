"""The miniature: Megatron's own `pretrain()`, given the shared weights and samples."""

import copy
import itertools
from typing import Any

from megatron.core import parallel_state
from megatron.core.enums import ModelType
from megatron.core.optimizer_param_scheduler import get_canonical_lr_for_logging
from megatron.training import global_vars, initialize, training
from megatron.training.callbacks import Callback

from .. import verdict
from ..protocol import CannotRun, Refused
from ..recording import RankRun, RecomputeWatch
from ..standins import megatron_sequences
from . import defects, objectives, optimizers, shrink
from .job import ConfiguredJob, at_full_size, batch_sizes, configure, refusals
from .weights import MegatronWeights, is_own_expert, layers_of


def train(run: RankRun) -> None:
    job = at_full_size(run.native)
    batches = list(itertools.islice(batch_sizes(), run.mini.first_step - 1 + run.mini.steps))
    global_vars.unset_global_variables()
    small = _configure_miniature(run, job)
    weights = MegatronWeights(stand_in=not run.mini.own_model)
    is_bert = run.mini.own_model and run.native.get("family") == "bert"
    if run.mini.own_model:
        run.trainee = objectives.MegatronTrainee(
            weights, job.args, is_bert=is_bert, ragged=run.trainee.ragged
        )
        run.trainee.dropout.turn_off()
        run.trainee.dropout.follow(weights.modules)
    small.config.model.pre_wrap_hooks.append(weights.load)

    def provide_bert(**place: Any) -> Any:
        config = place.pop("config", None) or small.config.model.transformer
        return weights.load([objectives.bert_model(small.args, config, **place)])[0]

    recorder = StepRecorder(run, weights)
    # The C++ helper is for Megatron's datasets, which are not used, and its wheel cannot build it.
    initialize._compile_dependencies = lambda: None
    with defects.explained(run, small):
        training.pretrain(
            small.config,
            None,
            ModelType.encoder_or_decoder,
            objectives.forward_step(run.device, small.args.seq_length, is_bert),
            provide_bert if is_bert else None,
            callbacks=[FullSizeSchedule(run, job, batches), recorder],
            next_train_iterator=lambda _iteration, current: current or _iterators(run),
        )


def _configure_miniature(run: RankRun, job: ConfiguredJob) -> ConfiguredJob:
    shrink.set_connections(job)
    argv = shrink.command_line(run, job)
    print("cfgx: the miniature's flags:", *argv)
    try:
        with refusals():
            small = configure(argv)
            small.config.validate()
    except Refused as refusal:
        raise CannotRun(f"Megatron accepts the job, but not its miniature: {refusal}") from refusal
    if run.device != "cuda":
        small.config.ddp.gradient_reduce_div_fusion = False  # gloo cannot scale while it sums
    if small.args.sequence_parallel:
        megatron_sequences.split_norms()
        if small.args.multi_latent_attention and job.args.transformer_impl != "local":
            verdict.note("Megatron's plain latent projection was given the layout of Transformer Engine's")
            megatron_sequences.split_latent_projection()
    return small


def _iterators(run: RankRun) -> Any:
    """The same micro-batches for each model chunk, as Megatron's own loaders give them."""
    rank, size = parallel_state.get_data_parallel_rank(), parallel_state.get_data_parallel_world_size()
    chunks = parallel_state.get_virtual_pipeline_model_parallel_world_size()
    batches = run.batches(rank, size)
    return list(itertools.tee(batches, chunks)) if chunks else batches


class FullSizeSchedule(Callback):
    """Megatron's scheduler counts samples, so it is given the job's settings and the job's batch sizes."""

    def __init__(self, run: RankRun, job: ConfiguredJob, batches: list[int]) -> None:
        self._mini, self._job, self._batches = run.mini, job, batches

    def on_setup_start(self, context: Any) -> None:
        config, args = global_vars.get_run_config(), global_vars.get_args()
        config.scheduler = schedule = copy.copy(self._job.config.scheduler)
        if self._mini.stand_in_optimizer:
            schedule.start_weight_decay = schedule.end_weight_decay = config.optimizer.weight_decay
            schedule.lr_warmup_init *= config.optimizer.lr / (self._job.config.optimizer.lr or 1)
        # Megatron's loop reads the config; an entry module's curve may read these arguments.
        for name in vars(self._job.args).keys() & {*vars(schedule), "global_batch_size", "train_iters"}:
            setattr(args, name, getattr(self._job.args, name))

    def on_train_start(self, context: Any) -> None:
        scheduler, behind = context.scheduler, self._mini.first_step - 1
        if self._mini.stand_in_schedule:
            scheduler.get_lr = lambda group: scheduler.max_lr
        scheduler.step(increment=sum(self._batches[:behind]))
        ahead = iter(self._batches[behind:])
        training._get_optimizer_param_scheduler_increment = lambda *_: next(ahead)


class StepRecorder(Callback):
    """Records each step of Megatron's own loop, and what its optimizer holds at the end."""

    def __init__(self, run: RankRun, weights: MegatronWeights) -> None:
        self._run, self._weights = run, weights
        self._norm: float | None = None

    def _measure_norm(self, optimizer: Any) -> None:
        """An optimizer that is not a chain computes the norm only in order to clip, and else reports 0."""
        update = optimizer.step_with_ready_grads

        def measured_update() -> Any:
            self._norm = float(optimizer.get_grad_norm())
            return update()

        optimizer.step_with_ready_grads = measured_update

    def on_train_start(self, context: Any) -> None:
        if not hasattr(context.optimizer, "chained_optimizers") and context.optimizer.config.clip_grad <= 0:
            self._measure_norm(context.optimizer)
        layers = [layer for chunk in self._weights.models for layer in layers_of(chunk)]
        self._watch = RecomputeWatch(
            layers=[layer.self_attention for layer in layers],
            cores=[part for layer in layers for part in (layer.self_attention.core_attention, layer.mlp)],
        )

    def on_train_step_start(self, context: Any) -> None:
        self._rate = get_canonical_lr_for_logging(context.optimizer.param_groups)

    def on_train_step_end(self, context: Any) -> None:
        masters = {parameter: master.weights for parameter, master in self._masters(context).items()}
        weights = self._weights.gather(masters)
        self._run.record(
            rate=self._rate,
            loss=context.loss_dict.get("lm loss"),
            grad_norm=context.grad_norm if self._norm is None else self._norm,
            weights=weights if self._run.rank == 0 else {},
        )

    def on_train_end(self, context: Any) -> None:
        observed, masters = self._run.observed, self._masters(context)
        observed.recompute = self._watch.mode
        observed.offload_optimizer = optimizers.is_offloaded(context.optimizer)
        observed.offload_parameters = False
        left_out = "--use-torch-fsdp2" in self._run.native["argv"] and self._run.device != "cuda"
        if self._run.mini.data > 1 and not left_out:
            common = {parameter: each for parameter, each in masters.items() if not is_own_expert(parameter)}
            observed.stage = optimizers.stage(context.model, common, self._weights.size())
        for parameter, pieces in self._weights.parameters():
            if parameter in masters:
                decay = masters[parameter].group["weight_decay"]
                observed.decay |= {piece.name: decay for piece in pieces}

    def _masters(self, context: Any) -> dict[Any, optimizers.Master]:
        parameters = [parameter for parameter, _ in self._weights.parameters()]
        return optimizers.masters(context.optimizer, parameters)
