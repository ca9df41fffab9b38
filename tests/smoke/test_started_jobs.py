"""The stage that starts a written job: on each target, and with faults planted in the job."""

import shutil

import pytest

import cfgx
from cfgx.api.verifying import native_of, text_findings, with_job
from cfgx.runtime.worker import Worker
from cfgx.smoke.options import SmokeOptions
from cfgx.smoke.text import add_text

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

# So low a rate that the loss alone would not show a lost optimizer state.
SOURCE = """
torchrun --nproc_per_node 2 pretrain_gpt.py --use-distributed-optimizer \\
  --num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 64 --max-position-embeddings 64 \\
  --tokenizer-type NullTokenizer --vocab-size 256 --transformer-impl local --no-masked-softmax-fusion \\
  --micro-batch-size 2 --global-batch-size 16 --train-iters 100000 --lr 1e-4 --lr-warmup-iters 2000 \\
  --data-path 0.7 "$DATA/a" 0.3 "$DATA/b" --split 9491,507,2 --seed 7 --eod-mask-loss
"""


@pytest.fixture(scope="module", autouse=True)
def earlier_stages_run_once():
    """For each framework. The planted faults are thereby left for the last stage to find."""

    def once(run, seen):
        def remembered(worker, native, *arguments):
            key = repr((native["driver"], native.get("argv"), native.get("compares_model"), arguments))
            if key not in seen:
                seen[key] = run(worker, native, *arguments)
            return seen[key]

        return remembered

    with pytest.MonkeyPatch.context() as patch:
        for stage in ("full_size", "miniature"):
            patch.setattr(Worker, stage, once(getattr(Worker, stage), {}))
        yield


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "run.sh"
    path.write_text(SOURCE)
    return path


@pytest.fixture(scope="module")
def written(smoke, source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deepspeed")
    cfgx.convert(source, "deepspeed", output=folder, verify=False)
    smoke.verify(native_of(cfgx.show(source)), native_of(cfgx.show(folder)))
    return folder


def run(smoke, source, folder, execute=True):
    sides = cfgx.show(source), cfgx.show(folder)
    return smoke.verify(*map(with_job, sides), SmokeOptions(execute=execute)), sides


def planted(written, folder, *edits):
    shutil.copytree(written, folder, dirs_exist_ok=True)
    for name, old, new in edits:
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))
    return folder


@pytest.mark.parametrize("target", ["deepspeed", "colossalai", "colossalai-gpc", "huggingface", "megatron"])
def test_each_target_starts_resumes_and_draws_megatrons_samples(smoke, python_of, source, tmp_path, target):
    python_of(target)
    cfgx.convert(source, target, output=tmp_path, verify=False)
    verdict, sides = run(smoke, source, tmp_path, execute=False)
    add_text(verdict, text_findings(*sides), ())
    assert (verdict.status, verdict.covered["data"]) == ("passed", "compared"), verdict.findings()
    assert any("replicas are equal, and it resumes exactly" in line for line in verdict.checked)
    assert "both sides draw the same 32 samples, with the same labels and masks" in verdict.checked
    assert not (tmp_path / "output").exists()


def test_a_job_with_an_unfilled_model_only_draws_its_samples(smoke, python_of, tmp_path):
    python_of("huggingface")
    source = tmp_path / "run.sh"
    source.write_text(SOURCE.replace("--num-layers 2 --hidden-size 64 --num-attention-heads 4", ""))
    cfgx.convert(source, "huggingface", output=tmp_path / "out", verify=False)
    verdict, _ = run(smoke, source, tmp_path / "out", execute=False)
    assert (verdict.faults, verdict.first_difference, verdict.drew_samples) == ([], None, True)
    assert any("starting the job" in note for note in verdict.left_out)
    assert not any("train.py starts" in line for line in verdict.checked)


def test_faults_in_the_samples_are_blamed_on_their_settings(smoke, source, written, tmp_path):
    shifted = ("train.py", '"labels": sample["tokens"], "shift_labels": targets', '"labels": targets')
    verdict, _ = run(smoke, source, planted(written, tmp_path, shifted))
    assert [(each.setting, each.detail) for each in verdict.differences if each.effect == "fails"] == [
        ("objective.kind", "the labels are shifted twice")
    ]
    assert not verdict.faults


SEEDED_LATE = [
    ("train_setup.py", "    torch.manual_seed(SEED)", "    torch.seed()"),
    (
        "train_setup.py",
        "    engine.train()\n    state",
        "    engine.train()\n    torch.manual_seed(SEED)\n    state",
    ),
]
OWN_NOISE = "    engine.train()\n    next(engine.parameters()).data += 0.01 * dist.get_rank()\n    state"
LOSS_SHIFTS = '{"input_ids": batch["input_ids"], "labels": batch["shift_labels"]}.items()}'


@pytest.mark.parametrize(
    ("edits", "faults", "settings"),
    [
        (
            [*SEEDED_LATE, ("launch.sh", "9491,507,2", "9492,506,2")],
            ["two runs begin with different weights"],
            ["data.split"],
        ),
        (
            [
                ("train.py", "micro_batches(train, samples,", "micro_batches(train, 0,"),
                (
                    "train_setup.py",
                    "load_checkpoint(str(folder)",
                    "load_checkpoint(folder, load_optimizer_states=False",
                ),
            ],
            [
                "the position in the data is not restored",
                "the learning rate is not restored",
                "the optimizer's state is not restored",
            ],
            [],
        ),
        (
            [
                ("train.py", '    torch.set_rng_state(generators["cpu"])\n', ""),
                ("train_setup.py", "batch.items()}", LOSS_SHIFTS),
            ],
            ["the labels are shifted twice", "is the random state restored?"],
            [],
        ),
        (
            [("train_setup.py", "    engine.train()\n    state", OWN_NOISE)],
            ["its ranks hold different copies of module.transformer.wte.weight"],
            [],
        ),
    ],
    ids=["seed and split", "data position and optimizer", "loss and random state", "replicas"],
)
def test_a_planted_fault_is_named(smoke, source, written, tmp_path, edits, faults, settings):
    verdict, _ = run(smoke, source, planted(written, tmp_path, *edits))
    assert verdict.status == "failed"
    assert len(verdict.faults) == len(faults), verdict.faults
    assert all(said in fault for said, fault in zip(faults, verdict.faults, strict=True)), verdict.faults
    assert [each.setting for each in verdict.differences if each.effect == "fails"] == settings


def test_an_edited_program_is_not_started_unasked(smoke, source, written, tmp_path):
    edit = ("train.py", "def main():", f"open({str(tmp_path / 'ran')!r}, 'w')\n\n\ndef main():")
    verdict, sides = run(smoke, source, planted(written, tmp_path, edit), execute=False)
    add_text(verdict, text_findings(*sides), ())
    assert (verdict.status, verdict.covered["data"]) == ("partial", "not-compared")
    assert any("not started" in gap and "--execute" in gap for gap in verdict.gaps)
    assert not (tmp_path / "ran").exists()
