"""What holds for every job, tried on seeded ones in every direction."""

import ast
import subprocess
from collections import Counter

import pytest

from cfgx.schemas.plan_keys import weight
from cfgx.translator.dialects import TARGETS
from cfgx.translator.ledger import build_ledger
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.jobs import read
from tests.translator.random_jobs import deepspeed_job, megatron_job

JOBS = [
    pytest.param(make, seed, id=f"{make.__name__}-{seed}", marks=pytest.mark.thorough if seed >= 8 else ())
    for make in (megatron_job, deepspeed_job)
    for seed in range(40)
]
NEVER_MANUAL = ("batch.", "precision.", "optimizer.", "schedule.")


def source_of(make, seed):
    files, stated, world = make(seed)
    reading = read(files, world_size=world)
    assert reading.consistent
    return reading, stated


def check_ledger(output):
    rows = build_ledger(output)
    assert max(Counter(row.setting for row in rows).values()) == 1
    accounted = {key for row in rows for key in row.keys}
    for key, origin in output.reading.origins.items():
        if weight(key) == "training" and origin.setting is not None and key != "precision.fp8":
            assert key in accounted
    for row in rows:
        assert row.note or row.fate == "exact", row
        assert (
            row.fate != "manual" or not row.keys or not all(key.startswith(NEVER_MANUAL) for key in row.keys)
        ), row
    return rows


@pytest.mark.parametrize(("make", "seed"), JOBS)
def test_every_setting_has_exactly_one_row(make, seed):
    reading, stated = source_of(make, seed)
    for target in TARGETS:
        named = Counter(row.setting for row in check_ledger(write_job(reading, target)))
        assert {name: named[name] for name in stated} == dict.fromkeys(stated, 1)


@pytest.mark.parametrize(("make", "seed"), JOBS)
def test_a_job_reads_back_equal_and_so_does_its_translation(make, seed):
    reading, _ = source_of(make, seed)
    for index, target in enumerate(TARGETS):
        output = write_job(reading, target)
        back = read_back(output, "out")
        assert unexplained(output, back) == [], target
        assert back.plan.batch.global_ == reading.plan.batch.global_
        assert [f for f in back.findings if f.severity == "error" or f.code == "unknown-setting"] == [], (
            target
        )

        onward = write_job(back, list(TARGETS)[(index + 1 + seed % 3) % len(TARGETS)])
        check_ledger(onward)
        assert unexplained(onward, read_back(onward, "onward")) == [], (target, onward.target)


def test_a_mistranslation_is_not_explained_away():
    output = write_job(source_of(deepspeed_job, 1)[0], "deepspeed")
    stage = output.plan.sharding.stage
    output.files["ds_config.json"] = output.files["ds_config.json"].replace(
        f'"stage": {stage}', f'"stage": {stage % 3 + 1}'
    )
    assert "sharding.stage" in [found.key for found in unexplained(output, read_back(output, "out"))]


AWKWARD = [
    '"""; raise SystemExit #',
    "$(touch made)",
    "`touch made`",
    "a\nb = 1 / 0\ntouch made",
    "it's \\",
    "\u2028x\x1b[2J",
]


@pytest.mark.parametrize("text", AWKWARD)
@pytest.mark.parametrize("target", TARGETS)
def test_a_users_text_stays_text(text, target, tmp_path):
    (script,) = megatron_job(3)[0].values()
    quoted = "'" + text.replace("'", "'\\''") + "'"
    awkward = f"{script} --tensorboard-dir {quoted} --data-path {quoted} --flag-of-a-fork {quoted}"
    plain = f"{script} --tensorboard-dir x --data-path x --flag-of-a-fork x"
    files, plain_files = (write_job(read({"run.sh": each}), target).files for each in (awkward, plain))
    for name in files:
        if name.endswith(".py"):
            assert ast.dump(ast.parse(files[name])) == ast.dump(ast.parse(plain_files[name]))
        elif name.endswith(".sh"):
            stand_in = 'torchrun() { printf "%s\\0" "$@"; }\n'
            environment = {
                "PATH": "/usr/bin:/bin",
                "TOKENIZER_MODEL": "t",
                "MASTER_ADDR": "a",
                "NODE_RANK": "0",
            }
            done = subprocess.run(
                ["bash", "-c", stand_in + files[name]],
                cwd=tmp_path,
                env=environment,
                capture_output=True,
                text=True,
            )
            words = done.stdout.split("\0")
            assert done.returncode == 0, done.stderr
            assert words[words.index("--data-path") + 1] == text
            assert list(tmp_path.iterdir()) == []
