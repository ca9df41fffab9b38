"""Real Trainers save, the reader is held to their live state, and other Trainers continue the run."""

import json
import shlex
from pathlib import Path

import pytest

from cfgx.checkpoints import tensors
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.fusing import fused
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.storage import torch_files
from cfgx.translator.continuing import job_facts
from cfgx.translator.write import write_job
from tests.checkpoints.core.states import config_of
from tests.jobs import read
from tests.translator.huggingface.jobs import BATCH
from tests.translator.huggingface.test_huggingface_train_runs import WrittenJob, megatron, server  # noqa: F401

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

SCRIPT = Path(__file__).with_name("own_script.py")
RECIPE = (
    "--max_steps 5 --save_steps 3 --learning_rate 3e-3 --weight_decay 0.1 --warmup_steps 2 --report_to none"
)
MODELS = {
    "own": None,
    "mixtral": config_of("mixtral", num_hidden_layers=2),
    "gpt2": config_of("gpt2", n_layer=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0),
}
ENGINES = {
    "plain": ("", None),
    "full": ("--fsdp --fsdp_config", {"version": 2}),
    "sharded": ("--fsdp --fsdp_config", {"version": 2, "state_dict_type": "SHARDED_STATE_DICT"}),
    **{f"zero{n}": ("--deepspeed", BATCH | {"zero_optimization": {"stage": n}}) for n in range(4)},
}
SGD = "--optim sgd --optim_args momentum=0.9"


class OwnJob:
    def __init__(self, ranks, folder, model, engine, flags, world):
        self.server, self.folder, self.world = ranks, folder, world
        folder.mkdir()
        switch, config = ENGINES[engine]
        files = {"own_script.py": SCRIPT.read_text(), "engine.json": json.dumps(config)}
        self.words = f"{RECIPE} {flags} --per_device_train_batch_size {4 // world} --output_dir out".split()
        self.words += [*switch.split(), "engine.json"] if config else []
        self.words += ["--config", json.dumps(MODELS[model])] if MODELS[model] else []
        line = f"torchrun --nproc_per_node {world} own_script.py {shlex.join(self.words)}"
        self.reading = read({"run.sh": line} | files)
        for name, text in files.items():
            (folder / name).write_text(text)

    def run(self, *more, through=(), **variables):
        log, (program, *words) = self.folder / "log", [*through, str(SCRIPT), *self.words, *more]
        run = {
            "program": program,
            "arguments": words,
            "prelude": f"import os; os.chdir({str(self.folder)!r})",
        }
        run |= {"world": self.world, "log": str(log), "environment": variables}
        print(json.dumps(run), file=self.server.stdin, flush=True)
        assert json.loads(self.server.stdout.readline()) == [0] * self.world, log.read_text()[-3000:]

    def live(self, step):
        return torch_files.load(self.folder / f"out/live-{step}.pt")


@pytest.mark.parametrize(
    ("model", "source", "target", "flags"),
    [
        ("mixtral", "plain", "sharded", ""),
        ("gpt2", "sharded", "plain", "--fp16"),
        ("own", "plain", "zero3", ""),
        ("mixtral", "zero2", "plain", ""),
        ("gpt2", "full", "zero0", SGD),
        ("own", "zero1", "full", "--freeze 0.gate"),
    ],
)
def test_a_users_script_continues_on_another_engine(model, source, target, flags, server, tmp_path):  # noqa: F811
    first, second = (
        OwnJob(server, tmp_path / name, model, engine, flags, world=1 if engine in ("plain", "zero0") else 2)
        for name, engine in (("first", source), ("second", target))
    )
    first.run()
    saved, converted = first.folder / "out/checkpoint-3", tmp_path / "converted"
    state = open_checkpoint(saved, job_facts(first.reading))
    assert state.progress.step == state.progress.schedule_step == 3
    parameters = fused(state).parameters
    for name, live in first.live(3).items():
        assert parameters[name].keys() - {"master"} == {slot for slot in live if live[slot]}, name
        assert all(tensors.same_bits(parameters[name][slot], live[slot]) for slot in live if live[slot]), name

    if target in (
        "zero1",
        "zero2",
        "zero3",
    ):  # the stock Trainer cannot load a universal checkpoint by itself
        files = write_job(second.reading, "huggingface", continues=True).files
        (second.folder / "entry.py").write_text(files["entry.py"])
        reading = read({"launch.sh": ""} | files)
        convert_checkpoint(saved, "huggingface", converted, job_facts(first.reading), job_facts(reading))
        second.run(through=[str(second.folder / "entry.py")], START_CHECKPOINT=str(converted))
    else:
        convert_checkpoint(
            saved, "huggingface", converted, job_facts(first.reading), job_facts(second.reading)
        )
        second.run("--resume_from_checkpoint", str(converted))
    assert not (second.folder / "out/live-3.pt").exists()
    ours = second.live(5)
    for name, live in first.live(5).items():
        if not name.endswith("c_attn.bias"):  # the keys' bias has no gradient, so Adam follows the noise
            expected = pytest.approx(tensors.values(live["weight"]), abs=3e-4 if "fp16" in flags else 2e-6)
            assert tensors.values(ours[name]["weight"]) == expected, name
    assert (
        open_checkpoint(second.folder / "out").progress.loss_scale
        == open_checkpoint(first.folder / "out").progress.loss_scale
    )


def test_a_written_job_takes_over_and_then_resumes_by_itself(server, tmp_path):  # noqa: F811
    flags = "--hidden-dropout 0 --attention-dropout 0 --eval-interval 100"
    first = WrittenJob(server, tmp_path / "first", megatron(flags, {"sharding.stage": "3"}), "fsdp2")
    first.run("out", "--stop-at-step", "6")
    second = WrittenJob(
        server, tmp_path / "second", megatron(flags), START_CHECKPOINT=str(tmp_path / "moved")
    )
    target = job_facts(read({"launch.sh": ""} | write_job(megatron(flags), "huggingface").files))
    convert_checkpoint(first.folder / "out/checkpoint-3", "huggingface", tmp_path / "moved", None, target)
    # As if two larger steps had taken these samples. The data then goes on from the samples, not the step.
    for name in ("progress.json", "trainer_state.json"):
        path = tmp_path / "moved" / name
        path.write_text(
            path.read_text().replace('"step": 3', '"step": 2').replace('l_step": 3', 'l_step": 2')
        )
    second.run("out", "--stop-at-step", "3")
    (tmp_path / "moved/trainer_state.json").unlink()
    second.run("out", "--stop-at-step", "5")
    expected = [each | {"step": each["step"] - 1} for each in first.metrics("out")[3:]]
    assert second.metrics("out") == [pytest.approx(each, rel=2e-6) for each in expected]
