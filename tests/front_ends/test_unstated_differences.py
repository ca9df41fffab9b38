"""Differences that only one job states, or that are not arguments, and earlier releases' defaults."""

import pytest

import cfgx
from tests.jobs import checked, read, values

TRAINER = "--model_name_or_path acme/base --output_dir out --max_steps 100 --bf16 True"
TRAINER += " --per_device_train_batch_size 2"
SCRIPT = f"torchrun --nproc_per_node 4 tune.py {TRAINER} --data_path tickets.json"
TRL = f"trl sft {TRAINER} --dataset_name tickets --dtype bfloat16 --num_processes 4"
FACTORY = f"{TRAINER} --stage sft --do_train --dataset tickets --template default"
SWIFT = "--model acme/base --dataset tickets --torch_dtype bfloat16"
INFONCE = f"swift sft {SWIFT} --max_steps 100 --task_type embedding --loss_type infonce"
COLOCATED = "--reward_funcs accuracy --use_vllm true --vllm_mode colocate --num_generations 2"


def same(folder, *commands):
    for name, command in zip("ab", commands, strict=True):
        (folder / f"{name}.sh").write_text(f"{command}\n")
    return cfgx.diff(folder / "a.sh", folder / "b.sh").same_training


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (f"{SCRIPT} --use_lora True", "--lora_alpha 64"),
        (f"{SCRIPT} --lora_r 8", "--use_dora True"),
        (f"{SCRIPT} --lora_r 8", "--modules_to_save lm_head"),
        (f"{SCRIPT} --freeze_vit True", "--freeze_llm True"),
        (TRL, "--chat_template_path other.jinja"),
        (TRL, "--shuffle_dataset"),
    ],
)
def test_an_option_of_one_job_is_a_difference(command, option, tmp_path):
    assert same(tmp_path, command, f"{command} {option}") is not True
    assert same(tmp_path, f"{command} {option}", f"{command} {option} --logging_steps 3") is True


@pytest.mark.parametrize("command", ["swift sft --max_steps 100", "megatron sft --train_iters 100"])
@pytest.mark.parametrize(("variable", "expected"), [("MAX_PIXELS=50176", False), ("NCCL_DEBUG=INFO", True)])
def test_ms_swift_reads_some_variables_as_settings(command, variable, expected, tmp_path):
    command = f"NPROC_PER_NODE=2 {command} {SWIFT}"
    assert same(tmp_path, command, f"{variable} {command}") is expected


@pytest.mark.parametrize(("switch", "expected"), [("", False), ("INFONCE_USE_BATCH=false", True)])
def test_infonce_takes_its_negatives_from_one_micro_step(switch, expected, tmp_path):
    cuts = (f"{switch} NPROC_PER_NODE={ranks} {INFONCE} --per_device_train_batch_size 4" for ranks in (4, 2))
    assert same(tmp_path, *cuts) is expected


@pytest.mark.parametrize(
    "command",
    [
        f"NPROC_PER_NODE=4 swift rlhf --rlhf_type grpo {SWIFT} {COLOCATED}",
        f"trl grpo {TRAINER} --dataset_name tickets --num_processes 4 {COLOCATED}",
    ],
)
@pytest.mark.parametrize(("size", "expected"), [(2, []), (8, ["error"])])
def test_vllm_tensor_size_has_to_divide_the_ranks(command, size, expected):
    findings = checked({"run.sh": f"{command} --vllm_tensor_parallel_size {size}\n"})
    assert [each.severity for each in findings if each.severity != "info"] == expected


@pytest.mark.parametrize(
    ("command", "pin", "length", "mean"),
    [
        ("torchrun --nproc_per_node 2 src/train_bash.py", "", 1024, "micro-batch"),
        ("torchrun --nproc_per_node 2 src/train_bash.py --max_source_length 512", "", "?", "micro-batch"),
        ("NPROC_PER_NODE=2 llamafactory-cli train --visual_inputs", "", 1024, "micro-batch"),
        ("NPROC_PER_NODE=2 llamafactory-cli train", "llamafactory==0.9.0", 1024, "micro-batch"),
        ("NPROC_PER_NODE=2 llamafactory-cli train", "llamafactory==0.9.5", 2048, "token"),
    ],
)
def test_an_earlier_llamafactory_has_its_own_defaults(command, pin, length, mean):
    files = {"run.sh": f"{command} {FACTORY} --gradient_accumulation_steps 2\n", "requirements.txt": pin}
    expected = {"model.sequence": length, "batch.loss_mean": mean}
    assert values(read(files), expected) == expected


@pytest.mark.parametrize(
    "command",
    [
        f"python src/train_bash.py {FACTORY} --finetuning_type freeze --num_layer_trainable 3",
        "NPROC_PER_NODE=2 swift sft --model_type qwen-7b --sft_type full --deepspeed default-zero3",
    ],
)
def test_an_earlier_release_keeps_its_own_arguments(command):
    codes = {each.code for each in checked({"run.sh": f"{command}\n"})}
    assert codes.isdisjoint({"unknown-setting", "front-end-refuses"})
