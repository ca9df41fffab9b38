"""The Trainer rejects this combination of arguments.

It raises an error for `fp16` with `bf16`, and for `load_best_model_at_end` unless every save happens at an
evaluation step. It rejects a learning rate schedule that depends on a metric if there is no evaluation, and
gradient checkpointing by both the Trainer and FSDP. It also rejects `save_only_model` if shards would have to
be loaded or merged, `auto_find_batch_size` with ZeRO-3, and prefetching without data loader workers. The
finding says which argument to change.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.frameworks import transformers

EXAMPLE = _jobs.flags("--fp16 --bf16", "--bf16")
_SETTINGS = ("fp16", "bf16", "load_best_model_at_end", "save_strategy", "eval_strategy", "save_only_model")


@job_rule("error", EXAMPLE, settings=(*_SETTINGS, "auto_find_batch_size", "dataloader_prefetch_factor"))
def check(subject: Subject) -> Iterator[Problem]:
    args = _jobs.arguments(subject)
    for name, complaint, hint in _refusals(subject) if args.hidden is None else ():
        yield Problem(
            f"{args[name].name} {complaint}",
            args[name].position,
            hint,
            severity="warning" if args.loose else None,
            about=(args[name].name,),
        )


def _refusals(subject: Subject) -> Iterator[tuple[str, str, str]]:
    args, kind = _jobs.arguments(subject), _jobs.job(subject).engine

    def on(name: str) -> bool:
        return name in args.stated and args.value(name) is True

    for first, second in (("fp16", "bf16"), ("fp16_full_eval", "bf16_full_eval")):
        if on(first) and on(second):
            yield first, f"and {args[second].name} are both on", "Keep only one of them."
    old = "evaluation_strategy" in args.stated or not transformers.HAS_EVAL_STRATEGY.holds_in(args.release)
    strategy = "evaluation_strategy" if old else "eval_strategy"
    evaluates, saves = _jobs.known(args, strategy), _jobs.known(args, "save_strategy")
    evaluates, saves = ("no" if value is False else value for value in (evaluates, saves))
    if on("load_best_model_at_end") and evaluates and saves and saves != "best":
        every, saved = _jobs.known(args, "eval_steps"), _jobs.known(args, "save_steps")
        if evaluates != saves:
            complaint = f"needs {strategy} ({evaluates}) to equal save_strategy ({saves})"
            yield "load_best_model_at_end", complaint, "Set both to the same value."
        elif saves == "steps" and every and saved and min(every, saved) >= 1 and saved % every:
            complaint = f"needs save_steps ({saved:g}) to be a multiple of eval_steps ({every:g})"
            yield (
                "load_best_model_at_end",
                complaint,
                f"Use a save_steps of {(saved // every + 1) * every:g}.",
            )
    if args.value("lr_scheduler_type") in ("reduce_lr_on_plateau", "greedy") and evaluates == "no":
        yield (
            "lr_scheduler_type",
            "depends on an evaluation metric, but the job runs no evaluation",
            f"Set {strategy}.",
        )
    if (_jobs.known(args, "warmup_steps") or 0) < 0 and transformers.REFUSES_NEGATIVE_WARMUP.holds_in(
        args.release
    ):
        yield "warmup_steps", "is negative", "Use 0 for no warm-up."
    if _jobs.known(args, "dataloader_prefetch_factor") and args.value("dataloader_num_workers") == 0:
        yield (
            "dataloader_prefetch_factor",
            "needs dataloader_num_workers above 0",
            "Add data loader workers, or remove this argument.",
        )
    if on("save_only_model") and on("load_best_model_at_end") and kind in ("deepspeed", "fsdp"):
        yield (
            "save_only_model",
            "cannot be used with load_best_model_at_end on a sharded model",
            "Keep only one of them.",
        )
    if on("auto_find_batch_size") and kind == "deepspeed" and subject.plan.sharding.stage == 3:
        yield "auto_find_batch_size", "does not work with ZeRO stage 3", "Remove it."
    own = _jobs.job(subject).fsdp_config.get("activation_checkpointing")
    own = own or _jobs.launcher(subject).options.get("fsdp_activation_checkpointing")
    for name in ("activation_checkpointing", "gradient_checkpointing"):
        if kind == "fsdp" and on(name) and own and str(own.value).lower() == "true":
            yield name, f"and {own.name} both turn on gradient checkpointing", "Keep only the FSDP setting."
