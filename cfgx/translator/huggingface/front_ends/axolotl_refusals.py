"""What axolotl's validation of a config stops at. The recorded cases hold each to release 0.18."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.base.findings import Severity
from cfgx.base.values import Position, Table, Unknown
from cfgx.translator.front_end import Refusal
from cfgx.translator.huggingface.front_ends.axolotl_command import split
from cfgx.translator.huggingface.front_ends.trl_refusals import generations_hint

if TYPE_CHECKING:
    from cfgx.translator.front_end import FrontEnd

# A condition is `key` for one that is on, or `key=a|b` for one with any of these values.
NOT_TOGETHER = (
    ("batch_size", "gradient_accumulation_steps"),
    ("warmup_ratio", "warmup_steps"),
    ("saves_per_epoch", "save_steps"),
    ("evals_per_epoch", "eval_steps"),
    ("save_steps", "save_strategy=epoch|no"),
    ("eval_steps", "eval_strategy=epoch|no"),
    ("evals_per_epoch", "eval_strategy=epoch|no"),
    ("val_set_size", "test_datasets"),
    ("val_set_size", "pretraining_dataset"),
    ("val_set_size", "streaming"),
    ("sample_packing", "rl"),
    ("warmup_ratio", "rl=simpo"),
    ("fsdp", "deepspeed"),
    ("deepspeed", "optimizer=muon"),
    ("deepspeed", "relora"),
    ("load_in_8bit", "adapter=qlora"),
    ("loraplus_lr_ratio", "lr_groups"),
    ("lora_dropout", "lora_target_parameters"),
    ("flash_attention", "attn_implementation"),
    ("dataset_exact_deduplication", "streaming"),
)
NEEDS = (
    ("load_in_4bit", "adapter", "Add `adapter: qlora`, or turn load_in_4bit off."),
    ("load_in_8bit", "adapter", "Add `adapter: lora`, or turn load_in_8bit off."),
    ("adapter=qlora", "load_in_4bit", "Add `load_in_4bit: true`, or use `adapter: lora`."),
    ("pretraining_dataset", "max_steps", "Add max_steps, since a stream has no length."),
    ("streaming", "max_steps", "Add max_steps, since a stream has no length."),
    ("activation_offloading", "gradient_checkpointing", "Add `gradient_checkpointing: true`."),
    ("early_stopping_patience", "save_steps", "Add save_steps, as a multiple of eval_steps."),
    ("early_stopping_patience", "eval_steps", "Add eval_steps, as a divisor of save_steps."),
    ("relora", "jagged_restart_steps", "Add jagged_restart_steps, the steps between two restarts."),
    ("deepcompile", "deepspeed", "Name a DeepSpeed config, or remove deepcompile."),
    ("chat_template=jinja", "chat_template_jinja", "Give the template in chat_template_jinja."),
)
_BITSANDBYTES_ADAMS = "optimizer=adamw_8bit|adamw_bnb_8bit"


def refusals(job: FrontEnd) -> Iterator[Refusal]:
    for first, second in NOT_TOGETHER:
        if _holds(job, first) and _holds(job, second):
            hint = f"Remove {first}, or change {second.partition('=')[0]}."
            yield _refusal(job, first, f"{_shown(job, first)} together with {_shown(job, second)}", hint)
    for first, needed, hint in NEEDS:
        if _holds(job, first) and _is_off(job, needed) and not job.is_on("merge_lora"):
            yield _refusal(job, first, f"{_shown(job, first)} without {needed}", hint)
    yield from _of_required_keys(job)
    yield from _of_the_layout(job)
    yield from _of_rl(job)
    if job.launch is not None:
        for name, word in split(job.launch, job.defaults).options.items():
            if name in (
                "learning_rate",
                "micro_batch_size",
                "output_dir",
                "num_epochs",
                "max_steps",
                "base_model",
            ):
                message = f"axolotl train passes --{name} to its launcher, which has no such option"
                yield Refusal(message, word.position, f"Write --{name.replace('_', '-')}, before any `--`.")


def _of_required_keys(job: FrontEnd) -> Iterator[Refusal]:
    for names in (("base_model",), ("learning_rate",), ("datasets", "pretraining_dataset")):
        if not any(name in job.own for name in names):
            yield _refusal(job, "base_model", f"a config without {' or '.join(names)}", f"Add {names[0]}.")
    sizes = [
        name for name in ("micro_batch_size", "gradient_accumulation_steps", "batch_size") if name in job.own
    ]
    if len(sizes) < 2:
        what = "a config with fewer than two of micro_batch_size, gradient_accumulation_steps and batch_size"
        hint = "Set both micro_batch_size and gradient_accumulation_steps. Release 0.21 fills them in."
        yield _refusal(job, next(iter(sizes), "base_model"), what, hint, "warning")
    if isinstance(steps := job.value("warmup_steps"), float) and steps % 1:
        hint = f"Write `warmup_ratio: {steps}` instead." if steps < 1 else "Give a whole number."
        yield _refusal(job, "warmup_steps", f"warmup_steps: {steps}, which is not a whole number", hint)
    has_none = job.value("val_set_size") == 0 and "val_set_size" in job.own and _is_off(job, "test_datasets")
    if has_none and _holds(job, "eval_steps") and job.value("eval_strategy") != "no":
        hint = "Remove eval_steps, or give val_set_size or test_datasets."
        yield _refusal(job, "eval_steps", "eval_steps when val_set_size is 0", hint)


def _of_the_layout(job: FrontEnd) -> Iterator[Refusal]:
    config = job.value("fsdp_config")
    is_second = isinstance(config, Table) and 2 in (config.get("fsdp_version"), config.get("version"))
    if _holds(job, _BITSANDBYTES_ADAMS) and is_second:
        yield _refusal(
            job, "optimizer", f"{_shown(job, _BITSANDBYTES_ADAMS)} with FSDP2", "Use adamw_torch_8bit."
        )
    context, micro = job.draft.plan.parallel.context, job.draft.plan.batch.micro
    if (
        (context or 1) > 1
        and (micro or 1) > 1
        and _holds(job, "sample_packing")
        and not job.is_on("use_glm_dsa_kernels")
    ):
        what = f"micro_batch_size: {micro} with sample_packing and context parallelism"
        hint = f"Set micro_batch_size to 1, and multiply gradient_accumulation_steps by {micro}."
        yield _refusal(job, "micro_batch_size", what, hint)


def _of_rl(job: FrontEnd) -> Iterator[Refusal]:
    columns = job.value("remove_unused_columns")
    if _holds(job, "rl=kto") and columns in (None, True):
        hint = "Set `remove_unused_columns: false`."
        yield _refusal(job, "rl", "rl: kto unless remove_unused_columns is false", hint)
    options, batch = job.value("trl"), job.draft.plan.batch
    if not _holds(job, "rl=grpo") or not isinstance(options, Table):
        return
    count, size = options.get("num_generations"), options.get("generation_batch_size")
    world, position = job.draft.plan.parallel.world, options.where("num_generations")
    if size is None and batch.micro and batch.accumulation and world:
        size = batch.micro * batch.accumulation * world
    if isinstance(count, int) and count < 2:
        yield Refusal(f"axolotl rejects num_generations: {count}", position, "Set it to at least 2.")
    elif isinstance(count, int) and isinstance(size, int) and size % count:
        message = (
            f"axolotl rejects num_generations: {count}, which does not divide the generation batch of {size}"
        )
        yield Refusal(message, position, generations_hint(size // (world or 1), count))


def _holds(job: FrontEnd, condition: str) -> bool:
    name, _, values = condition.partition("=")
    return name in job.own and (job.value(name) in values.split("|") if values else job.is_on(name))


def _is_off(job: FrontEnd, name: str) -> bool:
    return not isinstance(job.value(name), Unknown) and not job.is_on(name)


def _shown(job: FrontEnd, condition: str) -> str:
    name, equals, _ = condition.partition("=")
    return f"{name}: {job.value(name)}" if equals else name


def _refusal(job: FrontEnd, condition: str, what: str, hint: str, severity: Severity = "error") -> Refusal:
    setting = job.setting(condition.partition("=")[0]) if condition.partition("=")[0] in job.own else None
    position = setting.position if setting else Position(job.job.source.path)
    about = (setting.name,) if setting else ()
    return Refusal(f"axolotl rejects {what}", position, hint, severity, about)
