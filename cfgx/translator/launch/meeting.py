"""How the nodes find each other: NODE_RANK, MASTER_ADDR and MASTER_PORT, from the source where it says."""

from __future__ import annotations

from cfgx.base.patterns import lazy_pattern
from cfgx.codegen.launcher import USUAL_PORT, Nodes, Torchrun
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import Indexed, Text, flat
from cfgx.translator.launch.carrying import Carrying
from cfgx.translator.launch.header import PBS, SLURM
from cfgx.translator.launch.variables import VISIBLE_GPUS

_OPTIONS = {
    "NODE_RANK": ("node_rank", "machine_rank"),
    "MASTER_ADDR": ("master_addr", "main_process_ip"),
    "MASTER_PORT": ("master_port", "main_process_port"),
}
_ENDPOINTS = ("rdzv_endpoint", "master")
COUNTS = {
    **dict.fromkeys(("nnodes", "nnode", "num_nodes", "num_machines"), "nodes"),
    **dict.fromkeys(("nproc_per_node", "nproc", "num_gpus", "num_accelerators"), "ranks"),
    "num_processes": "world",
}
_REPLACED = {
    *(*COUNTS, *_ENDPOINTS, *(name for names in _OPTIONS.values() for name in names)),
    *("rdzv_backend", "rdzv_id", "standalone", "u", "m", "module", "use_env", "no_local_rank", "no_python"),
    *("multi_gpu", "config_file", "gpus", "devices"),
}
_FIRST_NODE = {
    SLURM: '$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)',
    PBS: '$(head -n 1 "$PBS_NODEFILE")',
}
_VARIABLE = lazy_pattern(r'"?\$\{?(\w+)\}?"?')
_LOCAL = ("localhost", "127.0.0.1", "0.0.0.0", "::1", "0", "")


def meeting_lines(carrying: Carrying, nodes: Nodes, scheduler: str | None) -> list[str]:
    """Statements to follow the carried ones."""
    names = [] if _wants_free_port(carrying) else ["MASTER_PORT"]
    if nodes.number > 1:
        names = [*([] if carrying.spreader else ["NODE_RANK"]), "MASTER_ADDR", "MASTER_PORT"]
    lines = []
    for name in names:
        field = _field(carrying, name)
        spelt = carrying.spelt([field]) if field else None
        is_fixed = spelt is not None and not spelt.names and "$" not in spelt.words[0]
        # A number that is written out is that of one node, and a local address serves only one.
        is_useless = (
            field and flat(field) in _LOCAL and (is_fixed or (name == "MASTER_ADDR" and carrying.spreader))
        )
        if spelt is None or spelt.missing or is_useless or (is_fixed and name == "NODE_RANK"):
            default = None
        elif spelt.names == {name} and spelt.words[0].strip('"').startswith((f"${name}", f"${{{name}")):
            carrying.use(spelt)
            default = _own_default(carrying, name, spelt.words[0], field or ())
        else:
            lines.append(_overriding(name, carrying.use(spelt)[0], carrying))
            continue
        is_set = name in carrying.top.needed and name in carrying.top.definitions and not is_useless
        if default is None and name == "MASTER_ADDR" and carrying.spreader and scheduler and not is_set:
            default = _FIRST_NODE[scheduler]
        if default not in (None, USUAL_PORT):
            lines.append(f"export {name}=${{{name}:-{default}}}")
        elif is_set:
            carrying.top.exported.add(name)
    return lines + _launcher_options(carrying, nodes)


def on_free_port(carrying: Carrying, torchrun: Torchrun) -> Torchrun:
    """Where the source let torchrun choose the port, so that jobs can share a node."""
    if not _wants_free_port(carrying):
        return torchrun
    if torchrun.nodes.number == 1:
        return Torchrun(torchrun.nodes, torchrun.counts, "", "--standalone", torchrun.program)
    note = "several nodes meet at MASTER_ADDR and MASTER_PORT"
    carrying.row("--standalone", carrying.source.launch.position, "equivalent", note)
    return torchrun


def _wants_free_port(carrying: Carrying) -> bool:
    return any(
        each.name == "standalone" or (each.name in _ENDPOINTS and flat(each.values[0]).endswith(":0"))
        for each in carrying.source.launcher_options
        if each.values or each.name == "standalone"
    )


def _overriding(name: str, word: str, carrying: Carrying) -> str:
    """The source's value wins over an inherited one, which serves only where the source's is empty."""
    if variable := _VARIABLE.fullmatch(word):
        return f"export {name}=${{{variable[1]}:-${{{name}-}}}}"
    # Such as $(hostname), which only the first node ran in the source, and now each node does.
    if "$(" in word and carrying.spreader is None and carrying.source.launch.launcher != "torchrun":
        return f"export {name}=${{{name}:-{word}}}"
    return f"export {name}={word}"


def _own_default(carrying: Carrying, name: str, word: str, field: Text) -> str | None:
    """For `--master_port "${MASTER_PORT:-6000}"`; torchrun's line has the usual defaults itself."""
    has_default = (
        ":-" in word and name not in carrying.top.definitions and flat(field) not in (*_LOCAL, USUAL_PORT)
    )
    return word.strip('"').removeprefix(f"${{{name}:-").removesuffix("}") if has_default else None


def _field(carrying: Carrying, name: str) -> Text | None:
    source = carrying.source
    options = {each.name: each.values[0] for each in source.launcher_options if each.values}
    for endpoint in filter(None, map(options.get, _ENDPOINTS)):
        text = Indexed(endpoint)
        host, colon, _ = text.string.rpartition(":")
        if name == "MASTER_ADDR":
            return text.cut(0, len(host)) if colon else endpoint
        if name == "MASTER_PORT" and colon:
            return text.cut(len(host) + 1, len(text.string))
    value = next(filter(None, map(options.get, _OPTIONS[name])), None) or source.variables.get(name)
    return None if isinstance(value, Array) else value


def _launcher_options(carrying: Carrying, nodes: Nodes) -> list[str]:
    """Rows for the options that the written torchrun line lacks. A choice of GPUs becomes a variable."""
    lines = []
    for option in carrying.source.launcher_options:
        position = carrying.source.launch.position
        values = [carrying.shown(field) for field in option.values[:1]]
        host, _, devices = "".join(values).partition(":")
        is_choice = option.name in ("include", "i") and host == "localhost"
        if is_choice and devices.replace(",", "").isdecimal() and devices.count(",") + 1 == nodes.ranks_each:
            lines.append(f"export {VISIBLE_GPUS}={devices}")
        elif option.name not in _REPLACED:
            names_hosts = option.name in ("hostfile", "H", "host", "hosts", "include", "exclude", "ips")
            note = (
                "start launch.sh once on each node" if names_hosts else "the written torchrun line lacks it"
            )
            carrying.row(" ".join([option.flag, *values]), position, "manual", note)
    return lines
