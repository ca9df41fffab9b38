"""Runs scripts of DeepSpeedExamples before and after 'deepspeed->colossalai', on two CPU ranks.

python -m scripts.codemod_examples CHECKOUT FRAMEWORK_PYTHON [WORD]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from cfgx import codemod
from cfgx.smoke.before_after.records import differences, load_record
from tests.codemods.harness import Harness

CHAT = (
    "--model_name_or_path TINY --max_seq_len 24 --data_split 1,1,0 --data_output_path data --output_dir out "
    "--per_device_train_batch_size 2 --gradient_accumulation_steps 2 --dtype bf16 --weight_decay 0.1"
)
STEP_1, STEP_2 = (
    "training/step1_supervised_finetuning/main.py",
    "training/step2_reward_model_finetuning/main.py",
)
RUNS = (
    ("training/cifar", "cifar10_deepspeed.py --epochs 1 --dtype fp32"),
    ("training/cifar", "cifar10_deepspeed.py --epochs 1 --dtype bf16 --stage 2"),
    (
        "training/HelloDeepSpeed",
        "train_bert_ds.py --checkpoint_dir=out --num_layers=1 --h_dim=16 --ff_dim=16 --num_iterations=9",
    ),
    ("applications/DeepSpeed-Chat", f"{STEP_1} {CHAT} --zero_stage 2 --gradient_checkpointing --offload"),
    ("applications/DeepSpeed-Chat", f"{STEP_1} {CHAT} --zero_stage 3 --lora_dim 2 --only_optimize_lora"),
    ("applications/DeepSpeed-Chat", f"{STEP_2} {CHAT} --zero_stage 0"),
)


def main(checkout: str, python: str, word: str = "") -> bool:
    agree = True
    with tempfile.TemporaryDirectory() as temporary:
        harness = Harness(python, Path(temporary))
        for folder, line in (run for run in RUNS if word in " ".join(run)):
            records = []
            for framework in ("deepspeed", "colossalai"):
                copy = harness.copy(Path(checkout, folder).resolve())
                if framework == "colossalai":
                    codemod(copy, "deepspeed", framework, write=True)
                shutil.copy(Path(__file__).with_name("made_up_inputs.py"), copy)
                argv = ["made_up_inputs.py", *line.split()]
                out = harness.execute(copy, argv, [framework], passes_local_rank=framework == "deepspeed")
                records.append(load_record(out))
            before, after = records
            assert before and after, "the script did not train"
            found = differences(before, after)
            print(
                f"{folder} {line.replace(CHAT, '')}: {len(after.rates)} updates,",
                found or "the same",
                flush=True,
            )
            agree &= not found
        harness.close()
    return agree


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
