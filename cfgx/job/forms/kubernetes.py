"""The commands of a Kubernetes manifest's containers, with the variables that the cluster gives them."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Any

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Table
from cfgx.job.forms.form import Form, speaks_of_training
from cfgx.job.forms.script_text import Line, changed_by, exported, lines_of, script_of, visible_gpus
from cfgx.syntax.shell.wrappers import SHELLS
from cfgx.syntax.yaml import Scalar, items_at, load_documents, table_at, text_at

Variables = dict[str, tuple[str | None, int]]
"""Each variable's value, or None where the manifest does not show it, and its line."""
_SET_NO_VARIABLES = ("v1", "batch/v1", "apps/v1")
"""The API versions of Kubernetes' own kinds. An operator may tell torchrun how many nodes there are."""
_REFERENCE = r"\$\$|\$\((\w+)\)"


def read_kubernetes(source: Source) -> Form:
    documents = [each for each in load_documents(source) if isinstance(each, Table)]
    documents += [item for each in documents for item in items_at(each, "items", Table)]
    maps = {
        str(text_at(each, "metadata", "name")): table_at(each, "data")
        for each in documents
        if each.get("kind") == "ConfigMap"
    }
    scripts: dict[str, list[Line]] = {}
    for document in documents:
        for container in _containers(document, "containers"):
            lines = _script(source, document, container, maps)
            scripts.setdefault("\n".join(text for text, _ in lines), lines)
    chosen = [lines for text, lines in scripts.items() if text]
    if not chosen:
        raise CfgxError(
            "unsupported-job" if speaks_of_training(source.text) else "no-job-found",
            "no container of this Kubernetes manifest states a command that cfgx can read",
            Position(source.path),
            "Take the training command out of the manifest or the image, and give it as a shell script.",
        )
    if len(chosen) > 1:
        chosen = [[("(", lines[0][1]), *lines, (")", lines[-1][1])] for lines in chosen]
    return Form(
        "Kubernetes manifest", script_of(source.path, [line for each in chosen for line in each]), "shell"
    )


def _containers(value: Any, key: str) -> Iterator[Table]:
    if isinstance(value, Table):
        yield from items_at(value, key, Table)
    for item in value.values() if isinstance(value, Table) else value if isinstance(value, list) else ():
        yield from _containers(item, key)


def _words(container: Table) -> list[Scalar]:
    return [*items_at(container, "command", Scalar), *items_at(container, "args", Scalar)]


def _script(source: Source, document: Table, container: Table, maps: dict[str, Table]) -> list[Line]:
    """Empty for a container that only gives arguments to its image's entry point."""
    words = _words(container)
    if not words or words[0].startswith("-"):
        return []
    variables = _own_variables(container, maps, " ".join(words)) | _operators_variables(
        document, words[0].line
    )
    gpus = text_at(container, "resources", "limits", "nvidia.com/gpu")
    lines = visible_gpus(gpus, gpus.line) if gpus and "CUDA_VISIBLE_DEVICES" not in variables else []
    lines += [line for name, (value, number) in variables.items() for line in exported(name, value, number)]
    if folder := text_at(container, "workingDir"):
        lines.append((f"cd {shlex.quote(folder)}", folder.line))
    earlier = (word for each in _containers(document, "initContainers") for word in _words(each))
    lines += [line for word in earlier for line in changed_by("initContainer", word)]
    at = next((index for index, word in enumerate(words) if index and not word.startswith("-")), 0)
    if (
        posixpath.basename(words[0]) in SHELLS
        and at == len(words) - 1
        and re.fullmatch(r"-[a-z]*c[a-z]*", words[at - 1])
    ):
        script = lines_of(words[at], source.text.split("\n"))
        return lines + [(_expanded(text, variables), number) for text, number in script]
    quoted = [(_quoted(word), word.line) for word in words]
    return [*lines, *((f"{text} \\", number) for text, number in quoted[:-1]), quoted[-1]]


def _own_variables(container: Table, maps: dict[str, Table], command: str) -> Variables:
    variables: Variables = {}
    for entry in items_at(container, "envFrom", Table):
        line = entry.position.line if entry.position else 0
        data = maps.get(str(text_at(entry, "configMapRef", "name")))
        if data is None:  # It may set any variable, so the script's own defaults may not hold.
            variables |= dict.fromkeys(re.findall(r"\$\{([A-Za-z_]\w*):?[-=]", command), (None, line))
            continue
        prefix = text_at(entry, "prefix") or ""
        variables |= {prefix + name: (value, value.line) for name in data if (value := text_at(data, name))}
    for entry in items_at(container, "env", Table):
        if (name := text_at(entry, "name")) is None:
            continue
        value = text_at(entry, "value")
        if "valueFrom" in entry:
            key = table_at(entry, "valueFrom", "configMapKeyRef")
            value = text_at(maps.get(str(key.get("name")), Table()), str(key.get("key")))
            variables[name] = (value, (value or name).line)
        else:
            names = filter(None, re.findall(_REFERENCE, value or ""))
            is_known = all(variables.get(each, (None,))[0] is not None for each in names)
            variables[name] = (_expanded(value or "", variables) if is_known else None, (value or name).line)
    return variables


def _operators_variables(document: Table, line: int) -> Variables:
    """What Kubeflow's training operator adds to each pod of a PyTorchJob. torchrun reads the PET_ ones."""
    if document.get("apiVersion") in _SET_NO_VARIABLES:
        return {}
    spec = table_at(document, "spec")
    roles = table_at(spec, "pytorchReplicaSpecs")
    if not roles:
        return {"PET_NNODES": (None, line)}
    replicas = [text_at(roles, role, "replicas") for role in roles]
    line = next((each.line for each in reversed(replicas) if each), line)
    is_known = all(each is None or re.fullmatch(r"\d{1,6}", each) for each in replicas)
    pods = sum(int(each or 1) for each in replicas) if is_known else None
    nodes = None if pods is None else str(pods)
    elastic = table_at(spec, "elasticPolicy")
    if bounds := [each for name in ("minReplicas", "maxReplicas") if (each := text_at(elastic, name))]:
        nodes, line = ":".join(bounds), bounds[0].line
    variables: Variables = {"PET_NNODES": (nodes, line)}
    each = text_at(spec, "nprocPerNode") or text_at(elastic, "nProcPerNode")
    variables["PET_NPROC_PER_NODE"] = (each, each.line) if each else ("auto", line)
    if "Master" in roles:
        # It counts pods, unless nprocPerNode is a number.
        per_pod = text_at(spec, "nprocPerNode") or ""
        world = pods and pods * (int(per_pod) if re.fullmatch(r"\d{1,6}", per_pod) else 1)
        variables["WORLD_SIZE"] = (str(world) if world else None, line)
    return variables


def _expanded(text: str, variables: Variables) -> str:
    """Kubernetes replaces `$(NAME)` before any shell sees it, and leaves a name that it does not know."""

    def replacement(match: re.Match[str]) -> str:
        if match[1] not in variables:
            return match[0] if match[1] else "$"
        value = variables[match[1]][0]
        return f"${{{match[1]}}}" if value is None else value

    return re.sub(_REFERENCE, replacement, text)


def _quoted(word: str) -> str:
    pieces = re.split(r"(?<!\$)\$\((\w+)\)", word)
    quoted = (
        f'"${{{piece}}}"' if at % 2 else shlex.quote(piece.replace("$$", "$"))
        for at, piece in enumerate(pieces)
        if piece
    )
    return "".join(quoted) or "''"
