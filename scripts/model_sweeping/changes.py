"""Jobs that differ from a base job in one Megatron flag, or in one key of its config.json."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cfgx.schemas.keys import Key, schema
from cfgx.translator.reading import Reading
from tests.models import cases

INPUTS = Path(__file__).with_name("inputs.json")
"""What the installed frameworks say of their settings. `--refresh` writes it."""

_EXPERTS = "--num-experts 4 --moe-router-topk 2 --moe-ffn-hidden-size 24"
# The first gets every flag. The others get those that the model's code reads, or that are labelled so.
FLAG_BASES = {
    "gpt2": "--hidden-dropout 0.1 --attention-dropout 0.1",
    "llama": f"{cases.FLAGS['llama 3.2']} --window-size 7,0",
    "qwen3_moe": f"{cases.GATED} {_EXPERTS} --qk-layernorm --moe-aux-loss-coeff 0.02"
    " --position-embedding-type yarn --rotary-scaling-factor 4 --yarn-original-max-position-embeddings 16",
    "deepseek_v3": f"{cases.LLAMA} {cases.LATENT} {_EXPERTS} --num-experts 8 --moe-router-topk 4"
    " --moe-shared-expert-intermediate-size 24 --moe-layer-freq [0,1] --moe-router-score-function sigmoid"
    " --moe-router-num-groups 4 --moe-router-group-topk 2"
    " --rotary-scaling-factor 4 --original-max-position-embeddings 16",
    "bert": "--hidden-dropout 0.1 --attention-dropout 0.1",
}
_WINDOWED = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 0}
_ROUTED = {"num_experts": 4, "num_experts_per_tok": 2}
CONFIG_BASES = {
    **cases.CONFIGS,
    "qwen3 with a window": cases.CONFIGS["qwen3"] | _WINDOWED,
    "qwen3_moe": cases.CONFIGS["qwen3_moe"] | _ROUTED,
    "deepseek_v3": cases.CONFIGS["deepseek_v3"]
    | {"n_routed_experts": 8, "num_experts_per_tok": 4, "n_group": 4, "topk_group": 2},
}
# These also get the keys that every class has, and saves only where they are not the default.
_WITH_COMMON_KEYS = ("gpt2", "llama 2", "megatron-bert")

# Where the type and the choices do not tell which values are valid.
_FLAG_VALUES = {
    "--linear-attention-freq": ["2"],
    "--moe-layer-freq": ["2", "[1,1]", "[0,0]"],
    "--no-rope-freq": ["2"],
    "--window-attn-skip-freq": ["2"],
    "--window-size": ["3,0", "7,7"],
    "--hybrid-layer-pattern": ["*-"],
    "--hybrid-override-pattern": ["*-"],
    "--spec": ["local"],
    "--csa-compress-ratios": ["[0,4]"],
    "--cuda-graph-modules": ["attn"],
    "--pad-packed-seq-alignment": ["max"],
    "--pipeline-model-parallel-layout": ["EttL"],
    "--split": ["8,1,1"],
    "--kv-channels": ["8"],
    "--padded-vocab-size": ["256"],
    "--activation-func-clamp-value": ["0.01"],
    "--max-seq-length-per-sample": ["64"],
}
_ACTIVATIONS = ["gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "quick_gelu", "relu", "silu", "swish"]
_LINEAR = {"rope_type": "linear", "factor": 2.0}
_KEY_VALUES: dict[str, list[Any]] = {
    "activation_function": _ACTIVATIONS,
    "hidden_act": _ACTIVATIONS,
    "architectures": [["AutoModelForSequenceClassification"]],
    "model_type": ["llama", "mistral", "qwen2", "gemma"],
    "position_embedding_type": ["relative_key"],
    "pruned_heads": [{"0": [1]}],
    "rope_scaling": [_LINEAR, None],
    "rope_type": ["default", "linear", "dynamic", "yarn"],
    "type": ["default", "linear", "dynamic"],
    "layer_types": [["sliding_attention", "full_attention", "sliding_attention"]],
    "mlp_only_layers": [[1]],
    "sliding_window": [4, None],
    "q_lora_rank": [10, None],
    "torch_dtype": ["bfloat16"],
    "chunk_size_feed_forward": [8],
}


class Change(NamedTuple):
    base: str
    """A name in FLAG_BASES, or one in CONFIG_BASES and the release of Transformers, as in `qwen3@5`."""
    setting: str
    value: str
    job: Any
    """Megatron's flags as text, or a config."""

    def __str__(self) -> str:
        return f"{self.name} in {self.base}"

    @property
    def name(self) -> str:
        return f"{self.setting} {self.value}".strip()

    @property
    def side(self) -> str:
        """Who builds the model: `megatron`, or Transformers `4` or `5`."""
        return self.base.partition("@")[2] or "megatron"

    def read(self) -> Reading:
        if self.side != "megatron":
            return cases.trainer_job(self.job)
        return cases.megatron_job(self.job, "bert" if self.base == "bert" else "gpt")

    def for_the_framework(self) -> Any:
        """As the user wrote it, and not as cfgx reads it."""
        return (
            shlex.split(f"{cases.SIZES} {cases.RECIPE} {self.job}") if self.side == "megatron" else self.job
        )


@cache
def inputs() -> dict[str, Any]:
    return json.loads(INPUTS.read_text())


def bases() -> Iterator[Change]:
    """The unchanged jobs."""
    for name, flags in FLAG_BASES.items():
        yield Change(name, "", "", shlex.join(f"--num-layers 2 {flags}".split()))
    for side in "45":
        for name, config in inputs()[side]["saved"].items():
            yield Change(f"{name}@{side}", "", "", config)


def changes_of(base: Change) -> Iterator[Change]:
    return _flag_changes(base) if base.side == "megatron" else _key_changes(base)


def _flag_changes(base: Change) -> Iterator[Change]:
    words, read = base.for_the_framework(), set(inputs()["megatron"]["read"])
    for key in map(schema("megatron").__getitem__, inputs()["megatron"]["flags"]):
        counts = key.dest in read or key.topic in ("model", "moe", "loss")
        if not counts and base.base != next(iter(FLAG_BASES)):
            continue
        places = [at for at, word in enumerate(words) if word == key.name]
        if key.nargs == 0 and places:
            kept = [word for word in shlex.split(base.job) if word != key.name]
            if key.name in base.job.split():
                yield Change(base.base, key.name, "removed", shlex.join(kept))
        elif key.nargs == 0:
            for spelling in key.spellings if key.action == "boolean" else [key.name]:
                yield Change(base.base, spelling, "", f"{base.job} {spelling}")
        else:
            for value in _flag_values(key, words[places[-1] + 1] if places else key.default):
                flag = shlex.join([key.name, *value.split()])
                yield Change(base.base, key.name, value, f"{base.job} {flag}")


def _flag_values(key: Key, current: Any) -> list[str]:
    if isinstance(current, tuple):
        current = current[0] if current else None
    if key.name in _FLAG_VALUES or key.choices:
        return [str(each) for each in _FLAG_VALUES.get(key.name, key.choices) if str(each) != str(current)]
    if key.type not in ("int", "float"):
        return ["other"]
    number = _other_number((int if key.type == "int" else float)(current or 0))
    return [" ".join([str(number)] * (key.nargs if isinstance(key.nargs, int) else 1))]


def _other_number(number: float) -> float:
    if isinstance(number, int):
        return 2 * abs(number) or 2
    return number / 2 or 0.25


def _key_changes(base: Change) -> Iterator[Change]:
    common = inputs()[base.side]["common"] if base.base.partition("@")[0] in _WITH_COMMON_KEYS else {}
    for key, current in (common | base.job).items():
        if key in base.job and key != "model_type":
            rest = {name: value for name, value in base.job.items() if name != key}
            yield Change(base.base, key, "removed", rest)
        for value in _key_values(key, current):
            yield Change(base.base, key, _shown(value), base.job | {key: value})
        for inner in current if key.startswith("rope_") and isinstance(current, dict) else ():
            for value in _key_values(inner, current[inner]):
                job = base.job | {key: current | {inner: value}}
                yield Change(base.base, f"{key}.{inner}", _shown(value), job)


def _key_values(key: str, current: Any) -> list[Any]:
    if key in _KEY_VALUES or key == "dtype":
        return [each for each in _KEY_VALUES.get(key, _KEY_VALUES["torch_dtype"]) if each != current]
    if isinstance(current, bool):
        return [not current]
    if isinstance(current, int | float):
        # Some counts are valid only when they get smaller.
        return [_other_number(current), *([current // 2] if type(current) is int and current > 0 else [])]
    if current is None:
        return [3]
    return [] if isinstance(current, dict) else ["other"]


def _shown(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
