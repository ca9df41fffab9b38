"""Trains the job. Start it with launch.sh; it resumes from the newest checkpoint in OUTPUT_DIR."""

import argparse
import inspect
import json
import math
import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import config
import torch
import torch.distributed as dist
import train_setup
import wandb
from torch.utils.tensorboard import SummaryWriter
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from cfgx.codegen.marks import OMIT, comments, inline

from ..constants import (
    EVAL_INTERVAL,
    EVAL_STEPS,
    LOG_INTERVAL,
    PRETRAINED_MODEL,
    SAVE_INTERVAL,
    STEPS_PER_EPOCH,
    TENSORBOARD,
    TRAIN_STEPS,
    UNKNOWN_IN_CONFIG,
    WANDB_NAME,
    WANDB_PROJECT,
)
from .data import add_data_arguments, build_datasets, check_data, micro_batches
from .records import Console, add_metrics, converted_start, output_folder, trim_metrics


class When:
    model: Literal["setup", "CausalLM", "MaskedLM", "own"]
    """Who builds the model: train_setup.py, an auto class from a name, or the user."""
    length: Literal["steps", "epochs", "input"]
    in_config: bool
    ramped: bool
    has_unfilled_functions: bool
    has_unfilled_config: bool
    evaluation: Literal["none", "steps", "whole"]
    saves_often: bool
    has_model_config: bool
    takes_converted: bool
    tensorboard: bool
    wandb: bool
    names_wandb_run: bool


class Hole:
    why_no_model: Sequence[str]


def build_model():
    if When.model == "own":
        """Returns the model. train_setup.setup calls it once it has seeded, and says what it must be."""
        comments(Hole.why_no_model)
        raise NotImplementedError("return the source's model")
    else:
        name = os.environ.get("PRETRAINED_MODEL", PRETRAINED_MODEL)
        return auto_class().from_pretrained(name, torch_dtype=torch.float32).train()


@inline
def auto_class():
    return AutoModelForMaskedLM if When.model == "MaskedLM" else AutoModelForCausalLM


@inline
def model_builder():
    return train_setup.build_model if When.model == "setup" else build_model


@inline
def run_length():
    if When.length == "input":
        return TRAIN_STEPS
    if When.length == "steps":
        return config.TRAIN_ITERS if When.in_config else train_setup.TRAIN_STEPS
    if When.in_config:
        return math.ceil(config.NUM_EPOCHS * STEPS_PER_EPOCH)
    return math.ceil(train_setup.EPOCHS * STEPS_PER_EPOCH)


def check_inputs():
    """Stops now, and not after the model is built, if something is still to be filled in."""
    if When.has_unfilled_functions:
        for function in filter(inspect.isfunction, [*globals().values(), *vars(train_setup).values()]):
            if function.__code__.co_names == ("NotImplementedError",):
                raise SystemExit(f"fill in {function.__name__}() in {function.__code__.co_filename}")
    if When.has_unfilled_config:
        path = Path(__file__).parent / "model" / "config.json"
        if missing := [key for key in UNKNOWN_IN_CONFIG if json.loads(path.read_text()).get(key) is None]:
            raise SystemExit(f"fill in {', '.join(missing)} in {path}")


def mean_over_ranks(value):
    """A rank that does not know the value, such as a pipeline's first stage, gives None."""
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    totals = torch.tensor([value or 0, value is not None], dtype=torch.float64, device=device)
    dist.all_reduce(totals)
    total, count = totals.tolist()
    return total / count


def optimizer_settings(state):
    """The first rank's largest of each. Take them before the first step, and before a load."""
    groups = state.optimizer.param_groups
    names = ("initial_lr" if "initial_lr" in groups[0] else "lr", "betas", "eps", "momentum", "weight_decay")
    shared = [
        ", ".join(f"{name} {max(each[name] for each in groups)}" for name in names if name in groups[0])
    ]
    dist.broadcast_object_list(shared)
    return shared[0]


def save(state, folder, step, samples, settings):
    """The checkpoint gets its name once it is whole, so a kill leaves the previous one in use."""
    unfinished = folder / "unfinished"
    if dist.get_rank() == 0:
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        progress = {"version": 1, "step": step, "samples": samples, "settings": settings}
        (unfinished / "progress.json").write_text(json.dumps(progress))
        if When.has_model_config:
            shutil.copyfile(Path(__file__).parent / "model" / "config.json", unfinished / "config.json")
    dist.barrier()
    train_setup.save_state(state, unfinished)
    generators = {"cpu": torch.get_rng_state()}
    if dist.get_backend() == "nccl":
        generators["cuda"] = torch.cuda.get_rng_state()
    torch.save(generators, unfinished / f"random-{dist.get_rank()}.pt")
    dist.barrier()
    if dist.get_rank() == 0:
        unfinished.rename(folder / f"step-{step}")


def newest_step(folder):
    saved = (path.name.removeprefix("step-") for path in folder.glob("step-*"))
    return max((int(number) for number in saved if number.isdigit()), default=0)


def resume(state, folder, settings):
    """Loads the newest checkpoint, if there is one. Returns the steps and the samples that are done."""
    step = newest_step(folder)
    if mean_over_ranks(step) != step:
        raise SystemExit(f"the ranks see different checkpoints in {folder}; all nodes must share it")
    if step == 0:
        return 0, 0
    checkpoint = folder / f"step-{step}"
    progress = json.loads((checkpoint / "progress.json").read_text())
    if progress["settings"] != settings:  # a load would put back the saved ones
        raise SystemExit(
            f"{checkpoint} was trained with {progress['settings']}, and this job has {settings}. "
            "Set another OUTPUT_DIR, or convert the checkpoint for this job."
        )
    train_setup.load_state(state, checkpoint)
    generators = torch.load(checkpoint / f"random-{dist.get_rank()}.pt", weights_only=True)
    torch.set_rng_state(generators["cpu"])
    if "cuda" in generators:
        torch.cuda.set_rng_state(generators["cuda"])
    if dist.get_rank() == 0:
        print(f"resuming from {checkpoint}", flush=True)
    return step, progress["samples"]


def take_over(state, folder, checkpoint, progress):
    """Continues the run of a converted checkpoint. Returns the steps and the samples that are done."""
    train_setup.load_converted(state, checkpoint, progress)
    step, samples = progress["step"] or 0, progress["samples"]
    if samples is None:  # the other run did not count them
        samples = sum(train_setup.batch_sizes(done)[1] for done in range(step))
    if dist.get_rank() == 0:
        trim_metrics(folder, newest_step(folder))
        print(f"starting from {checkpoint}, after step {step} and {samples} samples", flush=True)
    return step, samples


def evaluate(state, valid, step, micro_batch, batch):
    if When.evaluation == "steps":
        """The mean loss over EVAL_STEPS batches, which follow those of the evaluation before."""
        consumed = (step - 1) // EVAL_INTERVAL * EVAL_STEPS * batch
        batches = micro_batches(valid, consumed, micro_batch, state.data_rank, state.data_size)
    else:
        """The mean loss over the whole batches of the validation set."""
        batches = micro_batches(valid, 0, micro_batch, state.data_rank, state.data_size)
    count = batch // (micro_batch * state.data_size)
    rounds = range(EVAL_STEPS if When.evaluation == "steps" else max(1, len(valid) // batch))
    return sum(mean_over_ranks(train_setup.eval_step(state, batches, count)) for _ in rounds) / len(rounds)


class Log:
    """The run's records, which the first rank keeps."""

    def __init__(self, folder, step, console):
        self.folder, self.console = folder, console
        trim_metrics(folder, step)
        if When.tensorboard:
            self.board = SummaryWriter(folder / TENSORBOARD, purge_step=step + 1)
        if When.wandb:
            run_id = folder / "wandb-id"
            if step == 0 or not run_id.exists():
                run_id.write_text(uuid.uuid4().hex)
            wandb.init(
                project=WANDB_PROJECT,
                name=WANDB_NAME if When.names_wandb_run else OMIT,
                dir=folder,
                id=run_id.read_text(),
                resume="allow",
            )

    def step(self, **metrics):
        add_metrics(self.folder, metrics)
        if metrics["step"] % LOG_INTERVAL == 0 or metrics["step"] == self.console.steps:
            self.console.show(metrics)
            if When.tensorboard or When.wandb:
                self.plot(**metrics)

    if When.evaluation != "none":

        def evaluation(self, step, loss):
            print(f"step {step} | validation loss {loss:.4f}", flush=True)
            if When.tensorboard or When.wandb:
                self.plot(step, validation_loss=loss)

    if When.tensorboard or When.wandb:

        def plot(self, step, **values):
            if When.tensorboard:
                for name, value in values.items():
                    self.board.add_scalar(name, value, step)
                self.board.flush()
            if When.wandb:
                wandb.log(values, step=step)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stop-at-step", type=int, default=math.inf, help="save and exit after this step")
    add_data_arguments(parser)
    return parser.parse_args()


@inline
def planned_evaluation(steps, batch):
    if When.evaluation == "steps":
        return (steps // EVAL_INTERVAL + 1) * EVAL_STEPS * batch
    return 0


def main():
    args = parse_arguments()
    if When.has_unfilled_functions or When.has_unfilled_config:
        check_inputs()
    check_data(args)
    folder = output_folder()
    if When.takes_converted:
        converted = converted_start(newest_step(folder))
    train_setup.start()
    steps = run_length()
    micro_batch, batch = train_setup.batch_sizes(steps)
    if When.ramped:
        total = sum(train_setup.batch_sizes(step)[1] for step in range(steps))
    else:
        total = steps * batch
    if When.evaluation == "none":
        train, _ = build_datasets(args, total, 0)
    else:
        train, valid = build_datasets(args, total, planned_evaluation(steps, batch))
    length = train[0]["input_ids"].numel()
    state = train_setup.setup(model_builder())
    settings = optimizer_settings(state)
    if When.takes_converted:
        step, samples = take_over(state, folder, *converted) if converted else resume(state, folder, settings)
    else:
        step, samples = resume(state, folder, settings)
    batches = micro_batches(train, samples, micro_batch, state.data_rank, state.data_size)
    log = Log(folder, step, Console(steps, total, length, samples)) if dist.get_rank() == 0 else None

    last = min(steps, args.stop_at_step)
    while step < last:
        rate = state.optimizer.param_groups[0]["lr"]
        loss = mean_over_ranks(train_setup.train_step(state, batches))
        samples += train_setup.batch_sizes(step)[1] if When.ramped else batch
        step += 1
        if log:
            norm = math.nan if state.grad_norm is None else float(state.grad_norm)
            log.step(step=step, loss=loss, lr=rate, grad_norm=norm, samples=samples)
        if When.evaluation != "none":
            if valid is not None and (step % EVAL_INTERVAL == 0 or step == steps):
                loss = evaluate(state, valid, step, micro_batch, batch)
                if log:
                    log.evaluation(step, loss)
        if When.saves_often:
            if step % SAVE_INTERVAL == 0 or step == last:
                save(state, folder, step, samples, settings)
        else:
            if step == last:
                save(state, folder, step, samples, settings)
    dist.barrier()


if __name__ == "__main__":
    main()
