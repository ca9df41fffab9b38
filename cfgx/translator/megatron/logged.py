"""The flags that give the `args` which Megatron printed in its log."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from cfgx.base.values import Position, Table
from cfgx.job.forms.logs import python_value
from cfgx.job.job import Job
from cfgx.schemas import releases
from cfgx.schemas.keys import Key, schema
from cfgx.syntax.shell import Word
from cfgx.translator.draft import Draft
from cfgx.translator.megatron.flags import effect_of

# Megatron prints `args` after its validation has filled these in, and refuses some of the pairs as flags.
_COPIED_FROM = {
    "encoder_num_layers": "num_layers",
    "encoder_seq_length": "seq_length",
    "start_weight_decay": "weight_decay",
    "end_weight_decay": "weight_decay",
    "eval_global_batch_size": "global_batch_size",
    "eval_micro_batch_size": "micro_batch_size",
    "moe_ffn_hidden_size": "ffn_hidden_size",
    "add_qkv_bias": "add_bias_linear",
    "inprocess_active_world_size": "world_size",
    "expert_tensor_parallel_size": "tensor_model_parallel_size",
    "tensor_parallel_num_weight_shards": "tensor_model_parallel_size",
    "tensor_parallel_num_sequence_shards": "tensor_model_parallel_size",
    "expert_tensor_parallel_num_weight_shards": "expert_tensor_parallel_size",
}
_OF_THE_RUN = (
    r"_.*|(?:local_)?rank|world_size|params_dtype|(?:data|batch)_parallel_size|(?:consumed|skipped)_\w+|exit_signal"
    r"|(?:transformer|virtual)_pipeline_model_parallel_size|use_dist_ckpt|\w*gtp_\w+|padded_vocab_size"
    r"|ds_pipeline_enabled|curr_iteration|iteration"
)
"""What Megatron works out or keeps track of. No flag sets it."""
_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "uint8": "fp8"}


def logged_words(job: Job, draft: Draft, logged: Table) -> list[Word]:
    """Only what differs from the defaults of the release whose arguments are most like the log's."""
    values = {name: _value(text) for name, text in logged.items()}
    job.release = job.release or _release(values, is_whole=job.form is not None and job.form.unseen is None)
    release = releases.MDS if values.get("deepspeed") is True else job.release
    keys: dict[str, list[Key]] = {}
    for key in sorted(schema("megatron"), key=lambda key: not key.exists_in(release)):
        keys.setdefault(key.at(release).dest, []).append(key.at(release))
    if isinstance(values.get("world_size"), int):
        draft.take(
            "parallel.world", draft.state("world_size", values["world_size"], logged.where("world_size"))
        )
    words = []
    for name, value in values.items():
        position = logged.where(name) or Position(job.source.path)
        if value is None or re.fullmatch(_OF_THE_RUN, name) or _is_filled_in(name, values):
            continue
        if name in keys:
            words += [Word((text,), position) for text in _texts(keys[name], value)]
        elif value:
            setting = draft.state(name, value, position)
            draft.mark(
                setting, "unknown", "not an argument of Megatron; the log does not say if it is a default"
            )
    return words


def _value(text: str) -> Any:
    if dtype := re.fullmatch(r"torch\.(\w+)", text):
        return _DTYPES.get(dtype[1], text)
    member = re.fullmatch(r"(?:[A-Z][a-z]+)+(?:Backend|Scope|Type|Mode)\.(\w+)", text)
    return member[1] if member else python_value(text)


def _release(values: Mapping[str, Any], *, is_whole: bool) -> str:
    shared: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for key in schema("megatron"):
        if "entry-point" not in key.marks:
            sizes.update(key.releases)
            shared.update(key.releases if key.dest in values else ())
    newest_first = (*reversed(releases.known("megatron")), releases.MDS)
    return max(newest_first, key=lambda each: 2 * shared[each] - (sizes[each] if is_whole else 0))


def _is_filled_in(name: str, values: Mapping[str, Any]) -> bool:
    value = values[name]
    if values.get("decoder_seq_length") is not None and name in ("seq_length", "encoder_seq_length"):
        return name == "seq_length"
    if name in _COPIED_FROM:
        return bool(value == values.get(_COPIED_FROM[name]))
    if name == "global_batch_size":
        return values.get("_is_global_batch_size_explicitly_specified") is False and bool(
            values.get("step_batch_size_schedule")
        )
    if name == "accumulate_allreduce_grads_in_fp32":
        return values.get("bf16") is True and values.get("deepspeed") is not True
    return name == "dataloader_type" and value == "single"


def _texts(keys: list[Key], value: Any) -> Iterator[str]:
    key = keys[0]
    if key.nargs == 0:
        spellings = (name for each in keys for name in each.spellings if effect_of(each, name) is value)
        if value != bool(key.default) and (spelling := next(spellings, None)):
            yield spelling
        return
    items = list(value) if isinstance(value, list | tuple) else [value]
    default = list(key.default) if isinstance(key.default, tuple) else [key.default]
    if items and items != default and list(map(str, items)) != list(map(str, default)):
        yield key.name
        yield from map(str, items) if key.nargs is not None or len(items) == 1 else [str(value)]
