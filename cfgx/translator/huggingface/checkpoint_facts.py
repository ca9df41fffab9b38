"""What the reader and the writer of the Trainer's checkpoints need to know of a job."""

from __future__ import annotations

import ast
from itertools import groupby
from typing import Any

from cfgx.base.files import Source
from cfgx.job.job import Job
from cfgx.syntax.python_parser import parse_python_or_empty
from cfgx.translator.huggingface import entry_code
from cfgx.translator.huggingface.job import TrainerJob
from cfgx.translator.own_code import callee, own_source
from cfgx.translator.reading import Reading

_REGISTERS = ("register_buffer", "register_parameter", "register_module", "add_module")


def checkpoint_facts(trainer: TrainerJob, reading: Reading) -> dict[str, Any]:
    args, program = trainer.arguments, trainer.program
    entry = reading.job.beside(entry_code.FILE) if trainer.driver_input.get("entry") else None
    written = "".join(source.text for source in (program, entry) if source)
    stated = trainer.fsdp_config.get("state_dict_type") or trainer.accelerate.options.get(
        "fsdp_state_dict_type"
    )
    is_coupled = reading.plan.optimizer.decay_mode == "coupled"
    builds_optimizer = args.program.own_code("optimizer") is not None
    unseen = {"count": None, "code": "the script's optimizer", "are_plain": False, "spared_first": False}
    classes = _classes(reading.job)
    return {
        **({"groups": unseen} if builds_optimizer else {}),
        "engine": "deepspeed" if trainer.engine == "unseen" and args.is_set("deepspeed") else trainer.engine,
        "shards_state": "SHARDED_STATE_DICT" in written + str(stated and stated.value).upper(),
        "is_fused": args.value("optim") == "adamw_torch_fused" and not is_coupled,
        "builds_optimizer": builds_optimizer,
        "spares_norms": entry_code.spares_norms(written),
        "is_written": program is not None,
        "has_hook": "take_over(" in written,
        "modules": [attributes for owner in classes if (attributes := _assigned(owner))],
        "buffers": _buffers(classes),
    }


def _classes(job: Job) -> list[ast.ClassDef]:
    """Those of the script, and of the files that it imports from."""
    script = own_source(job)
    sources = (script, *_imported(job, script)) if script else ()
    nodes = (node for source in sources for node in ast.walk(parse_python_or_empty(source.text)))
    return [node for node in nodes if isinstance(node, ast.ClassDef)]


def _buffers(classes: list[ast.ClassDef]) -> list[str]:
    """Without the names that torch's own layers give to parameters, which may be frozen ones."""
    names = set()
    for node in (node for owner in classes for node in ast.walk(owner)):
        match node:
            case ast.Call(args=[ast.Constant(value=str(name)), *_]) if callee(node) == "register_buffer":
                names.add(name)
    return sorted(names - {"weight", "bias"})


def _imported(job: Job, script: Source) -> list[Source]:
    folder = script.path.rpartition("/")[0] or "."
    nodes = list(ast.walk(parse_python_or_empty(script.text)))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return list(filter(None, (job.files.read(f"{folder}/{name.replace('.', '/')}.py") for name in modules)))


def _assigned(owner: ast.ClassDef) -> list[str]:
    """Empty where an attribute is assigned twice, as in two branches, since its place is then not known."""
    places = []
    for method in owner.body:
        for node in ast.walk(method) if getattr(method, "name", "") == "__init__" else ():
            match node:
                case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                    places.append((node.lineno, node.col_offset, name))
                case ast.Call(args=[ast.Constant(value=str(name)), *_]) if callee(node) in _REGISTERS:
                    places.append((node.lineno, node.col_offset, name))
    names = [name for name, _ in groupby(name for *_, name in sorted(places))]
    return names if len(set(names)) == len(names) else []
