"""Reads a DeepSpeed job from its config, its launch script, its train script, or all three."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Table, Unknown
from cfgx.job.job import Job
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import ESSENTIAL
from cfgx.translator.arithmetic import compute, solve_batch
from cfgx.translator.deepspeed import clients, config_word, launch_score
from cfgx.translator.deepspeed.driver_input import DeepSpeedInput
from cfgx.translator.deepspeed.job import DeepSpeedJob
from cfgx.translator.deepspeed.native import complete_input
from cfgx.translator.draft import Draft
from cfgx.translator.ds_config import sections
from cfgx.translator.ds_config.config import DeepSpeedConfig
from cfgx.translator.ds_config.loading import CONFIG_INPUT, load_launch_config, load_source, missing_config
from cfgx.translator.ds_config.meaning import ZERO, is_validated
from cfgx.translator.pytorch.native import encode

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_IN_THE_CONFIG: tuple[PlanKey, ...] = (
    *(key for key in ESSENTIAL if not key.startswith(("parallel.", "batch.ramp"))),
    "optimizer.clip_norm",
)


def read(job: Job, draft: Draft) -> DeepSpeedJob:
    launch = _launch(job, draft)
    script = _script(job, launch)
    native = DeepSpeedInput(driver="deepspeed", upgrades=[], gaps=[], environment={})
    if script is not None:
        script.read_layout(draft)
        script.read_length(draft)
        script.read_model_calls(draft)
    direct = script if script is not None and script.call is not None else None
    table = _table(job, launch, script)
    if isinstance(table, Unknown):
        for key in _IN_THE_CONFIG:
            draft.put(key, table)
        clients.read_without_config(draft, direct, table, native)
        native["config"] = encode(table)
        return DeepSpeedJob(driver_input=native, script=direct, launch=launch)
    config = DeepSpeedConfig(draft, table, job.given)
    job.used |= config.used
    draft.release = config.release
    if direct is not None:
        from cfgx.translator.deepspeed.loop import read_changes

        read_changes(draft, direct)
        _default_unfilled(config)
    config.read_precision()
    config.read_zero()
    config.read_clipping()
    replicas = _read_layout(config)
    # DeepSpeed asks an mpu for the data-parallel size, and otherwise counts every rank.
    replicas = 1 if direct and direct.argument("mpu") is not None else replicas
    sections.read_batch(config, replicas, direct.counts.batch if direct else {})
    native["optimizer"], native["no_decay"] = clients.read_optimizer(config, direct)
    native["scheduler"] = clients.read_scheduler(config, direct)
    _read_recompute(config, launch)
    config.read_reporting()
    config.close()
    if direct is not None:
        from cfgx.translator.deepspeed.loop import read_loop
        from cfgx.translator.pytorch.schedulers import report_overridden_rate

        solve_batch(draft)
        read_loop(draft, direct)
        report_overridden_rate(draft, direct.run)
    complete_input(native, config, script)
    return DeepSpeedJob(driver_input=native, deepspeed_config=config, script=direct, launch=launch)


def _launch(job: Job, draft: Draft) -> Launch | None:
    if job.kind != "shell":
        return None
    launches = [launch for launch in job.launches if launch_score(job, launch)] or job.launches
    if not launches:
        raise CfgxError(
            "no-launch",
            "the script starts no Python program",
            Position(job.source.path),
            "Give the config file instead of the script.",
        )
    launch = job.choose(launches)
    draft.take("parallel.world", draft.state(f"{launch.launcher} ranks", launch.world, launch.world_position))
    if isinstance(launch.ranks_per_node, int) and launch.world == draft.plan.parallel.world:
        draft.put(
            "parallel.ranks_per_node", launch.ranks_per_node, draft.settings[f"{launch.launcher} ranks"]
        )
    return launch


def _script(job: Job, launch: Launch | None) -> DeepSpeedScript | None:
    source = job.script(launch) if launch else None
    if job.kind == "python":
        source = job.source
    if source is None or (launch is not None and "deepspeed" not in source.text):
        return None
    from cfgx.translator.deepspeed.script import DeepSpeedScript

    try:
        return DeepSpeedScript(job, source, launch)
    except CfgxError as error:
        if launch is None:
            raise
        job.findings.append(error.finding.as_warning("the train script is not read"))
        return None


def _table(job: Job, launch: Launch | None, script: DeepSpeedScript | None) -> Table | Unknown:
    if job.kind not in ("shell", "python"):
        return load_source(job, job.source)
    passed = script.config() if script is not None else None
    word = config_word(launch) if launch is not None else None
    if (
        launch is not None
        and word is not None
        and not isinstance(passed, Table)
        and not (script is not None and script.changes_config(word.shown))
    ):
        return load_launch_config(job, launch, word)
    if not isinstance(passed, Table) and (source := job.files.read(job.given.get(CONFIG_INPUT, ""))):
        job.used.add(CONFIG_INPUT)
        return load_source(job, source)
    if passed is None:
        return missing_config("cannot find the job's DeepSpeed config", Position(job.source.path))
    return passed


def _read_layout(config: DeepSpeedConfig) -> Any:
    """Put the degrees that the config states, and return the AutoTP size."""
    draft = config.draft
    if sequence := config.leaves.get("sequence_parallel_size"):
        draft.take("parallel.context", sequence)
        if data := config.leaves.get("data_parallel_size"):
            draft.take("parallel.data", data)
    config.mark_inert("pipeline.stages", "the PipelineModule decides the number of stages")
    if tensor := config.leaves.get("tensor_parallel.autotp_size"):
        return draft.put("parallel.tensor", compute(lambda size: max(1, size or 1), tensor.value), tensor)
    return 1


def _read_recompute(config: DeepSpeedConfig, launch: Launch | None) -> None:
    draft = config.draft
    interval = config.leaves.get("pipeline.activation_checkpoint_interval")
    if interval is not None and draft.get("parallel.pipeline") != 1:
        draft.put(
            "recompute.mode", compute(lambda layers: "full" if layers else "none", interval.value), interval
        )
    words = [word.shown for word in launch.arguments] if launch else []
    if not draft.has("recompute.mode") and launch and "--gradient_checkpointing" in words:
        at = words.index("--gradient_checkpointing")
        on = "".join(words[at + 1 : at + 2]).lower() != "false"
        draft.put(
            "recompute.mode",
            "full" if on else "none",
            draft.state(words[at], on, launch.arguments[at].position),
        )
    tuning = config.under("activation_checkpointing")
    if tuning and draft.get("recompute.mode") in (None, "none"):
        note = "this section only configures activation recomputation; the model's code has to turn it on"
        config.mark_inert("activation_checkpointing", note)


def _default_unfilled(config: DeepSpeedConfig) -> None:
    """With nobody to fill it, "auto" in a validated section stands for the default."""
    for path in sorted(config.autos):
        if path.startswith(("fp16.", "bf16.", f"{ZERO}.")) and is_validated(path, config.release):
            leaf = config.leaves.pop(path)
            config.draft.mark(leaf, "inert", 'nothing replaces "auto", so the default applies')
            config.overruled.add(path)
            config.autos.remove(path)
