"""Trains the job with the Trainer. Start it with launch.sh; it resumes from the newest checkpoint."""

import json
import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

import torch
import torch.distributed as dist
import transformers
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.fsdp import FSDPModule
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoModelForPreTraining  # noqa: F401

from cfgx.codegen.marks import comments, inline

from ..constants import EVAL_STEPS, GLOBAL_BATCH
from ..job.data import add_data_arguments, build_datasets, check_data, micro_batches
from ..job.records import Console, add_metrics, output_folder, trim_metrics
from ..job.train import check_inputs
from ..model import MODEL_FOLDER, auto_class, complete_model
from ..sharded_weights import draw_shards


class When:
    has_entry: bool
    entry_takes_over: bool
    weights: Literal["new", "trained", "own"]
    scales_weights: bool
    completes_model: bool
    micro_batch_mean: bool
    has_unfilled_config: bool
    counts_epochs: bool
    evaluation: Literal["none", "steps", "whole"]
    counts_labels: bool
    measures_norm: bool
    zero3: bool
    redraws_shards: bool
    starts_on_meta: bool
    offloads_shards: bool


class Hole:
    why_no_model: Sequence[str]


if When.has_entry:
    from entry import Trainer, scale_new_weights
else:
    from transformers import Trainer

    from ..model import scale_new_weights
if When.entry_takes_over:
    from entry import converted_start, last_saved_step, take_over
else:
    from ..converted_trainer import last_saved_step, take_over
    from ..job.records import converted_start


@inline
def scaled(model):
    return scale_new_weights(model) if When.scales_weights else model


def build_model(args):
    if When.weights == "own":
        """Returns the model, whose forward pass takes a batch and gives a `loss`. The seed is set."""
        comments(Hole.why_no_model)
        raise NotImplementedError(f"fill in build_model() in {__file__}")
    else:
        config = AutoConfig.from_pretrained(MODEL_FOLDER)
        if When.starts_on_meta:
            with torch.device("meta"):  # it gets its weights once it is sharded, in fill_shards
                return auto_class().from_config(config)
        elif When.weights == "trained":
            name = args.model_name_or_path
            return auto_class().from_pretrained(name, config=config, torch_dtype=torch.float32)
        elif When.redraws_shards:
            model = auto_class().from_config(config)
            draw_shards(model)
            return scaled(model)
        else:
            return scaled(auto_class().from_config(config))


def fill_shards(model, device, args):
    """Each rank allocates and draws only its own shards, from a random stream of its own."""
    if not isinstance(model, FSDPModule):
        raise SystemExit("this release of Transformers has not sharded the model; see requirements.txt")
    model.to_empty(device="cpu" if When.offloads_shards else device)
    model.initialize_weights()
    if When.weights == "trained":
        weights = {}
        if dist.get_rank() == 0:  # in their stored format, they stay mapped to their files
            weights = auto_class().from_pretrained(args.model_name_or_path, config=model.config).state_dict()
        whole = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        set_model_state_dict(model, weights, options=whole)
    elif When.scales_weights:
        scale_new_weights(model)
    if When.offloads_shards:
        for buffer in model.buffers():
            buffer.data = buffer.to(device)


def keep_gradient_norm(engine):
    """Without ZeRO or 16-bit weights, DeepSpeed 0.20 clips the gradients and forgets their norm."""
    step, engine.measured_norm = engine.step, None

    def measure_and_step():
        if engine.get_global_grad_norm() is None:  # a release that keeps it needs no help
            gradients = [weight.grad for weight in engine.parameters() if weight.grad is not None]
            engine.measured_norm = torch.nn.utils.get_total_norm(gradients).item()
        step()

    engine.step = measure_and_step


def check_arguments(training):
    ranks, each = training.world_size, training.train_batch_size * training.gradient_accumulation_steps
    if ranks * each != GLOBAL_BATCH:
        raise SystemExit(
            f"the batch sizes are for {GLOBAL_BATCH / each:g} ranks, not {ranks}: "
            f"a step would take {ranks * each} samples, and GLOBAL_BATCH is {GLOBAL_BATCH}"
        )
    if training.resume_from_checkpoint:
        raise SystemExit("this job resumes from OUTPUT_DIR; put the checkpoint there")


def newest_step(folder):
    steps = [0] * dist.get_world_size()
    dist.all_gather_object(steps, last_saved_step(folder))
    if len(set(steps)) > 1:
        raise SystemExit(f"the ranks see different checkpoints in {folder}; all nodes must share it")
    return steps[0]


def find_start(folder, step):
    """The checkpoint to start from or None, its progress, and whether it is a converted one."""
    if converted := converted_start(step):
        return *converted, True
    checkpoint = folder / f"checkpoint-{step}" if step else None
    if checkpoint and (checkpoint / "progress.json").is_file():
        return checkpoint, json.loads((checkpoint / "progress.json").read_text()), False
    return checkpoint, {"step": step, "samples": None}, False


class StopAndSave(transformers.TrainerCallback):
    """Saves and stops after step `last`. A checkpoint is marked until all ranks have written it."""

    def __init__(self, last, samples_at):
        self.last, self.samples_at = last, samples_at

    def on_train_begin(self, args, state, control, **kwargs):
        state.compute_steps(args, state.max_steps)  # a resume has put the checkpoint's intervals here

    def mark(self, args, state):
        return Path(args.output_dir, f"checkpoint-{state.global_step}", "unfinished")

    def on_step_end(self, args, state, control, **kwargs):
        control.should_log = True  # for metrics.jsonl; JobTrainer.log keeps to --logging_steps
        if state.global_step >= self.last:
            control.should_save = control.should_training_stop = True
        if control.should_save and args.process_index == 0:
            self.mark(args, state).parent.mkdir(exist_ok=True)
            self.mark(args, state).touch()

    def on_save(self, args, state, control, model, **kwargs):
        dist.barrier()
        if args.process_index == 0:
            checkpoint, step = self.mark(args, state).parent, state.global_step
            progress = {"version": 1, "step": step, "samples": self.samples_at(step)}
            (checkpoint / "progress.json").write_text(json.dumps(progress) + "\n")
            if When.starts_on_meta:
                model.config.save_pretrained(checkpoint)  # a sharded save leaves it out
            self.mark(args, state).unlink(missing_ok=True)


class JobTrainer(Trainer):
    """Draws the samples in the source's order, and records every step."""

    def __init__(self, job_args, console, samples_at, **kwargs):
        super().__init__(**kwargs)
        self.job_args, self.console, self.samples_at, self.losses = job_args, console, samples_at, []
        self.remove_callback(transformers.PrinterCallback)
        torch.manual_seed(self.args.seed + 1 + self.args.process_index)  # the ranks' dropout differs
        if When.micro_batch_mean:
            self.model_accepts_loss_kwargs = False  # every micro-batch counts the same

    if When.starts_on_meta:

        def create_scheduler(self, *args, **kwargs):
            """The Trainer calls this after it has sharded the model, and before it loads a checkpoint."""
            fill_shards(self.model, self.args.device, self.job_args)
            return super().create_scheduler(*args, **kwargs)

    if When.zero3:

        def save_model(self, *args, **kwargs):
            """Where it may not gather the weights, the Trainer would write the whole checkpoint twice."""
            if self.deepspeed.zero_gather_16bit_weights_on_model_save():
                super().save_model(*args, **kwargs)

    def batches(self, dataset, consumed):
        micro, rank, ranks = self.args.train_batch_size, self.args.process_index, self.args.world_size
        if When.counts_labels:
            for batch in micro_batches(dataset, consumed, micro, rank, ranks):
                if "shift_labels" in batch:  # the model scores these, but Transformers 4 counts `labels`
                    batch["labels"] = batch["labels"].masked_fill(batch["shift_labels"] == -100, -100)
                yield batch
        else:
            return micro_batches(dataset, consumed, micro, rank, ranks)

    def get_train_dataloader(self):
        """A generator, so that it starts from the step that the Trainer has resumed by then."""
        yield from self.batches(self.train_dataset, self.samples_at(self.state.global_step))

    if When.evaluation == "steps":

        def get_eval_dataloader(self, eval_dataset=None):
            """EVAL_STEPS global batches, which follow those of the evaluation before."""
            done = max(0, self.state.global_step - 1) // self.state.eval_steps * EVAL_STEPS
            count = EVAL_STEPS * self.args.gradient_accumulation_steps
            return islice(self.batches(self.eval_dataset, done * GLOBAL_BATCH), count)

    def training_step(self, model, *args, **kwargs):
        if When.measures_norm:
            if not hasattr(model, "measured_norm"):
                keep_gradient_norm(model)
        self.rate = float(self.optimizer.param_groups[0]["lr"])  # DeepSpeed moves it on within the step
        self.losses.append(super().training_step(model, *args, **kwargs))
        return self.losses[-1]

    def log(self, logs, *args, **kwargs):
        step = self.state.global_step
        if "loss" in logs:
            # The Trainer's own figure is rounded in some releases, and hides a loss that is not finite.
            loss = self.accelerator.reduce(torch.stack(self.losses).float().sum(), "mean").item()
            self.losses.clear()
            norm, samples = logs.get("grad_norm"), self.samples_at(step)
            if When.measures_norm:
                norm = logs["grad_norm"] = self.deepspeed.measured_norm if norm is None else norm
            metrics = {"step": step, "loss": loss, "lr": self.rate, "grad_norm": norm, "samples": samples}
            if self.is_world_process_zero():
                add_metrics(Path(self.args.output_dir), metrics)
            if step % self.state.logging_steps and step < self.state.max_steps:
                return
            if self.is_world_process_zero():
                self.console.show(metrics)
            logs = logs | {"loss": loss, "learning_rate": self.rate}
        if When.evaluation != "none":
            if "eval_loss" in logs and self.is_world_process_zero():
                print(f"step {step} | validation loss {logs['eval_loss']:.4f}", flush=True)
        super().log(logs, *args, **kwargs)


def parse_arguments():
    parser = transformers.HfArgumentParser(transformers.TrainingArguments, description=__doc__)
    parser.add_argument("--stop-at-step", type=int, default=math.inf, help="save and exit after this step")
    if When.weights == "trained":
        parser.add_argument("--model_name_or_path", required=True, help="the weights to start from")
    add_data_arguments(parser)
    # A resumed run finds its own place in the data. This file prints the progress, and shapes the batches.
    parser.set_defaults(ignore_data_skip=True, disable_tqdm=True, remove_unused_columns=False)
    return parser.parse_args_into_dataclasses()


def main():
    training, args = parse_arguments()
    check_arguments(training)
    if When.has_unfilled_config:
        check_inputs()
    check_data(args)
    folder = output_folder()
    training.output_dir = str(folder)
    if When.starts_on_meta:
        training.fsdp_plugin_args["state_dict_type"] = "SHARDED_STATE_DICT"  # a save gathers nothing
    if When.counts_epochs:
        one_pass, _ = build_datasets(args, 0, 0)
        training.max_steps = math.ceil(training.num_train_epochs * len(one_pass) / GLOBAL_BATCH)
    own_step = newest_step(folder)
    checkpoint, progress, is_converted = find_start(folder, own_step)
    steps, step = training.max_steps, progress["step"] or 0
    last = min(steps, args.stop_at_step)
    if training.process_index == 0:
        trim_metrics(folder, own_step)
        print(f"{step} of {steps} steps are done in {checkpoint if is_converted else folder}", flush=True)
    if step >= last:
        return

    def samples_at(later):
        """A converted run may have had other batch sizes."""
        done = step * GLOBAL_BATCH if progress["samples"] is None else progress["samples"]
        return done + (later - step) * GLOBAL_BATCH

    samples = steps * GLOBAL_BATCH
    if When.evaluation == "none":
        train, valid = build_datasets(args, samples, 0)
    else:
        if When.evaluation == "steps":
            evaluations = steps // int(training.eval_steps) + 1
            train, valid = build_datasets(args, samples, evaluations * EVAL_STEPS * GLOBAL_BATCH)
        else:
            train, valid = build_datasets(args, samples, GLOBAL_BATCH)
        if valid is None:
            training.eval_strategy = "no"

    transformers.set_seed(training.seed)
    model = build_model(args)
    if When.completes_model and not When.has_entry:
        complete_model(model)
    console = Console(steps, samples_at(steps), len(train[0]["input_ids"]), samples_at(step))
    parts = {"model": model, "args": training, "train_dataset": train, "eval_dataset": valid}
    trainer = JobTrainer(args, console, samples_at, **parts)
    trainer.add_callback(StopAndSave(last, samples_at))
    if is_converted:
        take_over(trainer, checkpoint, progress)
    trainer.train(checkpoint and str(checkpoint))


if __name__ == "__main__":
    main()
    dist.barrier()
    dist.destroy_process_group()
