import contextlib
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

CFGX = Path(sys.executable).with_name("cfgx")


def on_a_terminal(arguments, **environment):
    reading, writing = pty.openpty()
    plain = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen([CFGX, *arguments], stdout=writing, stderr=writing, env=plain | environment):
        os.close(writing)
        printed = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error
            while piece := os.read(reading, 65536):
                printed += piece
    os.close(reading)
    return printed


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "stories/2-offload-optimizer"),
        ("memory", "megatron", "--gpu", "a100-40g"),
        ("rescale", "megatron", "--to-world-size", "16"),
    ],
)
def test_no_color_leaves_a_terminal_plain(examples, arguments):
    command, path, *more = arguments
    arguments = [command, examples / path, *more]
    assert b"\x1b[" in on_a_terminal(arguments)
    assert b"\x1b[" not in on_a_terminal(arguments, NO_COLOR="1")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("cfgx resc", "rescale"),
        ("cfgx convert --no-v", "--no-verify"),
        ("cfgx check --from deep", "deepspeed"),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(_CFGX_COMPLETE=source_bash {CFGX})"
        COMP_WORDS=({typed}) COMP_CWORD={len(typed.split()) - 1}
        _cfgx_completion {CFGX}
        echo "${{COMPREPLY[*]}}"
    """
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split() == [offered]
