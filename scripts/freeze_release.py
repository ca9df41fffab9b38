"""Stores what a release writes and offers in tests/released/VERSION, so that later ones are tested on it.

python scripts/freeze_release.py    with the release's own code, and the frameworks installed
"""

import argparse
import ast
import contextlib
import inspect
import io
import json
import re
import shlex
import shutil
import socket
import subprocess
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import pydantic
import typer.main

import cfgx
from cfgx.base.files import Files
from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import homes
from cfgx.cli.commands import whole_app
from cfgx.cli.running import run
from cfgx.translator.dialects import TARGETS
from cfgx.translator.provenance import is_unedited

RELEASED = Path(__file__).resolve().parents[1] / "tests" / "released"
SOURCES = RELEASED / "sources"
BUNDLE = "bundle.tar.xz"

# Paths are those of sources/, but for `ran`, which is the release's bundle.
MEGATRON, DEEPSPEED = "megatron-accumulation/pretrain.sh", "deepspeed-accumulation/run.sh"
COMMANDS = (
    f"show {MEGATRON}",
    "show missing.sh",
    f"show {MEGATRON} --no-such-option",
    f"convert 'megatron->deepspeed' {MEGATRON} --no-verify -o port",
    f"convert 'megatron->deepspeed' {MEGATRON} --no-verify -o port --world-size 8",
    "convert --to deepspeed unknowns/pretrain.sh --no-verify -o inputs",
    "convert --to huggingface ramp/pretrain.sh --no-verify -o changed",
    "convert --to megatron json-auto/ds_config.json --no-verify",
    f"diff {MEGATRON} port",
    f"diff {MEGATRON} {DEEPSPEED}",
    f"verify {MEGATRON} port --bundle written",
    "verify written",
    "verify ran",
    "codemod 'deepspeed->colossalai' deepspeed-accumulation",
    f"check {MEGATRON}",
    "check faulty --world-size 8 --diff",
    f"memory {MEGATRON} --gpu a100-40g --host-memory 512GB",
    f"rescale {MEGATRON} --to-world-size 16",
    f"rescale {MEGATRON} --to-world-size 7",
    "explain --clip-grad",
    "explain batch.global",
    "explain batch-not-divisible",
    "explain no-such-key",
    "schema plan",
    "env list",
)
_REPORTERS = re.compile(r"(Error|Finding|block|warn|note|report|refuse|depart|todo|unsupported)$")
_CODE = re.compile(r"[a-z]+(-[a-z0-9]+)*")
_SEVERITIES = ("error", "warning", "info")
_CHOICE = re.compile(r"\w+(?=\|)|(?<=\|)\w+")
_NOT_PUBLIC = ("Reading.job", "Reading.parts")
# The classes of their items are not in `cfgx.__all__`, but a result is of no use without them.
_ITEMS = ("Conversion.ledger", "Conversion.inputs", "Comparison.differences", "Finding.position")


def write_json(path: Path, entries: dict) -> None:
    """One entry a line, which keeps the file small."""
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def known_values(plan: dict, prefix: str = "") -> dict:
    """A Plan's JSON by dotted key, without the keys that have no value."""
    values = {}
    for name, value in plan.items():
        if isinstance(value, dict):
            values |= known_values(value, f"{prefix}{name}.")
        elif value is not None:
            values[prefix + name] = value
    return values


def describe_folder(folder: Path, dialect: str) -> dict:
    """What cfgx reads from a written folder."""
    reading = cfgx.show(folder, dialect=dialect)
    return {
        "dialect": dialect,
        "unedited": is_unedited(reading, Files()),
        "unknown": sorted(reading.unknown_keys()),
        "plan": known_values(json.loads(json.dumps(reading.plan.to_json()))),
    }


def freeze_written(release: Path) -> None:
    described = {}
    for name, case in tomllib.loads((RELEASED / "conversions.toml").read_text()).items():
        for spelling in case["targets"]:
            target, _, engine = spelling.partition(" ")
            folder = release / "written" / f"{name}--{spelling.replace(' ', '-')}"
            # From the source's own folder, so that no path of this machine is written.
            with tempfile.TemporaryDirectory() as output, contextlib.chdir(SOURCES / name):
                conversion = cfgx.convert(
                    case["file"],
                    target,
                    output=output,
                    engine=engine or None,
                    world_size=case.get("world_size"),
                    values=case.get("values"),
                    verify=False,
                )
            for path, text in conversion.contents.items():
                stored = folder / Path(path).relative_to(output)
                stored.parent.mkdir(parents=True, exist_ok=True)
                stored.write_bytes(text.encode())
            described[folder.name] = describe_folder(folder, target)
    write_json(release / "written.json", described)


def run_command(line: str) -> tuple[int, dict]:
    """The exit status and the JSON of a cfgx command."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = run([*shlex.split(line), "--format", "json"])
    return status, json.loads(printed.getvalue())


@contextlib.contextmanager
def among_the_sources() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield Path(shutil.copytree(SOURCES, folder, dirs_exist_ok=True)).resolve()


def unpack_bundle(release: Path, folder: Path) -> None:
    with tarfile.open(release / BUNDLE) as archive:
        archive.extractall(folder, filter="data")


def freeze_bundle(release: Path) -> None:
    """Run a bundle on two CPU ranks, and store what `cfgx verify` reads of it, with the verdict."""
    python = run_command("env install")[1]["python"]
    with among_the_sources() as folder:
        run_command("convert --to deepspeed bundle/pretrain.sh --no-verify -o port")
        run_command("verify bundle/pretrain.sh port --bundle ran")
        for side in ("source", "target"):
            with socket.create_server(("127.0.0.1", 0)) as free:
                address = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
            torchrun = [python, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
            subprocess.run([*torchrun, "drivers/main.py", side], cwd="ran", check=True)
        bundle = folder / "ran"
        traces = [path for path in sorted(bundle.glob("traces/*/*.json")) if ".rank" not in path.name]
        with tarfile.open(release / BUNDLE, "w:xz") as archive:
            for path in (bundle / "cfgx-bundle.json", *sorted(bundle.glob("target/*.*")), *traces):
                content = path.read_bytes().replace(f"{bundle}/".encode(), b"")
                member = tarfile.TarInfo(path.relative_to(bundle).as_posix())
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        shutil.rmtree(bundle)
        unpack_bundle(release, bundle)
        write_json(release / "verdict.json", run_command("verify ran")[1]["verification"])


def reported_codes() -> set[str]:
    """Each code that the source gives to a finding or an error. A rule's code is the name of its file."""
    codes = set()
    for path in Path(cfgx.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_bytes())
        named = {
            each.targets[0].id: each.value
            for each in tree.body
            if isinstance(each, ast.Assign) and isinstance(each.targets[0], ast.Name)
        }
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and len(call.args) > 1 and _REPORTERS.search(_callee(call)):
                given = (named.get(each.id) if isinstance(each, ast.Name) else each for each in call.args[:2])
                constants = (each.value for each in given if isinstance(each, ast.Constant))
                first = next((value for value in constants if value not in _SEVERITIES), None)
                if isinstance(first, str) and _CODE.fullmatch(first):
                    codes.add(first)
    return codes


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def json_names(value: object, prefix: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from json_names(item, prefix)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield prefix + name
            # The names under these are data, which depend on the job or the machine.
            if name == "origins":
                yield from json_names(list(item.values()), f"{prefix}{name}.*.")
            elif name not in ("plan", "before", "after", "releases", "contents", "files", "$defs"):
                yield from json_names(item, f"{prefix}{name}.")


def _options(group, name: str) -> Iterator[tuple[str, Iterator[str]]]:
    yield f"options of {name}", _spellings(group)
    for subname, subcommand in getattr(group, "commands", {}).items():
        yield from _options(subcommand, f"{name} {subname}")


def _spellings(command) -> Iterator[str]:
    parameters = command.params
    arguments = [each for each in parameters if each.param_type_name == "argument"]
    yield from (f"argument {number}" for number in range(1, len(arguments) + 1))
    for option in (each for each in parameters if each not in arguments):
        for spelling in (*option.opts, *option.secondary_opts):
            yield spelling if option.is_flag else f"{spelling} VALUE"
            if option.multiple:
                yield f"{spelling} repeated"
        usage = option.get_help_record(typer.Context(command))[0]
        yield from (f"{option.opts[0]} {choice}" for choice in _CHOICE.findall(usage))


def _commands() -> Iterator[tuple[str, list[str]]]:
    for line in COMMANDS:
        status, printed = run_command(line)
        if line.startswith("schema"):
            names = [
                f"{name}.{key}" for name, part in printed["properties"].items() for key in part["properties"]
            ]
        else:
            names = list(json_names(printed))
        yield f"cfgx {line}", [f"exit status {status}", *names]


def _routes() -> Iterator[tuple[str, list[str]]]:
    """Each route's request as OpenAPI describes it, and the names in a real answer."""
    from cfgx.service import models, operations
    from cfgx.service.app import create_app
    from cfgx.service.workers import Limits

    job = {"files": {"pretrain.sh": Path(MEGATRON).read_text()}}
    answers = {
        "/api/convert": operations.convert(models.ConvertRequest(**job, to="deepspeed")),
        "/api/show": operations.show(models.ShowRequest(**job)),
        "/api/diff": operations.diff(models.DiffRequest(left=job, right=job)),
        "/api/check": operations.check(models.CheckRequest(**job)),
        "/api/memory": operations.memory(models.MemoryRequest(**job)),
        "/api/explain": operations.explain(("--clip-grad", None)),
    }
    described = create_app(Limits()).openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            names = [f"query {each['name']}" for each in route.get("parameters", ())]
            names += _declared_names(route.get("requestBody", {}), described, "request ")
            for status, response in route["responses"].items():
                names += [f"status {status}", *_declared_names(response, described, f"{status} ")]
            yield f"{method.upper()} {path}", [*names, *json_names(answers.get(path), "200 ")]


def _declared_names(node: object, described: dict, prefix: str) -> Iterator[str]:
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        for name, part in described["components"]["schemas"][node["$ref"].split("/")[-1]][
            "properties"
        ].items():
            yield prefix + name
            yield from _declared_names(part, described, f"{prefix}{name}.")
    for part in node.values():
        yield from _declared_names(part, described, prefix)


def _signature(function, name: str) -> Iterator[str]:
    yield f"{name}()"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{name}(*{parameter.name})"
            continue
        yield f"{name}({parameter.name}=)"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({parameter.name} at {position})"
        if parameter.default is not parameter.empty and not callable(parameter.default):
            yield f"{name}({parameter.name}={parameter.default!r})"


def _members(result: object, name: str) -> Iterator[str]:
    inherited = {*dir(pydantic.BaseModel), *dir(tuple), *dir(Exception)}
    for member in dir(result):
        path = f"{name}.{member}"
        if member.startswith("_") or member in inherited or path in _NOT_PUBLIC:
            continue
        value = getattr(result, member)
        if inspect.isroutine(value):
            yield from _signature(value, path)
            continue
        yield path
        if path in _ITEMS:
            yield from _members(value[0] if isinstance(value, list) else value, path)
        elif name == "Plan" and isinstance(value, pydantic.BaseModel):
            yield from (f"{path}.{field}" for field in type(value).model_fields)


def _python() -> Iterator[tuple[str, Iterator[str]]]:
    reading = cfgx.show(MEGATRON)
    faulty = cfgx.check("faulty", world_size=8)
    results = (
        reading,
        reading.plan,
        faulty,
        faulty.findings[0],
        cfgx.CfgxError("usage", "a message"),
        cfgx.codemod("deepspeed-accumulation", "deepspeed", "colossalai"),
        cfgx.diff(MEGATRON, DEEPSPEED),
        cfgx.convert("unknowns/pretrain.sh", "deepspeed", output="api", verify=False),
        cfgx.explain("--clip-grad"),
        cfgx.estimate_memory(MEGATRON),
        cfgx.rescale(MEGATRON, 16),
        cfgx.verify("ran"),
        cfgx.Checkpoint("saved"),
        cfgx.CheckpointConversion("saved", "megatron torch_dist", "moved", 3, 24, 0),
    )
    for name in cfgx.__all__:
        public = getattr(cfgx, name)
        if inspect.isclass(public):
            yield f"cfgx.{name}", _members(next(each for each in results if isinstance(each, public)), name)
        else:
            yield f"cfgx.{name}", _signature(public, name)


def _written_interfaces() -> Iterator[tuple[str, list[str]]]:
    """The files of each target, and what a user's loop calls in them."""
    for target in TARGETS:
        conversion = cfgx.convert(DEEPSPEED, target, output=target, verify=False)
        names = [Path(path).relative_to(target).as_posix() for path in conversion.files]
        module = ast.parse(conversion.contents.get(str(Path(target, "train_setup.py")), ""))
        for function in module.body:
            if isinstance(function, ast.FunctionDef) and function.name in ("setup", "train_step"):
                required = function.args.args[: len(function.args.args) - len(function.args.defaults)]
                names.append(f"{function.name}({', '.join(each.arg for each in required)})")
                for call in ast.walk(function):
                    if isinstance(call, ast.Call) and _callee(call) == "SimpleNamespace":
                        names += [f"state.{keyword.arg}" for keyword in call.keywords]
        yield f"written for {target}", names


def settings_outcome(folder: Path) -> list[str]:
    """What `check` makes of a project with a `[tool.cfgx]` table."""
    result = cfgx.check(folder)
    places = [f"job {Path(job).relative_to(folder).as_posix()}" for job in result.jobs]
    for finding in result.findings:
        places.append(f"{finding.code} in {Path(finding.position.path).relative_to(folder).as_posix()}")
    return sorted([f"strict {result.strict}", *places])


def contract(release: Path) -> dict[str, list[str]]:
    """Each name that users may rely on, under what it belongs to. `release` supplies the bundle."""
    with among_the_sources() as folder:
        unpack_bundle(release, folder / "ran")
        parts = (_options(typer.main.get_command(whole_app()), "cfgx"), _commands(), _routes(), _python())
        found = {title: names for part in (*parts, _written_interfaces()) for title, names in part}
        return {title: sorted(set(names)) for title, names in found.items()}


def freeze_contract(release: Path) -> None:
    write_json(release / "contract.json", contract(release))
    (release / "codes.txt").write_text("\n".join(sorted({*homes(), *NOTICES, *reported_codes()})) + "\n")
    project = Path(shutil.copytree(SOURCES / "settings", release / "settings"))
    (release / "settings.txt").write_text("\n".join(settings_outcome(project)) + "\n")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    release = RELEASED / version("cfgx-train")
    if release.exists():
        raise SystemExit(f"{release} exists. Raise the version first: a frozen release never changes.")
    freeze_written(release)
    freeze_bundle(release)
    freeze_contract(release)


if __name__ == "__main__":
    main()
