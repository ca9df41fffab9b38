"""What both of ms-swift's commands refuse at start-up."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.front_end import Refusal
from cfgx.translator.ms_swift.arguments import MsSwift

# What people bring along from other programs, and the names that either command may have for it.
_FOREIGN: Mapping[str, tuple[str, ...]] = {
    "model_name_or_path": ("model",),
    "model_id_or_path": ("model",),
    "sft_type": ("tuner_type",),
    "finetuning_type": ("tuner_type",),
    "lora_target": ("target_modules",),
    "lora_target_modules": ("target_modules",),
    "cutoff_len": ("max_length",),
    "max_seq_length": ("max_length",),
    "batch_size": ("micro_batch_size", "per_device_train_batch_size"),
    "per_device_train_batch_size": ("micro_batch_size",),
    "gradient_accumulation_steps": ("global_batch_size",),
    "learning_rate": ("lr",),
    "lr": ("learning_rate",),
    "warmup_ratio": ("lr_warmup_fraction",),
}


class Undecided(Exception):
    """A check asked for a value that is not known, so it has nothing to say."""


class Known:
    """A job's known values, by ms-swift's names."""

    def __init__(self, front: MsSwift, value: Callable[[str], Any]) -> None:
        self.front, self._value = front, value

    def __getitem__(self, name: str) -> Any:
        if isinstance(value := self._value(name), Unknown):
            raise Undecided
        return value

    def number(self, name: str) -> Any:
        if not isinstance(value := self[name], int | float):
            raise Undecided
        return value

    def planned(self, key: PlanKey) -> Any:
        if (value := self.front.draft.plan.get(key)) is None:
            raise Undecided
        return value

    def refuse(self, message: str, hint: str, *names: str, since: str = "") -> Refusal:
        """`since` is the first release that is known to refuse it, where earlier ones may accept it."""
        front = self.front
        is_sure = not since and not front.is_open and front.hidden is None
        message += f", which ms-swift rejects from {since} on" if since else ", which ms-swift rejects"
        about = tuple(setting.name for setting in front.stated(*names))
        return Refusal(message, front.place(*names), hint, "error" if is_sure else "warning", about)


Check = Callable[[Known], Iterator[Refusal]]


def run_checks(job: Known, *checks: Check) -> Iterator[Refusal]:
    for check in (_inputs, _names, _values, _lazy_tokenizing, _quantization, _vllm_ranks, *checks):
        with suppress(Undecided):
            yield from check(job)


def _inputs(job: Known) -> Iterator[Refusal]:
    if job.front.launch is None or job["use_ray"] or job["load_args"]:  # flags or files may add them
        return
    if not any(job[name] for name in ("model", "mcore_model", "load", "resume_from_checkpoint")):
        yield job.refuse("the job has no --model", "Give --model with a model's name or folder.")
    if not job["dataset"] and not job["cached_dataset"]:
        yield job.refuse("the job has no --dataset", "Give --dataset or --cached_dataset.")


def _vllm_ranks(job: Known) -> Iterator[Refusal]:
    if job["use_vllm"] and job["vllm_mode"] == "colocate":
        size, world = job.number("vllm_tensor_parallel_size"), job.planned("parallel.world")
        if size > 0 and world % size:
            message = f"--vllm_tensor_parallel_size {size} does not divide the world size {world}"
            yield job.refuse(message, f"Set it to {math.gcd(int(size), world)}.", "vllm_tensor_parallel_size")


def _names(job: Known) -> Iterator[Refusal]:
    front = job.front
    strangers = [name for name, setting in front.own.items() if setting.role == "unknown"]
    if not strangers or job["ignore_args_error"] or job["use_ray"]:
        return
    known = front.known_names()
    for name in strangers:
        meant = [each for each in _FOREIGN.get(name, ()) if each in known]
        meant = meant or get_close_matches(name, known, n=1, cutoff=0.87)
        hint = f"Did you mean --{meant[0]}?" if meant else "Remove it, unless your release or fork has it."
        refusal = job.refuse(f"{front.own[name].name} is an unknown argument", hint, name)
        is_sure = bool(meant) and not job["external_plugins"]
        yield refusal if is_sure else refusal._replace(severity="warning")


def _values(job: Known) -> Iterator[Refusal]:
    front = job.front
    for name, setting in front.own.items():
        value, default = setting.value, front.defaults.get(name)
        choices = [str(each) for each in front.table.choices.get(name, ()) if each is not None]
        if isinstance(value, Unknown | list) or value is None:
            continue
        if isinstance(default, bool) and isinstance(value, str):
            yield job.refuse(f"{setting.name} is {value!r:.40}", "Give true or false.", name)
        elif choices and str(value) not in (*choices, "None"):
            refusal = job.refuse(
                f"{setting.name} is {value!r:.40}", f"Give one of {', '.join(choices)}.", name
            )
            # Another release may have further choices.
            is_sure = name == "torch_dtype" or get_close_matches(str(value), choices, cutoff=0.9)
            yield refusal if is_sure else refusal._replace(severity="warning")


def _lazy_tokenizing(job: Known) -> Iterator[Refusal]:
    for name in ("packing", "streaming"):
        if job["lazy_tokenize"] and job[name]:
            message = f"--lazy_tokenize is on together with --{name}"
            yield job.refuse(message, "Remove --lazy_tokenize.", "lazy_tokenize", since="3.12.6")


def _quantization(job: Known) -> Iterator[Refusal]:
    method, bits = job["quant_method"], job["quant_bits"]
    if method in ("bnb", "hqq", "eetq", "quanto") and bits is None:
        yield job.refuse(
            f"--quant_method {method} has no --quant_bits", "Add --quant_bits 8.", "quant_method"
        )
    elif method == "bnb" and bits not in (4, 8):
        yield job.refuse(f"--quant_method bnb has --quant_bits {bits}", "Give 4 or 8.", "quant_bits")


def rollout_size(job: Known, unit: int, usual_steps: int) -> int:
    """How many completions GRPO generates at a time, in steps of `unit` completions."""
    if job["generation_batch_size"] is not None:
        return int(job.number("generation_batch_size"))
    return unit * int(
        usual_steps if job["steps_per_generation"] is None else job.number("steps_per_generation")
    )


def rollout_refusals(job: Known, size: int, unit: int) -> Iterator[Refusal]:
    group = job.number("num_generations")
    if size % unit:
        message = f"--generation_batch_size {size} is not a multiple of the {unit} completions of a batch"
        yield job.refuse(message, f"Give a multiple of {unit}.", "generation_batch_size")
    elif group > 1 and size % group:
        message = f"a rollout of {size} completions is not a multiple of --num_generations {group}"
        hint = f"Give a --num_generations that divides {size}, or change the batch size."
        yield job.refuse(message, hint, "num_generations", "generation_batch_size")
