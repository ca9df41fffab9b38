"""The evaluator and real bash read the same scripts; the program `show` prints its arguments."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from cfgx.base.files import Files
from cfgx.syntax.shell import evaluate

SCRIPTS = Path(__file__).with_name("shell_scripts.txt").read_text().split("\n--\n")


@pytest.fixture
def both(tmp_path):
    """What the evaluator, and real bash, pass to `show`."""
    (tmp_path / "bin").mkdir()
    show = tmp_path / "bin" / "show"
    show.write_text('#!/bin/sh\nfor a; do printf "%s\\0" "$a"; done >> "$LOG"; printf "\\1" >> "$LOG"\n')
    show.chmod(0o755)

    def read(script):
        log = tmp_path / "log"
        log.write_text("")
        (tmp_path / "job.sh").write_text(script + "\n")
        environment = {
            "PATH": f"{show.parent}{os.pathsep}{os.environ['PATH']}",
            "LOG": str(log),
            "LC_ALL": "C",
        }
        subprocess.run(["bash", "job.sh"], cwd=tmp_path, env=environment, capture_output=True, timeout=60)
        real = [call.split("\0")[:-1] for call in log.read_text().split("\1")[:-1]]
        files = Files({"job.sh": script + "\n"}, disk=False)
        commands = evaluate(files.read("job.sh"), files, {}).commands
        return [[word.value for word in c.words[1:]] for c in commands if c.words[0].value == "show"], real

    return read


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_script(both, script):
    ours, real = both(script)
    assert real
    assert ours == real


def expression(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(
            ["a", "$a", "${b}", "c", "0", "1", "3", "17", "4096", "0x1f", "9223372036854775807"]
        )
    left, right = expression(rng, depth - 1), expression(rng, depth - 1)
    symbol = rng.choice(["+", "-", "*", "&", "|", "^", "<", ">=", "==", "!=", "&&", "||"])
    return rng.choice(
        [
            f"{left} {symbol} {right}",
            f"({left} {symbol} {right})",
            f"{left} {rng.choice('/%')} {rng.choice(['2', '7', 'b'])}",
            f"{rng.choice('-!~')}({left})",
            f"({left} ? {right} : a++)",
            f"({left} {rng.choice(['**', '<<', '>>'])} 3)",
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_generated_arithmetic(both, seed):
    rng = random.Random(seed)
    ours, real = both(
        "a=5 b=-3 c='a + 2'\nshow " + " ".join(f"$(({expression(rng, 4)}))" for _ in range(150))
    )
    assert len(real[0]) == 150
    assert ours == real


def word(rng, depth, quoted=False):
    forms = [
        "x",
        "-",
        "${e}",
        "${s}",
        "${p}",
        "${v[@]}",
        "${v[*]}",
        "x${none[@]}",
        "${p% }",
        "${s// /_}",
        "\\$",
    ]
    forms += ["${#s}", "$((1+2))", "${s:1:2}", "$@", "$*", " " if quoted else "\\ ", "'q r'"]
    parts = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.random() if depth else 1
        if kind < 0.25 and not quoted:
            parts.append(f'"{word(rng, depth - 1, True)}"')
        elif kind < 0.35:
            parts.append(f"${{{rng.choice(['e:-', 's:+', 's:-'])}{rng.choice(['a b', '$s', '', '${p}x'])}}}")
        elif kind < 0.45:
            parts.append(f"$(echo . {word(rng, depth - 1)})")
        else:
            parts.append(rng.choice(forms))
    return "".join(parts)


@pytest.mark.parametrize("seed", range(4))
def test_generated_words(both, seed):
    rng = random.Random(seed)
    lines = ["e= s='a b' p=' c  d ' v=(1 '2 3') none=(); set -- k 'l m'"]
    ours, real = both("\n".join(lines + [f"show {word(rng, 2)}" for _ in range(150)]))
    assert len(real) == 150
    assert ours == real


def statement(rng, depth):
    def inner():
        return statement(rng, depth - 1)

    if not depth:
        number = rng.randrange(100)
        return rng.choice(
            [f"log {number}", f"log {number}", "false", "a=1 b=2", "((n++ % 2))", "[[ $n > 3 ]]"]
        )
    end = rng.choice(["; ", "\n", " # remark\n\n"])
    return rng.choice(
        [
            lambda: f"{inner()} {rng.choice(['&&', '||'])}{rng.choice([' ', chr(10)])}{inner()}",
            lambda: f"{inner()}{end}{inner()}",
            lambda: f"if {inner()}{end}then {inner()}{end}fi",
            lambda: f"if {inner()}{end}then\n{inner()}{end}elif {inner()}{end}then :; else {inner()}{end}fi",
            lambda: f"for i in 1 2{end}do {inner()}{end}done 2> /dev/null",
            lambda: f"while {inner()}{end}do {inner()}{end}break{end}done",
            lambda: f"case $n in 1) {inner()};; 2|3)\n{inner()}{end};;\n*) {inner()}{end}esac",
            lambda: f"{{ {inner()}{end}}}",
            lambda: f"if {{ {inner()}; }} then ( {inner()} ) fi",
            lambda: f"! ( {inner()}\n)",
            lambda: f"true | {{ {inner()}{end}}}",
            lambda: f"f{depth}() {{ {inner()}{end}}}{end}f{depth}",
        ]
    )()


@pytest.mark.parametrize("seed", range(4))
def test_generated_control_flow(both, seed):
    rng = random.Random(seed)
    lines = ["log() { t+=:$1; echo $1 >> trace; }; : > trace"]
    lines += [f"n=0 t=; {statement(rng, 3)}\nshow $? $n $t $(cat trace); : > trace" for _ in range(30)]
    ours, real = both("\n".join(lines))
    assert len(real) == 30
    assert ours == real
