"""Real Boosters save, and others go on from the conversion with the losses of the uninterrupted run."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from statistics import mean

import pytest

import cfgx
from cfgx.base.findings import CfgxError
from cfgx.checkpoints import tensors
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.translator.continuing import job_facts
from tests.checkpoints.colossalai.own_script import CASES
from tests.conversions.family_jobs import EXPERT, PIPELINE, TENSOR, family_job
from tests.conversions.running import save
from tests.translator.colossalai.forking import run_on_folders

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

PLAIN = "--hidden-dropout 0 --attention-dropout 0 --init-method-std 0.1 --lr-warmup-iters 1"
ODD = "--vocab-size 170 --make-vocab-size-divisible-by 1"
ZERO = "--use-distributed-optimizer"
SHARDS_ALL = "--data-parallel-sharding-strategy optim_grads_params"
GEMINI = f"{ZERO} --use-megatron-fsdp {SHARDS_ALL} --ckpt-format fsdp_dtensor"
FP16 = "--fp16 --initial-loss-scale 262144 --loss-scale-window 2"
# The family, its flags and its ranks.
JOBS = {
    "tensor": ("gpt2", f"{TENSOR} {ODD}", 2),
    "even-tensor": ("gpt2", TENSOR, 2),
    "pipeline": ("gpt2", f"{PIPELINE} {ODD}", 2),
    "zero": ("gpt2", f"{ZERO} {ODD}", 2),
    "tensor-bf16": ("gpt2", f"--bf16 {TENSOR} {ODD}", 2),
    "zero-fp16": ("llama", f"{FP16} {ZERO}", 2),
    "gemini": ("llama", f"--bf16 {GEMINI}", 2),
    "autocast-sgd": ("llama", f"{FP16} --optimizer sgd --lr 0.1", 1),
    "experts": ("mixtral", f"--bf16 {EXPERT} {ZERO}", 2),
}
# The source, the target, how that loads, and how near it must come. The same layout gives the same bits.
HOPS = {
    "tensor-to-pipeline": ("tensor", "pipeline", "hook", 1e-6),
    "pipeline-to-zero-natively": ("pipeline", "zero", "native", 1e-6),
    "tensor-natively": ("even-tensor", "even-tensor", "native", 0),
    "tensor-bf16": ("tensor-bf16", "tensor-bf16", "hook", 0),
    "zero-fp16": ("zero-fp16", "zero-fp16", "hook", 0),
    "gemini": ("gemini", "gemini", "hook", 0),
    "autocast-sgd": ("autocast-sgd", "autocast-sgd", "hook", 0),
    "autocast-resumed": ("autocast-sgd", "autocast-sgd", "resume", 0),
    "experts": ("experts", "experts", "hook", 0),
}


@pytest.fixture(scope="module")
def root(framework_python, tmp_path_factory):
    root, facts = tmp_path_factory.mktemp("boosted"), {}
    for name, (family, flags, world) in JOBS.items():
        text = f"{family_job(family, world=world)['run.sh'].rstrip()} {PLAIN} {flags}\n"
        path, values = (
            save({"run.sh": text}, root / name),
            {"precision.weights": "autocast"} if "autocast" in name else {},
        )
        written = cfgx.convert(
            path, "colossalai", output=root / name / "colossalai", values=values, verify=False
        )
        facts[name] = asdict(job_facts(written.target))
    work = {"facts": facts, "scripts": list(CASES), "hops": {name: hop[:3] for name, hop in HOPS.items()}}
    (root / "work.json").write_text(json.dumps(work))
    run_on_folders(framework_python, Path(__file__).with_name("boosted.py"), root, [root])
    return root


def left_by_ranks(folder, pattern):
    ranks = [json.loads(path.read_text()) for path in sorted(folder.glob(pattern))]
    assert ranks, (folder / "log").read_text()[-3000:]
    return ranks


def curve(folder):
    """The rate, the loss and the gradient's norm of the last two steps."""
    steps = zip(*(rank[-2:] for rank in left_by_ranks(folder, "seen-*")), strict=True)
    return [mean(v for v in values if v is not None) for step in steps for values in zip(*step, strict=True)]


@pytest.mark.parametrize("name", HOPS)
def test_a_converted_run_goes_on_as_the_whole_one(root, name):
    source, _, _, near = HOPS[name]
    whole = curve(root / source / "saved")
    assert curve(root / "hops" / name) == pytest.approx(whole, rel=near, abs=0)


def test_the_loss_scale_and_the_skipped_steps_are_read(root):
    progress = open_checkpoint(root / "zero-fp16" / "saved").progress
    norms = [norm for _, _, norm in left_by_ranks(root / "zero-fp16" / "saved", "seen-*")[0][:3]]
    assert progress.step == 3 > progress.schedule_step == sum(norm < float("inf") for norm in norms)
    assert progress.loss_scale.scale < 262144


@pytest.mark.parametrize("name", CASES)
def test_a_users_save_has_the_live_state_under_each_name(root, name):
    live = {}
    for rank in left_by_ranks(root / "scripts" / name, "live-*"):
        live = rank | live  # under ColossalAI's dropout, the tensor ranks' copies drift from the first's
    state = open_checkpoint(root / "scripts" / name / "saved")
    assert state.refusal is None
    read = {
        name: {slot: tensors.values(each) for slot, each in slots.items() if slot != "weight"}
        for name, slots in state.parameters.items()
    }
    assert read == live
    assert state.progress.schedule_step == 3
    assert state.progress.optimizer_step == (None if "sgd" in name else 3)
    is_half = CASES[name].arguments.get("precision") == "bf16"
    assert [each.what for each in state.omissions] == ["fp32 masters"] * is_half


@pytest.mark.parametrize("saved", ["scripts/own-zero/saved", "tensor-bf16/saved", "zero-fp16/saved"])
def test_each_missing_or_cut_file_is_refused(root, saved, tmp_path):
    folder = shutil.copytree(root / saved, tmp_path / "copy")
    for path in [
        path for path in folder.rglob("*") if path.suffix in (".bin", ".pt") or "index" in path.name
    ]:
        data = path.read_bytes()
        for damage in (lambda: path.write_bytes(data[: len(data) // 2]), path.unlink):  # noqa: B023
            damage()
            with pytest.raises(CfgxError) as refused:
                open_checkpoint(folder)
            assert refused.value.finding.code == "checkpoint-not-whole", path
        path.write_bytes(data)
