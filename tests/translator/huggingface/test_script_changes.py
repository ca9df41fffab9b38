"""What a Trainer script changes once it has its arguments is read, is unknown, or has a row."""

import pytest

from cfgx.translator.coverage import compare_parts
from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.jobs import read, values
from tests.translator.huggingface.jobs import ALL_AUTO, ORDINARY, USUAL, job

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
LR, DECAY, CLIP = "optimizer.lr", "optimizer.weight_decay", "optimizer.clip_norm"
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


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ({"before": "a = targs\na.learning_rate = 1e-5"}, {LR: 1e-5}),
        ({"before": "object.__setattr__(targs, 'learning_rate', 1e-5)"}, {LR: 1e-5}),
        ({"before": "vars(targs)['learning_rate'] = 1e-5"}, {LR: "?", DECAY: 0.1}),
        ({"before": "from mine import tune\ntune(targs)"}, {LR: "?", "batch.global": "?"}),
        ({"before": "from mine import tune\ntargs = tune(targs)"}, {LR: "?"}),
        ({"before": "for k, v in overrides(): setattr(targs, k, v)"}, {LR: "?"}),
        ({"before": "vars(targs).update(overrides())"}, {LR: "?"}),
        ({"before": "targs = dataclasses.replace(targs, **overrides())"}, {LR: "?"}),
        ({"before": "from mine import build_model\nmodel = build_model(targs)"}, {LR: 1e-3}),
        ({"before": "from beside import tune\ntune(targs)"}, {LR: 1e-5, DECAY: 0.1}),
    ],
)
def test_the_arguments_are_followed_under_any_name_and_into_any_code(lines, expected):
    script = SCRIPT.format(**dict.fromkeys(("before", "between", "resume", "after"), "") | lines)
    reading = read(job(ORDINARY, train_py=script, beside_py="def tune(a):\n a.learning_rate = 1e-5"))
    assert values(reading, expected) == expected


def parsing(before="", options="", made="", flags=ORDINARY, **files):
    script = f"""import json, sys, mine
from transformers import HfArgumentParser, Trainer, TrainingArguments
parser = HfArgumentParser(TrainingArguments{made})
{before}
(a,) = parser.parse_args_into_dataclasses({options})
Trainer(model=model, args=a).train()
"""
    return read(job(flags, train_py=script, **files))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"before": "sys.argv += ['--learning_rate', '2e-5']"}, {LR: 2e-5, DECAY: 0.1}),
        ({"before": "sys.argv.extend(mine.words)"}, {LR: "?"}),
        ({"options": "args=sys.argv[1:]"}, {LR: 1e-3}),
        ({"options": "['--learning_rate', '2e-5']"}, {LR: 2e-5, DECAY: "?"}),
        ({"before": "parser.set_defaults(max_grad_norm=0.5, learning_rate=1)"}, {CLIP: 0.5, LR: 1e-3}),
        ({"train_args": "--max_grad_norm 0.5\n--learning_rate 1"}, {CLIP: 0.5, LR: 1e-3}),
        ({"train_args": "--max_grad_norm 0.5", "options": "look_for_args_file=False"}, {CLIP: 1}),
        ({"a_txt": "--max_grad_norm 0.5", "options": "args_filename='a.txt'"}, {CLIP: 0.5}),
        ({"options": "args_file_flag='--file'", "flags": f"{ORDINARY} --file a.txt"}, {CLIP: "?", LR: 1e-3}),
        (
            {
                "made": ", fromfile_prefix_chars='@'",
                "flags": f"{ORDINARY} @a.txt",
                "a_txt": "--weight_decay=2",
            },
            {DECAY: 2},
        ),
        ({"flags": f"{USUAL} --weight_dec 0.2 --learn 1e-5"}, {DECAY: 0.2, LR: 1e-5}),
        ({"flags": f"{USUAL} --weight 0.2"}, {DECAY: "?"}),
        ({"flags": f"{ORDINARY} --weight 0.2"}, {DECAY: 0.1}),
        (
            {
                "flags": f"{USUAL} --deepspeed ds.json",
                "before": "json.dump(mine.deepspeed, open('ds.json', 'w'))",
                "ds_json": ALL_AUTO,
            },
            {"sharding.stage": "?"},
        ),
    ],
)
def test_the_parser_reads_what_the_script_gives_it(given, expected):
    assert values(parsing(**given), expected) == expected


@pytest.mark.parametrize(
    ("lines", "mode"),
    [
        ({"flags": "--grad_checkpoint True"}, "?"),
        ({"flags": "--use_activation_ckpt"}, "?"),
        ({"flags": "--grad_checkpoint False --checkpoint_dir a"}, "none"),
        ({"flags": "--grad_checkpoint True --gradient_checkpointing"}, "full"),
        ({"before": "model.gradient_checkpointing_enable()"}, "full"),
        ({"before": "if own.small: model.gradient_checkpointing_enable()"}, "?"),
        ({"before": "if targs.gradient_checkpointing: model.gradient_checkpointing_enable()"}, "none"),
        ({"before": "model = prepare_model_for_kbit_training(model)"}, "?"),
    ],
)
def test_a_script_may_turn_on_recompute_itself(lines, mode):
    assert values(reading_of(**lines), ["recompute.mode"]) == {"recompute.mode": mode}


MASKING = """IGNORE = -100
def collate(batch):
    labels, prompt, whole = batch.ids.clone(), batch.prompt, batch.whole
    labels[:prompt] = IGNORE
    return dict(labels=labels, whole=whole)
data = data.map(collate)"""


@pytest.mark.parametrize(
    ("left", "right", "is_apart"),
    [
        ("", "trainer.add_callback(EarlyStoppingCallback(3))", True),
        (
            "trainer.add_callback(EarlyStoppingCallback(2))",
            "trainer.add_callback(EarlyStoppingCallback(3))",
            True,
        ),
        (
            "stop = EarlyStoppingCallback(3)",
            "stop = EarlyStoppingCallback(3)\ntrainer.add_callback(stop)",
            True,
        ),
        ("", "trainer.add_callback(mine.Schedule())", True),
        ("", "trainer.add_callback(WandbCallback())", False),
        (MASKING, MASKING.replace("[:prompt]", "[:whole]"), True),
        (MASKING, MASKING.replace("    labels[:prompt] = IGNORE\n", ""), True),
        (MASKING, MASKING.replace("-100", "0"), True),
        (MASKING, MASKING.replace("batch", "rows") + "  # the same", False),
        ("c = DataCollatorForSeq2Seq(t)", "c = DataCollatorForSeq2Seq(t, label_pad_token_id=0)", True),
        ("c = DataCollatorForLanguageModeling(t, mlm=False)", "c = DataCollatorForLanguageModeling(t)", True),
    ],
)
def test_callbacks_and_the_masking_of_labels_are_compared(left, right, is_apart):
    differences = compare_parts(reading_of(between=left), reading_of(between=right)).differences
    assert bool(differences) == is_apart


REBUILT = "targs = TrainingArguments(learning_rate=targs.learning_rate, lr_scheduler_type='constant')"


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (REBUILT, {LR: 1e-3, "schedule.decay": "constant", DECAY: "?"}),
        ("targs = TrainingArguments(**changed(targs.to_dict()))", {LR: "?"}),
        ("if small(): targs = TrainingArguments(learning_rate=1)", {LR: "?"}),
        ("other = TrainingArguments(learning_rate=1)", {LR: 1e-3}),
    ],
)
def test_arguments_that_are_constructed_after_the_flags_are_parsed(before, expected):
    assert values(reading_of(before=before), expected) == expected


def test_flags_that_the_script_does_not_parse_are_not_read():
    script = SCRIPT.format(before="", between="", resume="", after="")
    script = script.replace("parse_args_into_dataclasses()", "parse_json_file('fixed.json')")
    assert values(read(job(ORDINARY, None, train_py=script)), [LR]) == {LR: "?"}


@pytest.mark.parametrize(("bases", "is_trainer"), [("", False), ("(Trainer)", True)])
def test_a_trainer_class_that_extends_nothing_is_not_the_librarys(bases, is_trainer):
    script = "from loop import OwnTrainer\n" + SCRIPT.format(before="", between="", resume="", after="")
    script = script.replace("= Trainer(", "= OwnTrainer(")
    files = job(ORDINARY, ALL_AUTO, train_py=script, loop_py=f"class OwnTrainer{bases}:\n    pass\n")
    assert (values(read(files), [LR]) == {LR: 1e-3}) == is_trainer
