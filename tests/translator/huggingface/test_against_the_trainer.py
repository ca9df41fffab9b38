"""What is read, filled and refused, held to the real Trainer and the real `accelerate launch`."""

import json
import os
import random
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from cfgx.checks.registry import rule_named
from cfgx.runtime import drivers
from cfgx.translator.write import write_job
from tests.jobs import checked, read, values
from tests.translator.huggingface import jobs
from tests.translator.huggingface.jobs import BATCH, BOTH_PRECISIONS, USUAL, ZERO_2, accelerated, job

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

HIDDEN = {"model.hidden": "32"}  # the tiny model's
SCHEDULES = [
    "linear",
    "constant",
    "constant_with_warmup",
    "cosine",
    """cosine --lr_scheduler_kwargs '{"num_cycles": 0.4}'""",
    "cosine_with_restarts",
    "inverse_sqrt",
    """polynomial --lr_scheduler_kwargs '{"power": 2, "lr_end": 1e-6}'""",
    """cosine_with_min_lr --lr_scheduler_kwargs '{"min_lr_rate": 0.1}'""",
    """cosine_warmup_with_min_lr --lr_scheduler_kwargs '{"min_lr": 1e-6}'""",
    """cosine_warmup_with_min_lr --lr_scheduler_kwargs '{"min_lr": 1e-6, "warmup_lr_rate": 0.2}'""",
    """warmup_stable_decay --lr_scheduler_kwargs '{"num_decay_steps": 50, "min_lr_ratio": 0.1}'""",
    """warmup_stable_decay --lr_scheduler_kwargs '{"num_decay_steps": 30, "num_stable_steps": 99,"""
    """ "decay_type": "1-sqrt", "warmup_type": "cosine"}'""",
]
FILE_YAML = "distributed_type: DEEPSPEED\ndeepspeed_config:\n  deepspeed_config_file: ds.json\n"
FILLED = {
    "all-auto": job(
        f"{USUAL} --bf16 --warmup_steps 0.101 --adam_beta2 0.95 --weight_decay 0.1", jobs.ALL_AUTO
    ),
    "no-warmup": job(f"{USUAL} --fp16 --max_grad_norm 0", jobs.ALL_AUTO),
    "section-added": job(
        f"{USUAL} --bf16 --max_grad_norm 0.3", {"train_micro_batch_size_per_gpu": "auto"} | ZERO_2
    ),
    "stage-by-launcher": accelerated(
        f"{USUAL} --bf16",
        FILE_YAML,
        "--zero_stage 1",
        ds_json=BATCH | {"zero_optimization": {"stage": "auto"}},
    ),
    "inline": accelerated(f"{USUAL} --bf16", jobs.INLINE_DEEPSPEED),
}
ERROR_RULES = (
    "trainer-config-mismatch",
    "trainer-config-incomplete",
    "trainer-refuses-arguments",
    "scheduler-kwargs",
    "argument-not-in-release",
)


def as_case(files):
    texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
    words = shlex.split(texts["run.sh"].replace("\\\n", ""))
    at = words.index("train.py")
    launcher = words[2:at] if words[0] == "accelerate" else None
    world = int(words[2]) if words[0] == "torchrun" else 4
    return {"files": texts, "words": words[at + 1 :], "launcher": launcher, "world": world}


def ask(python, jobs_):
    probe = Path(__file__).with_name("trainer_probe.py")
    done = subprocess.run(
        [python, probe],
        input=json.dumps([as_case(files) for files in jobs_]),
        capture_output=True,
        text=True,
        env=os.environ
        | {
            "PYTHONPATH": str(Path(drivers.__file__).parent.parent),
            "DS_ACCELERATOR": "cpu",
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_OFFLINE": "1",
        },
        timeout=1500,
    )
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(replies) == len(jobs_), done.stderr[-3000:]
    return replies


def flat(table, prefix=""):
    for key, value in table.items():
        yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def assert_agrees(files, real):
    errors = [f.message for f in checked(files, dialect="huggingface@5.27.1") if f.severity == "error"]
    assert bool(errors) == ("refused" in real), (files, errors, real.get("refused"))
    if errors:
        return
    reading = read(files, given=HIDDEN)
    assert values(reading, real["plan"]) == real["plan"], files
    assert not reading.unknown_keys("schedule."), files
    rates = [reading.plan.learning_rate(step) for step in range(len(real["rates"]))]
    assert rates == pytest.approx(real["rates"], rel=1e-9, abs=1e-15), files
    if real["config"]:
        ours, theirs = dict(flat(reading.dialect_job.deepspeed.filling.table)), dict(flat(real["config"]))
        assert ours == {path: theirs[path] for path in ours}, files
        assert '"auto"' not in write_job(reading, "deepspeed").files["ds_config.json"]


def test_auto_is_filled_as_the_trainer_fills_it(python_of):
    for files, real in zip(FILLED.values(), ask(python_of("huggingface"), FILLED.values()), strict=True):
        assert real.get("config"), real
        assert_agrees(files, real)


def random_job(rng):
    def some(*choices, chance=0.5):
        return rng.choice(choices) if rng.random() < chance else ""

    flags = " ".join(
        [
            "--per_device_train_batch_size 2 --max_steps 200",
            some("--gradient_accumulation_steps 4"),
            some("--bf16", "--fp16", "--bf16 t --fp16 no", "--bf16_full_eval", "--fp16 --bf16", chance=0.7),
            some("--max_grad_norm 0.5", "--max-grad-norm=0"),
            some("--learning_rate 1e-3"),
            some("--weight_decay 0.1"),
            rng.choice(["--warmup_steps 10", "--warmup_steps 0.033", "--warmup_steps 1.0"]),
            some(*(f"--lr_scheduler_type {each}" for each in (*SCHEDULES, "cosine_with_min_lr"))),
            some("--load_best_model_at_end", "--load_best_model_at_end --eval_strategy steps --eval_steps 30",
                 "--load_best_model_at_end --eval_strategy steps --save_only_model", chance=0.1),
        ]
    )  # fmt: skip
    config = {"train_micro_batch_size_per_gpu": rng.choice(["auto"] * 9 + [2, 4])}
    options = {
        "train_batch_size": ["auto"] * 5 + [32],
        "gradient_accumulation_steps": ["auto"] * 5 + [4],
        "gradient_clipping": ["auto"] * 3 + [1.0],
        "bf16": [{"enabled": "auto"}] * 4 + [{"enabled": True}],
        "fp16": [BOTH_PRECISIONS["fp16"]],
        "optimizer": [jobs.OPTIMIZER],
        "scheduler": [jobs.SCHEDULER, {"type": "WarmupLR", "params": jobs.WARMUP}],
    }
    config |= {key: rng.choice(choices) for key, choices in options.items() if rng.random() < 0.65}
    config |= rng.choice([ZERO_2, jobs.ZERO_3, {"zero_optimization": {"stage": "auto"}}])
    precision = some("mixed_precision: bf16\n", "mixed_precision: fp16\n", "mixed_precision: 'no'\n")
    inline = "  zero_stage: 1\n" + some("  gradient_accumulation_steps: 4\n", "  gradient_clipping: 1.0\n")
    fsdp = "  fsdp_version: 2\n" + some(
        "  fsdp_reshard_after_forward: false\n", "  fsdp_sharding_strategy: 2\n"
    )
    sharded = some(
        "--fsdp", "--fsdp shard_grad_op", """--fsdp --fsdp_config '{"reshard_after_forward": false}'"""
    )
    return rng.choice(
        [
            job(flags, config),
            job(flags, config),
            job(f"{flags} {sharded}"),
            accelerated(
                flags, FILE_YAML + some(precision, chance=0.2), some("--zero_stage 1"), ds_json=config
            ),
            accelerated(flags, f"{precision}distributed_type: DEEPSPEED\ndeepspeed_config:\n{inline}"),
            accelerated(f"{flags} {sharded}", f"{precision}distributed_type: FSDP\nfsdp_config:\n{fsdp}"),
            accelerated(
                f"{flags} --deepspeed ds.json", f"{precision}distributed_type: MULTI_GPU\n", ds_json=config
            ),
        ]
    )


def with_config_saved(script):
    """The Trainer is asked without running the script, so it needs the file that the script would write."""
    written = re.fullmatch(r"cat > (\S+) <<EOF\n(.*?)EOF\n(.*)", script, re.DOTALL)
    return {"run.sh": written[3], written[1]: written[2]} if written else {"run.sh": script}


def test_schedules_refusals_and_seeded_jobs_agree_with_the_trainer(python_of):
    cases = [job(f"{USUAL} --warmup_steps 7 --lr_scheduler_type {each}") for each in SCHEDULES]
    for example in (rule_named(code).example for code in ERROR_RULES):
        cases += [with_config_saved(text) | dict(example.beside) for text in (example.bad, example.good)]
    cases += [
        accelerated(USUAL, "distributed_type: MULTI_GPU\nnum_machine: 1\n"),
        accelerated(USUAL, f"{FILE_YAML}  zero_stage: 2\n", ds_json=BATCH | ZERO_2),
        job(USUAL, BATCH),
        job(USUAL, BATCH | ZERO_2 | {"gradient_clipping": 0.5}),
        job(USUAL, BATCH | {"zero_optimization": {"stage": 3, "sub_group_size": "auto"}}),
        *(random_job(random.Random(seed)) for seed in range(15)),
    ]
    for files, real in zip(cases, ask(python_of("huggingface"), cases), strict=True):
        assert_agrees(files, real)
