"""Launch scripts with branches, shared files, and values that are computed from the GPU count."""

from pathlib import Path
from typing import NamedTuple

from scripts.shell_differential.grammar import Grammar, read_forms

ENTRY, SIBLING = "run.sh", "other.sh"
_FORMS = read_forms(Path(__file__).with_name("forms.txt"))
_DEFAULTS = "LR=1e-4; WARMUP=10; SEED=7; DATA=shards; OUT=out; TAG=1; NOTE=2; EXTRA=; OVERRIDE="
# What the forms' switches tell apart, by a sign of it in the script.
_ARGUMENTS = {"13": "13b", "$#": "13b", "--fast": "--fast", "getopts f": "-f", "sizes/": "13b"}


class Job(NamedTuple):
    """`hidden` are the files that only the training machine has. `calls` start every branch."""

    files: dict[str, str]
    hidden: dict[str, str]
    calls: list[str]
    to: int


def generate(seed: str) -> Job:
    """Statements of the shell's own grammar come in between, on two variables that reach the launch."""
    grammar = Grammar(seed, ("TAG", "NOTE"), _FORMS)
    random, draw = grammar.random, grammar.draw
    program = random.choice(["trainer", "trainer", "megatron", "engine"])
    grammar.forms["program"] = _FORMS[program]
    middle = [draw("switch") for _ in range(random.choice([0, 1, 1, 1, 2]))]
    middle += [draw("derived") for _ in range(random.choice([0, 1, 1, 2]))]
    middle += [draw("statement", 1) for _ in range(random.choice([0, 1]))]
    random.shuffle(middle)
    lines = ["#!/bin/bash", "OPTS=; ARR=(1 2); CFG=ds.json", _DEFAULTS, draw("count"), draw("batch"), *middle]
    script = "\n".join([*lines, draw("start"), ""])
    shell = grammar.case()
    files = {name: text for name, text in shell.files.items() if not name.endswith("job.sh")}
    files |= {ENTRY: script, "common.sh": f"GPUS={draw('gpus')}\n", "zero.json": draw("zero") + "\n"}
    files |= {f"sizes/{size}.sh": draw("arm") + "\n" for size in ("7b", "13b")}
    words = dict.fromkeys(word for sign, word in _ARGUMENTS.items() if sign in script)
    arguments = ["", *words, *(["13b --fast"] if "--fast" in words else [])]
    sizes = ["", "SIZE=13b "] if "SIZE" in script else [""]
    speeds = ["", "FAST=1 "] if "FAST" in script else [""]
    calls = [f"{size}{speed}bash {ENTRY} {each}" for size in sizes for speed in speeds for each in arguments]
    if random.random() < 0.25:
        files[SIBLING] = draw("sibling") + "\n"
        calls.append(f"bash {SIBLING}")
    return Job(files, shell.hidden, calls, random.choice([1, 1, 2, 2, 4, 8, 16]))
