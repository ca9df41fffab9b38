"""oracle.py CASES ANSWERS: how many ranks each real launcher would start, in the frameworks' environment.

Each launcher runs its own parser and arithmetic, and is stopped where it would start a process or reach a
host. The machine is a pretend one with 8 GPUs.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shlex
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock


class Started(BaseException):
    """Carries the number of ranks out of the launcher."""


def gpus() -> int:
    return len(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7").split(","))


def torch_run(args: Any) -> NoReturn:
    config = import_module("torch.distributed.run").config_from_args(args)[0]
    raise Started(
        config.max_nodes * config.nproc_per_node if config.min_nodes == config.max_nodes else "open"
    )


def torchrun(words: list[str]) -> None:
    torch_run(import_module("torch.distributed.run").parse_args(words))


def deepspeed(words: list[str]) -> None:
    import_module("deepspeed.launcher.runner").main(words)


def colossalai(words: list[str]) -> None:
    import_module("colossalai.cli.launcher").run.main(words[1:], standalone_mode=False)


def accelerate(words: list[str]) -> None:
    launch = import_module("accelerate.commands.launch")
    launch.launch_command(launch.launch_command_parser().parse_args(words[1:]))


def _started_by_accelerate(command: list[str], *_: object) -> None:
    if command[0] != "deepspeed":
        raise Started(1)
    deepspeed(command[1:])


def _world_of(hosts: dict[str, list[int]]) -> NoReturn:
    raise Started(sum(map(len, hosts.values())))


def _refuse_contact(event: str, _: object) -> None:
    if event.startswith(
        ("socket.connect", "socket.get", "socket.bind", "subprocess.", "os.exec", "os.system")
    ):
        print(f"a launcher was not stopped before {event}", file=sys.__stderr__)
        os._exit(3)


def stop_launchers() -> None:
    device = mock.Mock(device_count=gpus, visible_devices_envs=lambda: ["CUDA_VISIBLE_DEVICES"])
    remote = mock.Mock(
        **{"return_value.send.side_effect": lambda hostinfo, cmd: torchrun(shlex.split(cmd)[1:])}
    )
    replaced: dict[str, dict[str, Any]] = {
        "torch.cuda": {"is_available": lambda: True, "device_count": gpus},
        "torch.distributed.run": {"run": torch_run},
        "deepspeed.launcher.runner": {
            "get_accelerator": lambda: device,
            "subprocess": mock.Mock(check_output=lambda _: b"head"),
            "encode_world_info": _world_of,
        },
        "colossalai.cli.launcher.run": {"MultiNodeRunner": remote},
        "accelerate.utils.launch": {"is_port_in_use": lambda _: False},
        "accelerate.commands.launch": {
            "_run_subprocess": _started_by_accelerate,
            "check_cuda_p2p_ib_support": lambda: True,
            "get_torch_accelerator_backend": lambda: ("cuda", device),
            "default_config_file": "none saved",
        },
    }
    sys.modules["fabric"] = mock.Mock()  # ColossalAI's ssh client
    modules = {name: import_module(name) for name in replaced}
    for name, members in replaced.items():
        vars(modules[name]).update(members)
    import_module("colossalai.cli.launcher.hostinfo").HostInfo.is_host_localhost = staticmethod(
        lambda *_: False
    )
    sys.addaudithook(_refuse_contact)


def answer(case: dict[str, Any]) -> int | str:
    """The number of ranks, "open" for a range of them, or "refused"."""
    launchers: list[Callable[[list[str]], None]] = [torchrun, deepspeed, colossalai, accelerate]
    program, *words = case["words"]
    for name, text in case["files"].items():
        Path(name).write_text(text)
    with (
        mock.patch.dict(os.environ, case["environment"]),
        mock.patch("builtins.exit", sys.exit),
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        try:
            next(each for each in launchers if each.__name__ == program)(words)
        except Started as started:
            return started.args[0] or "refused"
        except (Exception, SystemExit):
            return "refused"
    raise AssertionError(f"{case} neither started nor stopped")


if __name__ == "__main__":
    cases, answers = (Path(name).resolve() for name in sys.argv[1:])
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    stop_launchers()
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        answers.write_text(json.dumps([answer(case) for case in json.loads(cases.read_text())]))
