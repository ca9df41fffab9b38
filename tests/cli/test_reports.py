"""What a text report says first, what it leaves to --verbose, and what --help offers."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from cfgx.cli.commands import whole_app
from cfgx.smoke.results import Verification
from cfgx.translator.dialects import DIALECTS

CONFIG = '{"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4}'


def commands(command, words=()):
    yield words
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*words, name))


def test_every_help_has_an_example_whose_options_exist(cfgx):
    for words in commands(typer.main.get_command(whole_app())):
        text = cfgx(*words, "--help").out
        examples = re.findall(rf"(?m)^    ({' '.join(('cfgx', *words))} .*|cfgx env list)$", text)
        assert examples, words
        used = {word for example in examples for word in shlex.split(example) if re.match(r"--?\w", word)}
        if words != ("explain",):  # its argument is another program's flag
            assert used <= set(re.findall(r"--?[\w-]+", text.partition("Options:")[2])), words


@pytest.mark.parametrize("words", [(), ("convert",), ("check",), ("diff",)])
def test_help_names_every_dialect(cfgx, words):
    text = re.sub(r"-\n\s+", "-", cfgx(*words, "--help").out)
    assert set(DIALECTS) <= set(re.findall(r"[\w-]+", text))


@pytest.mark.parametrize(
    ("command", "verdict", "next_step"),
    [
        ("convert 'megatron->deepspeed' JOB", "Converted megatron", "Start it with: sbatch"),
        ("convert 'megatron->deepspeed' JOB --set TP=3", "Nothing was written.", "Fix the errors"),
        ("diff JOB JOB", "The jobs describe the same training.", "cfgx verify"),
        ("check JOB --set TP=3", "Checked 1 job: ", "cfgx explain"),
        ("rescale JOB --to-world-size 16", "The job can be rescaled.", "--write"),
        ("memory JOB", "The job needs about", "--gpu"),
        ("memory JOB --gpu 8GB", "The job does not fit.", "on each GPU"),
    ],
)
def test_a_report_leads_with_its_verdict(cfgx, examples, command, verdict, next_step):
    out = cfgx(*(examples / "megatron" if word == "JOB" else word for word in shlex.split(command))).out
    assert out.startswith(verdict)
    assert next_step in " ".join(out.splitlines()[:2])


@pytest.mark.parametrize("status", ["passed", "partial", "failed"])
def test_a_job_that_failed_its_smoke_run_is_not_offered_to_start(cfgx, examples, monkeypatch, status):
    monkeypatch.setattr("cfgx.api.verifying.verify_conversion", lambda *_: Verification(status))
    out = cfgx("convert", "megatron->deepspeed", examples / "megatron").out
    assert ("Start it with" in out) == (status != "failed")


def test_an_info_that_needs_no_action_is_left_to_verbose_and_json(cfgx):
    Path("ds.json").write_text(CONFIG)
    Path("requirements.txt").write_text("deepspeed==0.14.4\n")
    assert "info[release]" not in cfgx("show", "ds.json").out
    assert "info[release]" in cfgx("show", "ds.json", "--verbose").out
    assert "release" in cfgx("show", "ds.json", "--format", "json").codes


def test_an_assumption_is_printed(cfgx, examples):
    Path("ds.json").write_text(CONFIG)
    assert "info[assumed]: assumed 32 GPUs" in cfgx("diff", examples / "megatron", "ds.json").out
