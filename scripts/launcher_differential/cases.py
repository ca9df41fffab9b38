"""Seeded launch lines, and cfgx's reading of each."""

from __future__ import annotations

import shlex
from random import Random
from typing import Any

from cfgx.base.files import Files
from cfgx.job.launch import find_launches
from cfgx.syntax.shell import evaluate

Case = dict[str, Any]
Choice = tuple[float, str, str]
"""An option's chance, its spellings, and its values; a switch has none."""

_OPTIONS: dict[str, list[Choice]] = {
    "torchrun": [
        (0.6, "--nnodes --nnodes --nnode --nn --n", "1 2 4 2:2 1:4"),
        (0.8, "--nproc_per_node --nproc-per-node --nproc_per --nproc-per-n --nproc_", "1 2 8 gpu 0,1"),
        (0.15, "--nproc_per_node", "4"),
        (0.3, "--master_port --master-port --master_p --master", "1234"),
        (0.2, "--standalone --stand --no-python --no_py", ""),
        (0.2, "-t --tee -r --max-restarts --rdzv_id", "3"),
        (0.08, "--num_gpus --gpus --use_env", "2"),
    ],
    "deepspeed": [
        (0.6, "--hostfile -H --host", "hosts"),
        (0.35, "--num_nodes --num_node --num_n --num-nodes", "-1 1 2 3 5"),
        (0.4, "--num_gpus --num_gpu --num_accelerators --num_a --num_gpus --num", "-1 1 2 4 8 0,1"),
        (0.25, "--include -i --inc", "a a:0,1 a:0@b a:0,0,1 a:0@a:1 b@c:1 localhost:0,2 z a:7 localhost:0-3"),
        (0.2, "--exclude -e --ex", "a b:0 a:0,1@c b:1,1 localhost:0 z"),
        (0.2, "--master_port --master_p", "1234"),
        (0.2, "--no_local_rank --no_l --force_multi --no_ssh_check -q --bind_cores", ""),
        (0.05, "--nproc_per_node --nnodes --gpus", "2"),
    ],
    "colossalai run": [
        (0.92, "--nproc_per_node " * 8 + "--nproc", "1 2 8"),
        (0.35, "--host -H -host", "a a,b a,b,c,d"),
        (0.45, "--hostfile", "names"),
        (0.35, "--num_nodes", "-1 1 2 5"),
        (0.2, "--include", "a a,b z"),
        (0.2, "--exclude", "a b,c z"),
        (0.2, "--master_port --ssh-port", "1234"),
        (0.1, "--extra_launch_args", "max_restarts=3 nproc_per_node=4"),
    ],
    "accelerate launch": [
        (0.7, "--config_file --config-file", "acc.yaml"),
        (0.5, "--num_processes " * 4 + "--num-processes --num_proc", "1 2 4 7 16"),
        (0.3, "--num_machines --num-machines", "1 2 4"),
        (0.3, "--multi_gpu --multi-gpu --use_deepspeed --use_fsdp --cpu", ""),
        (0.08, "--multi_gpu --use_deepspeed", ""),
        (0.1, "--gpu_ids", "all 0 0,1"),
        (0.1, "--deepspeed_multinode_launcher", "standard pdsh"),
        (0.2, "--same_network --dynamo_use_dynamic --enable_cpu_affinity -q", ""),
        (0.2, "--zero_stage --main_process_port --gradient_accumulation_steps", "2"),
    ],
}
_HOST_FILES = ("a slots=8\nb slots=8\n# d slots=8\nc slots=8\n", "a slots=4\nb slots=2\nc slots=4\n")
_BAD_HOST_FILES = ("a\nb\n", "a slots=8\na slots=8\n")


def generate(seed: int) -> Case:
    random = Random(seed)
    command = list(_OPTIONS)[seed % len(_OPTIONS)]
    options = [_option(random, each) for each in _OPTIONS[command] if random.random() < each[0]]
    random.shuffle(options)
    options.insert(
        len(options) - (command == "colossalai run" and random.random() < 0.2), ["t.py", "--x", "1"]
    )
    words = [*command.split(), *(word for option in options for word in option)]
    if command == "accelerate launch":
        words[2:2] = ["--machine_rank", "0", "--main_process_ip", "head"]
    variables = (("CUDA_VISIBLE_DEVICES", "3"), ("CUDA_VISIBLE_DEVICES", "0,1,2,3"), ("PET_NNODES", "3"))
    environment = dict(each for each in variables[: 2 + (command == "torchrun")] if random.random() < 0.15)
    files = {
        "names": random.choice(("a\nb\n\nc\n",) * 9 + ("a\na\n",)),
        "acc.yaml": _accelerate_config(random),
    }
    files = {name: text for name, text in files.items() if any(name in word for word in words)}
    if "hosts" in " ".join([*words, *files.values()]):
        files["hosts"] = random.choice(_HOST_FILES * 8 + _BAD_HOST_FILES)
    return {"words": words, "environment": environment, "files": files}


def _option(random: Random, choice: Choice) -> list[str]:
    name = random.choice(choice[1].split())
    if not choice[2]:
        return [name]
    value, joint = random.choice(choice[2].split()), "" if len(name) == 2 else "="
    return [name + joint + value] if random.random() < 0.3 else [name, value]


def _accelerate_config(random: Random) -> str:
    kind = random.choice(("'NO'", "MULTI_GPU", "MULTI_GPU", "DEEPSPEED", "DEEPSPEED", "FSDP", "MULTIGPU"))
    lines = [f"distributed_type: {kind}"]
    for chance, key, values in (
        (0.9, "num_processes", "1 4 8 16 9"),
        (0.7, "num_machines", "1 1 2"),
        (0.3, "gpu_ids", "all all '0' 0,1"),
        (1, "deepspeed_config", ""),
        (1, "  zero_stage", "2"),
        (0.6, "  deepspeed_multinode_launcher", "standard standard pdsh"),
        (0.4, "  deepspeed_hostfile", "hosts"),
        (0.1, "  deepspeed_inclusion_filter", "a:0,1@b"),
    ):
        if random.random() < chance:
            lines.append(f"{key}: {random.choice(values.split(' '))}")
    return "\n".join(lines) + "\n"


def judge(case: Case, real: int | str) -> str:
    """How cfgx's reading stands to the real launcher's answer. The faults are in capitals."""
    line = shlex.join([*(f"{name}={value}" for name, value in case["environment"].items()), *case["words"]])
    files = Files({"run.sh": line, **case["files"]}, disk=False)
    source = files.read("run.sh")
    assert source is not None
    (launch,) = find_launches(evaluate(source, files, {}))
    if real == "refused":
        if launch.complaints:
            return "refusal reported"
        return "REFUSAL COUNTED" if isinstance(launch.world, int) else "refusal unknown"
    if any(complaint.is_certain for complaint in launch.complaints):
        return "FALSE ERROR"
    if not isinstance(launch.world, int):
        return "unknown"
    return "right" if launch.world == real else "WRONG"
