"""What is known of the job that trained a checkpoint, in the Plan's terms."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.checkpoints.state import JobRecord, RunState
from cfgx.checks.resuming.drift import CONSEQUENCES, GROUP_KEYS, RATES, SCHEDULE, has_schedule
from cfgx.checks.resuming.places import own_checkpoint
from cfgx.job.job import LAUNCH_FILE
from cfgx.schemas.plan import KEYS
from cfgx.translator.ledger import plain
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading

_MEGATRON_ARGUMENTS = """
    micro_batch_size global_batch_size rampup_batch_size step_batch_size_schedule train_iters train_samples
    lr min_lr lr_decay_style lr_decay_iters lr_decay_samples lr_warmup_fraction lr_warmup_iters
    lr_warmup_samples lr_warmup_init lr_wsd_decay_style lr_wsd_decay_iters lr_wsd_decay_samples
    seed data_path train_data_path mock_data split dataloader_type no_data_sharding eod_mask_loss
    reset_position_ids reset_attention_mask seq_length
""".split()  # noqa: SIM905


def record_of(state: RunState) -> JobRecord:
    """A converted checkpoint's own settings are those of the job that it was written for."""
    if state.record is not None:
        return state.record
    saver = saving_job(state)
    return (_of_job(saver, CONSEQUENCES) if saver else {}) | own_record(state)


def own_record(state: RunState) -> JobRecord:
    """What the framework's own files hold."""
    record = {key: [state.settings[key]] for key in CONSEQUENCES if state.settings.get(key) is not None}
    record = _of_megatron(state.native.get("args", {})) | record
    for key in (*GROUP_KEYS, RATES):
        values = [value for group in state.groups if (value := _in_group(group.settings, key)) is not None]
        if key == "optimizer.weight_decay" and any(values):  # groups without decay are the exception
            values = list(filter(None, values))
        if values:
            record[key] = list(dict.fromkeys([*values, *record.get(key, ())]))
    return record


def saving_job(state: RunState) -> Reading | None:
    """The written job in whose OUTPUT_DIR the checkpoint lies."""
    step = state.folder.resolve()
    for folder in step.parents[1:3]:  # DeepSpeed's tag is one level further down
        if (folder / LAUNCH_FILE).is_file():
            with suppress(CfgxError):
                job = read_job(str(folder / LAUNCH_FILE), Files())
                if (own := own_checkpoint(job)) and own.path.parent.resolve() in step.parents:
                    return job
    return None


def _in_group(group: Mapping[str, Any], key: str) -> Any:
    if key in ("optimizer.beta1", "optimizer.beta2"):
        return (group.get("betas") or (None, None))[key == "optimizer.beta2"]
    return group.get({"optimizer.lr": "initial_lr", RATES: "lr"}.get(key, key.removeprefix("optimizer.")))


def _of_job(job: Reading, keys: Iterable[str]) -> JobRecord:
    values: dict[str, Any] = {key: plain(value) for key in KEYS if (value := job.plan.get(key)) is not None}
    record = {key: [values[key]] for key in keys if key in values}
    if has_schedule(job):
        record[SCHEDULE] = [{key: value for key, value in values.items() if key.startswith("schedule.")}]
    return record


def _of_megatron(args: Mapping[str, Any]) -> JobRecord:
    """Its saved arguments are read as a job's flags, so that both mean the same by each."""
    if "seed" not in args:
        return {}
    stated = {name: args.get(name) for name in _MEGATRON_ARGUMENTS}
    stated["no_data_sharding"] = args.get("data_sharding") is False
    if stated["train_samples"]:  # Megatron has filled in the other
        stated["train_iters"] = None
    words = ["torchrun", "--nproc_per_node", "1", "pretrain_gpt.py"]
    for name, value in stated.items():
        if value is not None and value is not False and (value or not name.startswith("lr_warmup")):
            values = [] if value is True else value if isinstance(value, list | tuple) else [value]
            words += [f"--{name.replace('_', '-')}", *map(str, values)]
    record = {
        f"model.{name}": [args[name]] for name in ("hidden_dropout", "attention_dropout") if name in args
    }
    with suppress(CfgxError):
        job = read_job("saved.sh", Files({"saved.sh": shlex.join(words)}, disk=False), dialect="megatron")
        record |= _of_job(job, [key for key in CONSEQUENCES if key.startswith(("data.", "batch.ramp"))])
    return record
