"""Logging, evaluation, and where a run saves and loads."""

from __future__ import annotations

from cfgx.base.patterns import lazy_pattern
from cfgx.codegen.shell import ShellCode
from cfgx.frameworks.megatron import HAS_PRETRAINED_CHECKPOINT
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.megatron.read_batch import BATCH_SCHEDULE
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.megatron.spellings import current_flag
from cfgx.translator.resuming import START
from cfgx.translator.starting_weights import starting_weights

_GROUP = "OTHER"
_OUTPUT = ShellCode('"$OUTPUT_DIR"')
_USUAL_INTERVAL = 1000
_LEFT_ALONE = "the source's own folder is left as it is"
# They name folders that the source writes into. Without them, Megatron uses the folder of --save.
OWN_FOLDERS = ("--wandb-save-dir", "--non-persistent-global-ckpt-dir")
_REPLACED = {
    **dict.fromkeys(
        ("--load", "--pretrained-checkpoint", "--finetune", "--no-load-optim", "--ckpt-step"),
        "the job continues from the converted checkpoint",
    ),
    "--override-ckpt-iteration": "the converted checkpoint has its own step",
    "--exit-on-missing-checkpoint": "the job stops if the converted checkpoint is missing",
    "--use-checkpoint-args": "a converted checkpoint holds no flags",
    "--use-checkpoint-opt_param-scheduler": "the flags give the schedule",
    "--ckpt-format": "Megatron loads the format that it saves, so the job saves torch_dist",
    "--overlap-param-gather-with-optimizer-step": "a speed option that Megatron rejects with torch_dist",
}
_LENGTH = lazy_pattern(r"--(?:train|lr-decay|lr-warmup)-(?:iters|samples|fraction|style)")
_TRACKER = "latest_checkpointed_iteration.txt"
_CHOOSE_LOAD = [
    "LOAD=$OUTPUT_DIR",
    f"if [[ -n ${START} && ! -f $LOAD/{_TRACKER} ]]; then",
    f"    LOAD=${START}",
    f'    [[ -f $LOAD/{_TRACKER} ]] || {{ echo "$LOAD holds no checkpoint" >&2; exit 1; }}',
    "fi",
]


def write_run(script: MegatronScript, *, resumes_itself: bool) -> None:
    """Call it once the data is written. `resumes_itself`: the program looks for its own checkpoints."""
    _write_value(script, "--log-interval", "run.log_interval")
    _write_evaluation(script)
    _write_trackers(script)
    _write_starting_weights(script)
    _write_saving(script)
    (_write_continuing if script.output.continues else _write_loading)(script, resumes_itself)
    for flag in OWN_FOLDERS:
        if flag in script.source:
            script.output.carry(script.source[flag], "OUTPUT_DIR", "equivalent", _LEFT_ALONE)


def _write_value(script: MegatronScript, flag: str, key: PlanKey) -> None:
    if not script.keep(_GROUP, flag, key) and script.is_known(key):
        script.add(_GROUP, flag, script.plan.get(key), keys=key)


def _write_evaluation(script: MegatronScript) -> None:
    data, run = script.plan.data, script.plan.run
    has_samples = data.valid_blend or (
        data.split[1] if data.split else data.blend_file or data.kind == "mock"
    )
    keeps_data = script.has_megatron_source and "DATA_PATH" not in script.output.inputs
    if keeps_data or (has_samples and run.eval_steps):
        _write_value(script, "--eval-interval", "run.eval_interval")
        _write_value(script, "--eval-iters", "run.eval_steps")
    else:
        script.add(_GROUP, "--eval-iters", 0)
        if run.eval_steps == 0:
            script.output.exact(("run.eval_interval", "run.eval_steps"), "--eval-iters")


def _write_trackers(script: MegatronScript) -> None:
    output = script.output
    if script.is_known("run.tensorboard") or script.is_unknown("run.tensorboard"):
        script.add(
            _GROUP, "--tensorboard-dir", ShellCode('"$OUTPUT_DIR/tensorboard"'), keys="run.tensorboard"
        )
        output.requirements.append("tensorboard")
    _write_value(script, "--wandb-project", "run.wandb_project")
    _write_value(script, "--wandb-exp-name", "run.wandb_name")
    if script.has("--wandb-project"):
        output.requirements.append("wandb")


def _write_starting_weights(script: MegatronScript) -> None:
    setting = starting_weights(script.output.reading)
    if setting is None or setting.schema_key in script.source:
        return
    why = "the weights that the source starts from, as a Megatron checkpoint"
    path = script.required("PRETRAINED_CHECKPOINT", None, why)
    # Unlike --load, it stops the job where the folder holds no checkpoint.
    flag = (
        "--pretrained-checkpoint" if HAS_PRETRAINED_CHECKPOINT.holds_in(script.output.release) else "--load"
    )
    script.add(_GROUP, flag, path)
    if flag == "--load":
        script.add(_GROUP, "--finetune")
        script.add(_GROUP, "--exit-on-missing-checkpoint")
    script.output.carry(setting, flag, note="it is a required input of the converted job")


def _write_saving(script: MegatronScript) -> None:
    script.add(_GROUP, "--save", _OUTPUT)
    script.output.equivalent("checkpoint.folder", "OUTPUT_DIR", _LEFT_ALONE)
    _write_value(script, "--save-interval", "checkpoint.save_interval")
    script.add(_GROUP, "--save-interval", _USUAL_INTERVAL)


def _write_continuing(script: MegatronScript, resumes_itself: bool) -> None:
    """The job starts from a converted checkpoint, which takes the place of all that the source loads."""
    output = script.output
    for setting in script.source.values():
        current = current_flag(setting.schema_key, output.reading.release)
        if current and current[1].name in _REPLACED and setting.value != "torch_dist":
            script.drop(current[0])
            output.carry(setting, START, "equivalent", _REPLACED[current[1].name])
    lengths = [
        lines.get(flag, "")
        for lines in script.arrays.groups.values()
        for flag in lines
        if _LENGTH.match(flag)
    ]
    if any("$" in line for line in lengths):  # the checkpoint cannot state what is only known at the start
        script.add("SCHEDULE", "--override-opt_param-scheduler")
    if resumes_itself:
        return
    script.preamble += _CHOOSE_LOAD
    script.add(_GROUP, "--load", ShellCode('"$LOAD"'))
    _report_batch_restarts(script)
    message = "the job's program is kept, so it lacks the written train.py's fixes for loading"
    hint = "It needs Transformer Engine or Apex to load a distributed optimizer, and cannot load SGD."
    may_lack_engine = script.has("--use-distributed-optimizer") and script.says("--transformer-impl", "local")
    if may_lack_engine or script.says("--optimizer", "sgd"):
        output.report("warning", "manual-restart", message, hint)


def _report_batch_restarts(script: MegatronScript) -> None:
    if script.has(BATCH_SCHEDULE):
        message = "Megatron's own program saves and exits each time that the batch grows"
        script.output.report("warning", "manual-restart", message, "Start it again until it has finished.")


def _write_loading(script: MegatronScript, resumes_itself: bool) -> None:
    """A Megatron source's --load is only read, so the job may start from it."""
    key: PlanKey = "checkpoint.load"
    only_resumes = "--load" in script.source and script.source["--load"].loads in ("own", "saved")
    if only_resumes and not resumes_itself:
        script.drop("--load")
        script.output.manual(key, "OUTPUT_DIR", "to continue the source's run, copy its checkpoints there")
    elif "--load" in script.source and script.carry(_GROUP, script.source["--load"]):
        script.output.exact(key, "--load")
        script.output.carry(script.source["--load"], "--load")
    if resumes_itself:
        return
    _report_batch_restarts(script)
    if script.has("--load", "--finetune"):
        message = "launch.sh starts from --load each time, and does not resume by itself"
        script.output.report("info", "manual-restart", message, "To resume, give it --load with OUTPUT_DIR.")
    else:
        script.add(_GROUP, "--load", _OUTPUT)
