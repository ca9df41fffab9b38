import json
from functools import cache
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

import cfgx
from cfgx.cli.running import run
from cfgx.reference.json_schemas import NAMES, json_schema

EXAMPLES = Path(__file__).parents[2] / "examples"


@cache
def validator(name):
    return Draft202012Validator(json_schema(name))


def as_json(value):
    return json.loads(json.dumps(value))


@pytest.mark.parametrize("name", [*NAMES, "deepspeed@0.14.4", "colossalai@0.3.0"])
def test_the_command_prints_a_valid_schema(name, capsys):
    assert run(["schema", name]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["$schema"] == Draft202012Validator.META_SCHEMA["$id"]
    assert printed["properties"]
    Draft202012Validator.check_schema(printed)


def test_an_unknown_name_gets_a_suggestion(capsys):
    assert run(["schema", "deepsped"]) == 2
    assert "Did you mean deepspeed?" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["megatron", "deepspeed", "colossalai", "colossalai-gpc", "huggingface"])
def test_what_show_prints_is_a_plan_and_what_convert_writes_is_a_config(name, tmp_path):
    plan = as_json(cfgx.show(EXAMPLES / name, world_size=32).to_json())["plan"]
    validator("plan").validate(plan)
    written = cfgx.convert(EXAMPLES / name, "deepspeed", world_size=32, output=tmp_path, verify=False)
    assert written.files
    validator("deepspeed").validate(json.loads((tmp_path / "ds_config.json").read_text()))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deepspeed", (EXAMPLES / "huggingface" / "ds_config.json").read_text()),
        ("deepspeed", '{"zero_optimization": {"reduce_bucket_size": 5e8, "cpu_offload": true}}'),
        ("deepspeed", '{"zero_optimization": true, "bfloat16": {"enabled": true}}'),
        ("deepspeed", '{"optimizer": {"type": "adamw", "params": {"lr": "auto", "betas": "auto"}}}'),
        ("deepspeed", '{"optimizer": {"type": "SGD", "params": {"lr": 0.1, "momentum": 0.9}}}'),
        ("deepspeed", '{"optimizer": {"type": "Adam", "params": {"torch_adam": true, "fused": true}}}'),
        (
            "deepspeed",
            '{"my_app": {"epochs": 3}, "method": "zero", "checkpoint": {"tag_validation": "Warn"}}',
        ),
        ("deepspeed@0.14.4", '{"zero_optimization": {"mics_shard_size": 8}}'),
        (
            "megatron",
            "MODEL_ARGS: {--lr: 1e-4, --bf16: true, --num-layers: '${LAYERS}', --data-path: [1, a]}",
        ),
        ("megatron", "language_model: {num_layers: 24, activation_func: swiglu}"),
        ("huggingface", "{learning_rate: 1e-4, bf16: true, model_name_or_path: gpt2}"),
        ("accelerate", "{distributed_type: DEEPSPEED, num_processes: 8, deepspeed_config: {zero_stage: 2}}"),
        ("colossalai", "GeminiPlugin: {max_norm: 1.0, precision: bf16}"),
        (
            "colossalai-gpc",
            '{"BATCH_SIZE": 8, "MY_OWN": 1, "parallel": {"pipeline": 2, "tensor": {"size": 2}}}',
        ),
        ("paddle", '{"per_device_train_batch_size": 2, "bf16": true}'),
    ],
)
def test_it_passes(name, text):
    validator(name).validate(json.loads(text) if name.startswith("deepspeed") else yaml.safe_load(text))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("deepspeed", {"gradient_cliping": 1.0}),
        ("deepspeed", {"gradient_clip": 1.0}),
        ("deepspeed", {"gradient_acumulation_step": 1}),
        ("deepspeed", {"zero_optimisation": {"stage": 2}}),
        ("deepspeed", {"zero_optimizer": {"stage": 2}}),
        ("deepspeed", {"trainBatchSize": 8}),
        ("deepspeed", {"FP16": {"enabled": True}}),
        ("deepspeed", {"fp16": {"enable": True}}),
        ("deepspeed", {"fp16": True}),
        ("deepspeed", {"activation_checkpointing": {"partition_activation": True}}),
        ("deepspeed", {"zero_optimization": {"stage": 4}}),
        ("deepspeed", {"zero_optimization": {"offload_optimizer": {"device": "gpu"}}}),
        ("deepspeed", {"train_batch_size": "eight"}),
        ("deepspeed", {"train_batch_size": 1.5}),
        ("deepspeed", {"optimizer": {"type": "Adamm"}}),
        ("deepspeed", {"optimizer": {"type": "adam", "params": {"weight_decy": 0.1}}}),
        ("deepspeed", {"scheduler": {"type": "WarmupLR", "params": {"total_num_steps": 9}}}),
        ("deepspeed@0.20.3", {"sparse_attention": {}}),
        ("deepspeed@0.20.3", {"zero_optimization": {"mics_shard_size": 8}}),
        ("megatron", {"MODEL_ARGS": {"--clip-gard": 1}}),
        ("megatron", {"language_model": {"num_layers": "many"}}),
        ("huggingface", {"learning_rate": "high"}),
        ("accelerate", {"num_processes": "many"}),
        ("colossalai", {"GeminiPlugin": {"max_nrom": 1}}),
        ("colossalai-gpc", {"parallel": {"tensor": {"mode": "4d"}}}),
        ("paddle", {"max_steps": []}),
        ("plan", {"batch": {"micro": 0}}),
        ("plan", {"precision": {"dtype": "fp64"}}),
    ],
)
def test_it_flags(name, config):
    assert not validator(name).is_valid(config)
