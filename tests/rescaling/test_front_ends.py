"""Jobs of the front ends are rescaled in their own spelling."""

import pytest

from tests.jobs import read
from tests.rescaling.jobs import new_lines, rescaled

ZERO = '{"train_micro_batch_size_per_gpu": "auto", "zero_optimization": {"stage": 2}}'
FACTORY = (
    "model_name_or_path: acme/base\nstage: sft\ndo_train: true\nfinetuning_type: full\ndataset: tickets\n"
    "template: default\noutput_dir: out\nper_device_train_batch_size: 2\nmax_steps: 600\n"
)
AXOLOTL = (
    "base_model: acme/base\ndatasets:\n  - path: tickets\n    type: alpaca\nsequence_len: 2048\n"
    "micro_batch_size: 2\ngradient_accumulation_steps: 2\nlearning_rate: 2.0e-5\nmax_steps: 600\n"
)
MESH = (
    "fsdp_version: 2\nfsdp_config:\n  reshard_after_forward: true\ndp_shard_size: 4\ndp_replicate_size: 2\n"
)
SWIFT = "swift sft --model acme/base --dataset tickets --max_steps 600"
GRPO = "--model_name_or_path acme/base --dataset_name tickets --output_dir out --num_generations 8"
GRPO += " --per_device_train_batch_size 4 --gradient_accumulation_steps 2"
FOUR = "CUDA_VISIBLE_DEVICES=0,1,2,3"


def job(command, recipe=""):
    return {"run.sh": f"{command}\n", "job.yaml": recipe, "z2.json": ZERO}


@pytest.mark.parametrize(
    ("files", "to", "texts"),
    [
        (
            job(f"{FOUR} llamafactory-cli train job.yaml", f"{FACTORY}deepspeed: z2.json\n"),
            1,
            [
                "gradient_accumulation_steps: 4",
                "CUDA_VISIBLE_DEVICES=0 FORCE_TORCHRUN=1 llamafactory-cli train",
            ],
        ),
        (
            job("NPROC_PER_NODE=8 llamafactory-cli train job.yaml", FACTORY),
            16,
            ["per_device_train_batch_size: 1", "NPROC_PER_NODE=8 NNODES=2 llamafactory-cli train job.yaml"],
        ),
        (
            job(f"{FOUR} llamafactory-cli train job.yaml gradient_accumulation_steps=2", FACTORY),
            2,
            ["CUDA_VISIBLE_DEVICES=0,1 llamafactory-cli train job.yaml gradient_accumulation_steps=4"],
        ),
        (job(f"{FOUR} NPROC_PER_NODE=4 {SWIFT}"), 2, [f"CUDA_VISIBLE_DEVICES=0,1 NPROC_PER_NODE=2 {SWIFT}"]),
        (job(f"CUDA_VISIBLE_DEVICES=0 {SWIFT}"), 4, [f"{FOUR} NPROC_PER_NODE=4 {SWIFT}"]),
        (
            job(f"G=${{1:-0,1,2,3}}\nCUDA_VISIBLE_DEVICES=$G NPROC_PER_NODE=4 {SWIFT}"),
            2,
            ["G=${1:-0,1}", "NPROC_PER_NODE=2"],
        ),
        (
            job(f"NPROC_PER_NODE=4 {SWIFT} --loss_type infonce --gradient_accumulation_steps 1"),
            2,
            ["--per_device_train_batch_size 2"],
        ),
        (job(f"NPROC_PER_NODE=3 {SWIFT}"), 2, ["--gradient_accumulation_steps 9"]),
        (job(f"NPROC_PER_NODE=8 {SWIFT} --per_device_train_batch_size 4"), 4, ["accumulation_steps 2"]),
        (
            job(f"NPROC_PER_NODE=4 {SWIFT.replace('swift', 'megatron')} --micro_batch_size 4"),
            8,
            ["NPROC_PER_NODE=8 megatron sft", "--micro_batch_size 2"],
        ),
        (
            job("axolotl train job.yaml -- --num_processes 4", AXOLOTL),
            16,
            ["micro_batch_size: 1", "gradient_accumulation_steps: 1", "--num_processes 16 --num_machines 4"],
        ),
        (
            job("accelerate launch --num_processes 8 -m axolotl.cli.train job.yaml", AXOLOTL + MESH),
            4,
            ["gradient_accumulation_steps: 4", "dp_replicate_size: 1", "--num_processes 4"],
        ),
        (
            job(f"accelerate launch --num_processes 4 -m trl.scripts.grpo {GRPO} --steps_per_generation 4"),
            2,
            ["--gradient_accumulation_steps 4 --steps_per_generation 8"],
        ),
        (
            job(f"trl grpo {GRPO} --accelerate_config zero2"),
            4,
            ["steps 4 --accelerate_config zero2 --num_processes 4"],
        ),
        (
            job(f"trl grpo {GRPO} --config job.yaml", "num_processes: 4\n"),
            2,
            ["num_processes: 2", "--gradient_accumulation_steps 4"],
        ),
    ],
)
def test_the_batch_stays(files, to, texts):
    outcome = rescaled(files, to)
    assert [found.message for found in outcome.findings if found.severity == "error"] == []
    lines = "\n".join(new_lines(files, outcome))
    assert [text for text in texts if text not in lines] == [], lines
    before, after = read(files).plan, read(files | outcome.texts).plan
    assert (after.parallel.world, after.batch.global_) == (to, before.batch.global_)


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (
            job(f"export {FOUR}\nllamafactory-cli train job.yaml\naxolotl train next.yaml", FACTORY)
            | {"next.yaml": AXOLOTL},
            "other-launch",
        ),
        (job(f"CUDA_VISIBLE_DEVICES=$(seq -s, 0 3) NPROC_PER_NODE=4 {SWIFT}"), "manual-step"),
    ],
)
def test_visible_gpus_that_would_change_a_run_are_an_error(files, code):
    assert [found.code for found in rescaled(files, 2).findings if found.severity == "error"] == [code]
