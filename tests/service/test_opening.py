"""Which job a set of loose files holds."""

import pytest

from cfgx.base.findings import CfgxError
from cfgx.service.models import OpenRequest
from cfgx.service.opening import open_job

CONFIG = '{"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4}'
SHAPE = '{"model_type": "llama", "num_hidden_layers": 6, "hidden_size": 512, "num_attention_heads": 8}'
PROGRAM = 'import deepspeed\ndeepspeed.initialize(model=model, config="{}")\n'


def script(config):
    return f"deepspeed --num_gpus 2 train.py --deepspeed_config {config}\n"


def opened(files, **fields):
    return open_job(OpenRequest(files=files, **fields))


@pytest.mark.parametrize(
    ("files", "path", "placed", "unread"),
    [
        ({"ds.json": CONFIG, "pasted": script("ds.json")}, "pasted", {}, []),
        ({"pasted": CONFIG, "config.json": SHAPE}, "pasted", {}, []),
        (
            {"pasted": PROGRAM.format("conf/ds.json"), "ds.json": CONFIG},
            "pasted",
            {"ds.json": "conf/ds.json"},
            [],
        ),
        (
            {"a.sh": "D=conf\n" + script("$D/ds.json"), "ds.json": CONFIG},
            "a.sh",
            {"ds.json": "conf/ds.json"},
            [],
        ),
        ({"a.sh": script("/opt/ds.json"), "ds.json": CONFIG}, "a.sh", {"ds.json": "/opt/ds.json"}, []),
        ({"a.sh": script("z2/ds.json"), "z3/ds.json": CONFIG}, "a.sh", {}, ["z3/ds.json"]),
        ({"a.sh": script("z2/ds.json"), "z2/ds.json": CONFIG, "ds.json": CONFIG}, "a.sh", {}, ["ds.json"]),
        (
            {"a.sh": "torchrun src/go.py\n", "go.py": PROGRAM.format("ds.json"), "ds.json": CONFIG},
            "a.sh",
            {"go.py": "src/go.py"},
            [],
        ),
    ],
)
def test_the_entry_is_found_and_each_file_is_placed_or_named(files, path, placed, unread):
    answer = opened(files)
    assert (answer["path"], answer["placed"], answer["unread"]) == (path, placed, unread)


def test_several_jobs_are_listed_and_none_is_chosen():
    answer = opened({"a.sh": script("ds.json"), "b/b.sh": script("ds.json"), "ds.json": CONFIG})
    assert (answer["path"], answer["entries"]) == (None, ["a.sh", "b/b.sh"])


def test_only_the_answers_that_the_job_lacks_hold():
    answers = {"deepspeed_config": "other.json", "--world-size": "8", "batch.micro": "2", "batch.global": "8"}
    answer = opened({"a.sh": script("ds.json")}, answers={"--world-size": "8"})
    assert answer["answers"] == {}
    answer = opened({"a.sh": script("ds.json"), "other.json": CONFIG}, answers=answers)
    assert answer["answers"] == {"deepspeed_config": "other.json"}


@pytest.mark.parametrize("answers", [{"--world-size": "0"}, {"--world-size": "x"}, {"batch.micro": "many"}])
def test_an_answer_that_the_fact_cannot_have_is_refused(answers):
    with pytest.raises(CfgxError, match="cannot be"):
        opened({"ds.json": '{"bf16": {"enabled": true}, "gradient_accumulation_steps": 2}'}, answers=answers)
