"""What a Trainer script changes once it has its arguments is read, is unknown, or has a row."""

import pytest

from cfgx.translator.coverage import compare_parts
from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.jobs import read, values
from tests.translator.huggingface.jobs import ALL_AUTO, ORDINARY, job

SCRIPT = """import copy, dataclasses, os, torch
from transformers import HfArgumentParser, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint
@dataclasses.dataclass
class Own:
    streaming: bool = False
    start: str = dataclasses.field(default=None)
own, targs = HfArgumentParser((Own, TrainingArguments)).parse_args_into_dataclasses()
{before}
trainer = Trainer(model=model, args=targs)
{between}
trainer.train({resume})
{after}
"""
LR, DECAY = "optimizer.lr", "optimizer.weight_decay"
USUAL_RESUME = """last = None
if os.path.isdir(targs.output_dir):
    last = get_last_checkpoint(targs.output_dir)
checkpoint = None
if targs.resume_from_checkpoint is not None:
    checkpoint = targs.resume_from_checkpoint
elif last is not None:
    checkpoint = last"""
CALLBACK = """class Halve(TrainerCallback):
    def on_epoch_end(self, args, state, control):
        args.max_grad_norm /= 2"""


def reading_of(flags="", config=None, **lines):
    script = SCRIPT.format(**dict.fromkeys(("before", "between", "resume", "after"), "") | lines)
    return read(job(f"{ORDINARY} --output_dir out {flags}", config, train_py=script))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ({"before": "targs.learning_rate = 1e-5"}, {LR: 1e-5}),
        ({"before": "targs.learning_rate *= 4"}, {LR: "?"}),
        ({"before": "setattr(targs, 'learning_rate', 1e-5)"}, {LR: 1e-5}),
        ({"before": "def tune(a): a.learning_rate = 1e-5\ntune(targs)"}, {LR: 1e-5}),
        ({"before": "if small(): targs.learning_rate = 1e-5"}, {LR: "?"}),
        ({"before": "r = targs.learning_rate; targs.learning_rate = 1; targs.learning_rate = r"}, {LR: "?"}),
        ({"before": "if own.streaming: targs.max_steps = 7", "flags": "--streaming"}, {"run.steps": 7}),
        ({"before": "targs = dataclasses.replace(targs, learning_rate=1e-5)"}, {LR: 1e-5, DECAY: 0.1}),
        ({"before": "targs.set_optimizer('sgd', 0.1)"}, {"optimizer.name": "sgd", LR: 0.1, DECAY: 0}),
        ({"before": "targs.set_lr_scheduler('constant')"}, {"schedule.decay": "constant", "run.epochs": 3}),
        ({"before": "targs.gradient_accumulation_steps = 8"}, {"batch.accumulation": "?"}),
        ({"before": "targs.learning_rate = 1e-5", "config": ALL_AUTO}, {LR: "?"}),
        ({"before": CALLBACK}, {"optimizer.clip_norm": "?"}),
        ({"between": "trainer.args.weight_decay = 0.0"}, {DECAY: 0, LR: 1e-3}),
        ({"between": "trainer.args = dataclasses.replace(targs, weight_decay=0.0)"}, {DECAY: 0}),
        ({"between": "trainer.optimizer = torch.optim.SGD(p, lr=0.1)"}, {"optimizer.name": "?", LR: "?"}),
        ({"between": "trainer.lr_scheduler = mine()"}, {"schedule.decay": "?", LR: 1e-3}),
        ({"after": "targs.learning_rate = 1e-5; trainer.train()"}, {LR: "?"}),
        ({"resume": "'/other'"}, {"checkpoint.load": "/other"}),
        ({"resume": "own.start", "flags": "--start /other"}, {"checkpoint.load": "/other"}),
    ],
)
def test_a_change_is_read_or_unknown_and_no_smoke_run_passes(lines, expected):
    reading = reading_of(**lines)
    assert values(reading, expected) == expected
    assert any("train.py:" in gap for gap in reading.native["gaps"])
    for key in filter(reading.is_unknown, expected):
        assert reading.origins[key].position.path == "train.py"


@pytest.mark.parametrize(
    "lines",
    [
        {"before": "for name, value in overrides(): setattr(targs, name, value)"},
        {"before": "vars(targs).update(overrides())"},
        {"before": "targs = dataclasses.replace(targs, **overrides())"},
        {"between": "trainer.training_step = mine"},
        {"resume": "find('/other')"},
    ],
)
def test_code_that_is_not_followed_has_a_row_and_leaves_a_doubt(lines):
    reading = reading_of(**lines)
    rows = build_ledger(write_job(reading, "deepspeed"))
    assert [row.fate for row in rows if row.setting.startswith("script: ")] == ["manual"]
    assert [each.certain for each in compare_parts(reading_of(), reading).differences] == [False]


@pytest.mark.parametrize(
    "lines",
    [
        {"before": "targs.output_dir += '/a'; targs.report_to = []; targs.run_name = name()"},
        {"before": "own.learning_rate = 1e-5"},
        {"before": "other = copy.deepcopy(targs); other.learning_rate = 0"},
        {"before": "other = dataclasses.replace(targs, learning_rate=0)"},
        {"before": "targs = dataclasses.replace(targs, run_name='a')"},
        {"before": "if own.streaming: targs.max_steps = 7"},
        {"before": "if targs.max_steps < 0: targs.max_steps = count()"},
        {"before": USUAL_RESUME, "resume": "resume_from_checkpoint=checkpoint"},
        {"before": USUAL_RESUME + "\nown.max_steps = 1", "resume": "resume_from_checkpoint=checkpoint"},
        {"resume": "newest(targs.output_dir)"},
        {"resume": "bool(list(Path(targs.output_dir).glob('checkpoint-*')))"},
        {"resume": "own.start"},
        {"after": "targs.learning_rate = 0; trainer.optimizer = None"},
    ],
)
def test_an_ordinary_script_is_read_as_its_flags_say(lines):
    reading, plain = reading_of(**lines), reading_of()
    assert reading.plan == plain.plan
    assert (reading.native["gaps"], reading.findings) == ([], plain.findings)
    assert compare_parts(plain, reading).differences == []
