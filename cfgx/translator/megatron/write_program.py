"""The program that launch.sh starts: a written train.py where that fits the job, else Megatron's own."""

from __future__ import annotations

from cfgx.base.patterns import lazy_pattern
from cfgx.codegen.shell import ShellCode, beside_script, word
from cfgx.codegen.template import MAIN
from cfgx.frameworks.megatron import TRANSFORMER_ENGINE_BY_DEFAULT
from cfgx.schemas.keys import schema
from cfgx.translator.data import TOKENIZER_PACKAGES
from cfgx.translator.megatron.entry_code import TRAIN_TEMPLATE
from cfgx.translator.megatron.job import MegatronJob
from cfgx.translator.megatron.read_batch import BATCH_SCHEDULE
from cfgx.translator.megatron.release import LATEST
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.pytorch.module import WrittenModule
from cfgx.translator.pytorch.train_code import write_source_folders
from cfgx.translator.read import TRAIN_PROGRAM

_HAVE_PROGRAMS = ("gpt", "bert", "t5", "vlm", "hybrid")
# Megatron's pretrain_gpt.py has code for each of these.
_BEYOND_TRAIN_FILE = lazy_pattern(
    r"--(?:sft|use-varlen-dataset|dataloader-inter-document-masking|sequence-packing-scheduler|spec"
    r"|dynamic-context-parallel|\w+-cp-(?:layout|mode)|overlap-moe-expert-parallel-comm|inprocess-restart"
    r"|logits-(?:load|save)-dir|perform-rl-step|hybrid-\w+-pattern)"
)


def choose_program(script: MegatronScript) -> str | None:
    """The program that the job keeps, as the source names it; None if train.py is to be written."""
    output, family = script.output, script.plan.model.family or "gpt"
    job, own = output.reading.dialect_job, script.source.get("program")
    program = job.program if isinstance(job, MegatronJob) else None
    if program is not None and own is not None and not program.is_written:
        # A copy that is at hand may have been changed. One of an older release cannot run on the target's.
        is_at_hand = program.is_found and (output.reading.release == LATEST or not program.is_stock)
        is_other = own.value.startswith("pretrain") and not own.value.startswith("pretrain_gpt")
        if own.role == "unread" or is_other or (is_at_hand and own.value.startswith("pretrain")):
            if own.role == "unread":
                output.carry(own, own.value)
            output.exact("model.family", own.value)
            return program.spelling
    if family not in _HAVE_PROGRAMS:
        output.changed("model.family", None, "Megatron has no program for this kind of model")
        return "pretrain_gpt.py"
    name = f"pretrain_{family}.py"
    fits = family == "gpt" and output.release in (None, LATEST) and not _needs_stock_program(script)
    output.exact("model.family", TRAIN_PROGRAM if fits else name)
    if fits:
        return None
    return program.spelling if program is not None and program.name == name else name


def _needs_stock_program(script: MegatronScript) -> bool:
    flags = [flag for lines in script.arrays.groups.values() for flag in lines]
    keys = filter(None, map(schema("megatron").get, flags))
    if any("entry-point" in key.marks or _BEYOND_TRAIN_FILE.fullmatch(key.name) for key in keys):
        return True
    # It gives the stages in the middle no document mask, while train.py gives every stage the whole batch.
    job, plan = script.output.reading.dialect_job, script.plan
    had_stock_program = isinstance(job, MegatronJob) and not job.program.is_written
    stages = plan.get("parallel.pipeline") * (plan.parallel.chunks or 1)
    if had_stock_program and plan.data.reset_attention and stages > 2:
        return True
    # A stage in the middle then holds a copy of the embedding, which the program has to declare.
    return script.has("--mtp-num-layers") and script.has("--pipeline-model-parallel-layout")


def write_program(script: MegatronScript, kept: str | None, world: int) -> ShellCode:
    """Write train.py unless a program is kept, and return the word that starts either."""
    output = script.output
    output.requirements += ["triton", "einops"]  # megatron-core imports them without saying so
    is_plain = script.says("--transformer-impl", "local") and script.has("--no-gradient-accumulation-fusion")
    if script.says("--transformer-impl", "transformer_engine") or (
        TRANSFORMER_ENGINE_BY_DEFAULT.holds_in(output.release) and not is_plain
    ):
        output.requirements.append("transformer-engine")
    output.requirements += [
        package for name, package in TOKENIZER_PACKAGES.items() if script.says("--tokenizer-type", name)
    ]
    if kept is not None:
        return ShellCode(word(kept))
    file = WrittenModule(output, TRAIN_TEMPLATE)
    file.constant("WORLD_SIZE", world)
    write_source_folders(file)
    is_fsdp = script.has("--use-megatron-fsdp")
    is_fused = script.has("--swiglu", "--multi-latent-attention")
    file.choose(
        lazy_state=_lazy_state(script),
        needs_limit_for_norm=is_fsdp and not script.plan.optimizer.clip_norm,
        saves_fused_in_fp32=is_fsdp and is_fused and not script.has("--bf16", "--fp16"),
        counts_in_groups=script.says("--optimizer", "adam") and not script.has("--use-distributed-optimizer"),
        ramps_by_samples=script.has(BATCH_SCHEDULE) and script.has("--train-samples"),
    )
    file.define(MAIN)
    output.files[TRAIN_PROGRAM] = file.text()
    return beside_script(TRAIN_PROGRAM)


def _lazy_state(script: MegatronScript) -> str:
    """Under fp16, a save may come before the first step that is not skipped."""
    if script.says("--optimizer", "sgd"):
        return "sgd"
    if not script.says("--optimizer", "adam"):
        return "none"
    if script.has("--optimizer-cpu-offload"):
        return "offloaded"
    return "adam" if script.has("--use-distributed-optimizer", "--use-megatron-fsdp", "--fp16") else "none"
