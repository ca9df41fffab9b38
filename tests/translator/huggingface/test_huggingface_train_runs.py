"""The written train.py on real Trainer ranks: stopping, killing, resuming, and how models are built."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cfgx.translator.write import write_job
from tests.jobs import read
from tests.translator.huggingface.jobs import started

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

SOURCE = """torchrun --nproc_per_node 2 pretrain_gpt.py --num-layers 2 --hidden-size 64 \\
    --num-attention-heads 4 --seq-length 16 --max-position-embeddings 16 --init-method-std 0.1 \\
    --micro-batch-size 1 --global-batch-size 4 --train-iters 8 --lr 3e-3 --min-lr 3e-4 \\
    --lr-decay-style cosine --lr-warmup-iters 2 --mock-data --tokenizer-type NullTokenizer --vocab-size 128 \\
    --log-interval 2 --eval-interval 4 --eval-iters 1 --save saved --save-interval 3 """
# What real Megatron used for that schedule.
RATES = [0.0, 0.0015, 0.003, 0.0028191342951089924, 0.002325, 0.00165, 0.000975, 0.00048086570489100773]
LLAMA = """--normalization RMSNorm --swiglu --disable-bias-linear --position-embedding-type rope \\
    --untie-embeddings-and-output-weights """
ZERO_3 = {"sharding.stage": "3"}

KILL_BEFORE_THE_SECOND_SAVE_ENDS = """
import os, signal, transformers
save = transformers.Trainer._save_checkpoint
def save_and_die(trainer, *args):
    save(trainer, *args)
    if trainer.state.global_step == 6:
        os.kill(os.getpid(), signal.SIGKILL)
transformers.Trainer._save_checkpoint = save_and_die
"""
RECORD_WEIGHTS = """
import json, os, deepspeed, torch, transformers
def record(self, args, state, control, model, **kwargs):
    found = {}
    for name, weight in model.named_parameters():
        held = getattr(weight, "ds_tensor", getattr(weight, "_local_tensor", weight)).numel()
        with deepspeed.zero.GatheredParameters(weight):
            whole = (weight.full_tensor() if hasattr(weight, "full_tensor") else weight).detach().float()
            is_repeated = torch.equal(*whole.flatten().chunk(2))
            found[name] = [whole.std().item(), whole.mean().item(), held / whole.numel(), is_repeated]
    with open(f"{args.output_dir}/weights-{args.process_index}.json", "w") as file:
        json.dump(found, file)
transformers.DefaultFlowCallback.on_train_begin = record
"""
# The loss of the first global batch, by plain torch, with weights that it saves for the job to start from.
REFERENCE = """
import os, sys, torch, train, transformers
torch.manual_seed(1)
config = transformers.AutoConfig.from_pretrained(train.MODEL_FOLDER)
model = transformers.AutoModelForCausalLM.from_config(config)
model.save_pretrained(os.environ["PRETRAINED_MODEL"])
_, args = train.parse_arguments()
samples, _ = train.build_datasets(args, 32, 0)
batch = torch.utils.data.default_collate([samples[index] for index in range(4)])
logits = model(batch["input_ids"]).logits
loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["shift_labels"].flatten())
print("REFERENCE", loss.item(), flush=True)
sys.exit()
"""
# The mock data has no end of a document within a sample, so this leaves each a number of targets of its own.
UNEQUAL_SAMPLES = """
from megatron.core.datasets.gpt_dataset import GPTDataset
stock = GPTDataset.__getitem__
def masked(self, index):
    sample = stock(self, index)
    sample["loss_mask"] = sample["loss_mask"].clone()
    sample["loss_mask"][: 4 * (index % 4)] = 0
    return sample
GPTDataset.__getitem__ = masked
"""


@pytest.fixture(scope="module")
def server():
    program = Path(__file__).parents[2] / "codegen" / "forked_runs.py"
    code = f"import runpy, transformers.trainer; runpy.run_path({str(program)!r}, run_name='__main__')"
    command = [sys.executable, "-m", "cfgx", "env", "run", "huggingface", "--", "python", "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


class WrittenJob:
    def __init__(self, server, folder, reading, engine=None, **variables):
        self.server, self.folder, self.variables = server, folder, variables
        output = write_job(reading, "huggingface", engine)
        for name, text in output.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        words, _ = started(output, folder, **variables)
        self.words = [str(folder / word) if word in output.files else word for word in words]

    def run(self, output, *arguments, prelude="", world=2, expected=0):
        """Gives what the ranks printed."""
        log = self.folder / "log"
        log.write_text("")
        run = {"program": self.words[0], "arguments": [*self.words[1:], *arguments], "prelude": prelude}
        environment = self.variables | {"OUTPUT_DIR": str(self.folder / output)}
        run |= {"world": world, "log": str(log), "environment": environment}
        print(json.dumps(run), file=self.server.stdin, flush=True)
        assert json.loads(self.server.stdout.readline()) == [expected] * world, log.read_text()[-3000:]
        return log.read_text()

    def metrics(self, output):
        return list(map(json.loads, (self.folder / output / "metrics.jsonl").read_text().splitlines()))


def megatron(flags, given=None):
    return read({"run.sh": SOURCE + flags}, given=given)


@pytest.mark.parametrize(
    ("flags", "given", "engine"),
    [
        ("--bf16", ZERO_3, "deepspeed"),
        (LLAMA + "--tensorboard-dir board", ZERO_3, "fsdp2"),
    ],
    ids=["ZeRO-3", "FSDP2"],
)
def test_a_run_is_the_same_after_a_stop_and_a_kill(flags, given, engine, server, tmp_path):
    job = WrittenJob(server, tmp_path, megatron(flags, given), engine)
    printed = job.run("whole", prelude=RECORD_WEIGHTS)
    whole = job.metrics("whole")
    assert [(each["step"], each["samples"]) for each in whole] == [(step, 4 * step) for step in range(1, 9)]
    assert [each["lr"] for each in whole] == pytest.approx(RATES, rel=1e-9)
    assert all(each["grad_norm"] > 0 for each in whole)
    assert whole[-1]["loss"] < whole[0]["loss"]
    assert (printed.count("tokens/s"), printed.count("validation loss")) == (4, 2)
    assert bool(list(tmp_path.glob("whole/**/events.*"))) == ("tensorboard" in flags)
    first, second = (json.loads((tmp_path / f"whole/weights-{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    for name, (deviation, mean, share, has_equal_halves) in first.items():
        assert share == 0.5, name
        if name.endswith("bias") or "norm" in name or "ln_" in name:
            assert (deviation, mean) == (0, name.endswith("weight")), name
        else:  # Megatron divides by sqrt(2 x layers) for the last projections
            is_last = name.endswith(("c_proj.weight", "o_proj.weight", "down_proj.weight"))
            assert deviation == pytest.approx(0.05 if is_last else 0.1, rel=0.1), name
            assert not has_equal_halves, name

    job.run("cut", "--stop-at-step", "2")
    assert job.metrics("cut") == whole[:2]
    job.run("cut", prelude=KILL_BEFORE_THE_SECOND_SAVE_ENDS, expected=-signal.SIGKILL)
    assert "3 of 8 steps are done" in job.run("cut")
    assert "8 of 8 steps are done" in job.run("cut")
    assert job.metrics("cut") == whole


def test_each_engine_starts_from_the_named_weights_and_weighs_tokens_alike(server, tmp_path):
    flags = "--hidden-dropout 0 --attention-dropout 0 --calculate-per-token-loss --pretrained-checkpoint x"
    runs = []
    for engine, given in (("deepspeed", None), ("deepspeed", ZERO_3), ("fsdp2", ZERO_3)):
        folder, weights = tmp_path / str(len(runs)), str(tmp_path / "weights")
        job = WrittenJob(server, folder, megatron(flags, given), engine, PRETRAINED_MODEL=weights)
        if not runs:
            printed = job.run("unused", prelude=UNEQUAL_SAMPLES + REFERENCE, world=1)
        job.run("out", "--stop-at-step", "4", prelude=UNEQUAL_SAMPLES)
        runs.append([each[name] for each in job.metrics("out") for name in ("loss", "grad_norm")])
    assert runs[0][0] == pytest.approx(float(printed.partition("REFERENCE")[2].split()[0]), rel=1e-6)
    assert runs[1:] == [pytest.approx(runs[0], rel=1e-5)] * 2


def test_bad_input_stops_it_before_a_model_is_built(server, tmp_path):
    no_model = "import transformers; transformers.AutoModelForCausalLM.from_config = None"
    reading = read({"run.sh": SOURCE.replace("--mock-data", "--data-path gone --split 9,1,0")})
    job = WrittenJob(server, tmp_path, reading)
    assert "for 2 ranks, not 1" in job.run("out", prelude=no_model, world=1, expected=1)
    assert "gone.idx is not found" in job.run("out", prelude=no_model, expected=1)
    assert not (tmp_path / "out").exists()
