"""The ranks of `deepspeed` and `colossalai run`: a list of hosts, narrowed by the other options."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.job.launch.counts import Count, Counts, product
from cfgx.job.launch.results import LaunchRefused
from cfgx.syntax.shell import Word

if TYPE_CHECKING:
    from cfgx.job.launch.ranks import Ranks

Hosts = dict[str, int | None]
"""The number of GPUs of each host; None where only the machine knows."""
_SELECTION = r"[^:@\s]+(?::\d{1,6}(?:, ?\d{1,6})*)?"


def deepspeed(ranks: Ranks) -> Counts:
    options = ranks.options
    nodes, each = _limit(ranks, "num_nodes"), _limit(ranks, "num_gpus")
    hostfile, include, exclude = (_stated(ranks, name) for name in ("hostfile", "include", "exclude"))
    selection = include or exclude
    position = stated.position if (stated := selection or hostfile) else ranks.command.position
    if (doubt := _doubt(ranks, include, exclude)) is not None:
        return product(nodes or Count(doubt, position), each or Count(doubt, position))
    if include and exclude:
        raise LaunchRefused(
            "deepspeed rejects --include together with --exclude", position, "Keep one of them."
        )
    if selection and (limit := nodes or each):
        if isinstance(limit.value, Unknown):
            return product(limit, limit)
        message = "deepspeed rejects --num_nodes or --num_gpus together with --include or --exclude"
        raise LaunchRefused(
            message, position, "Remove the count, and list the GPUs as in --include localhost:0,1."
        )
    hosts = _slots(ranks, hostfile) if hostfile else None
    backend = options["launcher"].shown.lower() if "launcher" in options else "pdsh"
    if backend not in ("pdsh", "slurm") and hostfile and (selection or nodes or each):
        unknown = ranks.unknown(
            f"DeepSpeed's {backend} backend does not support limiting the hosts or their GPUs"
        )
        return product(unknown, unknown)
    if hostfile is None:
        hosts = _without_host_file(ranks, nodes, each, include)
    if selection:
        hosts = _selected(hosts, selection, includes=include is not None)
    if hosts is None:
        missing = _missing(ranks, hostfile)
        return product(nodes or missing, each or missing)
    counts = list(hosts.values())
    nodes = _first(ranks, nodes, len(counts), position)
    counts = counts[: nodes.value] if isinstance(nodes.value, int) else counts
    if each or None in counts:
        # DeepSpeed ignores CUDA_VISIBLE_DEVICES beside a selection.
        unlisted = ranks.unknown("the GPUs of each host are not stated")
        return product(nodes, each or (unlisted if hostfile or selection else ranks.gpus()))
    if len(set(counts)) == 1:
        return product(nodes, Count(counts[0] or 0, position))
    uneven = Count(Unknown("the hosts have different numbers of GPUs", position), position)
    return (
        nodes,
        uneven,
        Count(sum(filter(None, counts)), position) if isinstance(nodes.value, int) else nodes,
    )


def _without_host_file(
    ranks: Ranks, nodes: Count | None, each: Count | None, include: Word | None
) -> Hosts | None:
    """This machine, or None where the options rely on DeepSpeed's default host file."""
    hint = "Name a host file with --hostfile."
    if nodes and isinstance(nodes.value, int) and nodes.value > 1:
        message = f"deepspeed rejects --num_nodes {nodes.value} unless /job/hostfile lists the hosts"
        ranks.warn(message, nodes.position, hint)
    elif include and not re.fullmatch(r"localhost[^@]*(?:@localhost[^@]*)*", include.shown):
        message = (
            "deepspeed rejects any host other than localhost in --include, unless /job/hostfile lists it"
        )
        ranks.warn(message, include.position, hint)
    elif (
        nodes
        and nodes.value == 1
        and not each
        and (visible := ranks.environment.get("CUDA_VISIBLE_DEVICES"))
        and visible.shown
    ):
        message = "deepspeed turns CUDA_VISIBLE_DEVICES into --include, and then rejects --num_nodes"
        ranks.warn(message, nodes.position, "Remove --num_nodes.")
    return None if include or (nodes and nodes.value != 1) else {"localhost": None}


def colossalai(ranks: Ranks) -> Counts:
    """--num_nodes, --include and --exclude apply only to a host file, which wins over --host."""
    each = ranks.option("nproc_per_node")
    if each is None and ranks.hidden is None:
        hint = "Add --nproc_per_node with the number of GPUs of one node."
        raise LaunchRefused(
            "colossalai run starts nothing without --nproc_per_node", ranks.command.position, hint
        )
    each = each or ranks.default(1)
    if (extra := ranks.options.get("extra_launch_args")) and re.search(
        r"(?:^|,)(?:npro|nno|\$)", extra.shown
    ):
        unknown = ranks.unknown("--extra_launch_args may change the number of ranks")
        return product(unknown, unknown)
    nodes = _limit(ranks, "num_nodes")
    hostfile, listed = _stated(ranks, "hostfile"), _stated(ranks, "host")
    if hostfile:
        return product(_nodes_of_file(ranks, hostfile, nodes), each)
    position = listed.position if listed else ranks.command.position
    if (doubt := _doubt(ranks, listed)) is not None:
        return product(Count(doubt, position), each)
    count = listed.shown.count(",") + 1 if listed else 1
    if nodes and isinstance(nodes.value, int) and nodes.value != count:
        message = f"colossalai run ignores --num_nodes {nodes.value} without --hostfile, and uses {count}"
        ranks.warn(message, nodes.position, "Name the hosts with --hostfile, or remove --num_nodes.")
    return product(Count(count, position), each)


def _nodes_of_file(ranks: Ranks, hostfile: Word, nodes: Count | None) -> Count:
    include, exclude = _stated(ranks, "include"), _stated(ranks, "exclude")
    selection, position = include or exclude, hostfile.position
    if (doubt := _doubt(ranks, include, exclude)) is not None:
        return Count(doubt, position)
    if include and exclude:
        message = "colossalai run rejects --include together with --exclude"
        raise LaunchRefused(message, include.position, "Keep one of them.")
    hosts: list[str] = []
    for line, where in _lines(ranks, hostfile):
        if len(line.split()) > 1 or line.startswith("#"):
            message = f"colossalai run reads the whole line `{line[:40]}` as the name of a host"
            raise LaunchRefused(message, where, "Write only one host name on each line.", is_certain=False)
        if line in hosts:
            raise LaunchRefused(f"the host file lists {line} twice", where, "Remove one of the two lines.")
        hosts.append(line)
    named = selection.shown.split(",") if selection else []
    if selection and hosts and (absent := [host for host in named if host not in hosts]):
        raise _not_listed(absent[0], selection)
    if not hosts and not include:
        return nodes or _missing(ranks, hostfile)
    # With no host left, it runs on this machine.
    return _first(ranks, nodes, len(named) if include else len(set(hosts) - set(named)) or 1, position)


def _stated(ranks: Ranks, name: str) -> Word | None:
    word = ranks.options.get(name)
    return word if word and word.shown else None


def _limit(ranks: Ranks, name: str) -> Count | None:
    count = ranks.option(name)
    return None if count and count.value == -1 else count


def _doubt(ranks: Ranks, *words: Word | None) -> Unknown | None:
    return first_unknown(
        [ranks.hidden, *(each for word in words if word for each in (word.value, word.condition))]
    )


def _missing(ranks: Ranks, hostfile: Word | None) -> Count:
    return ranks.unknown(
        f"the host file {hostfile.shown} is not found" if hostfile else "no host file is named"
    )


def _first(ranks: Ranks, nodes: Count | None, listed: int, position: Position) -> Count:
    """--num_nodes takes the first hosts, and adds none."""
    if nodes and isinstance(nodes.value, int) and nodes.value > listed:
        message = (
            f"--num_nodes is {nodes.value}, but the launcher is given only {listed} of them, and uses those"
        )
        ranks.warn(message, nodes.position, "Add the other hosts to the host file.")
        nodes = None
    return nodes or Count(listed, position)


def _lines(ranks: Ranks, hostfile: Word) -> list[tuple[str, Position]]:
    """No lines for a file that is not found, or is left empty for the user to fill in."""
    source = ranks.read(hostfile)
    if source is None or "${" in source.text:
        return []
    lines = enumerate(map(str.strip, source.text.split("\n")), 1)
    return [(line, Position(source.path, number)) for number, line in lines if line]


def _slots(ranks: Ranks, hostfile: Word) -> Hosts | None:
    hosts: Hosts = {}
    for line, where in _lines(ranks, hostfile):
        if line.startswith("#"):
            continue
        row = re.match(r"(\S++)\s++slots=(\d{1,6})", line)
        if row is None:
            message = f"deepspeed rejects the line `{line[:40]}` of its host file"
            raise LaunchRefused(
                message, where, "Write each line as `HOST slots=N`.", is_certain="<" not in line
            )
        if row[1] in hosts:
            raise LaunchRefused(f"the host file lists {row[1]} twice", where, "Remove one of the two lines.")
        hosts[row[1]] = int(row[2])
    return hosts or None


def _selected(hosts: Hosts | None, selection: Word, *, includes: bool) -> Hosts | None:
    """The hosts that `a:0,1@b` includes, or that it does not exclude."""
    if not re.fullmatch(rf"{_SELECTION}(?:@{_SELECTION})*", selection.shown):
        message = f"deepspeed cannot read the selection `{selection.shown[:60]}`"
        hint = "List each GPU, as in localhost:0,1,2,3, with @ between hosts."
        raise LaunchRefused(message, selection.position, hint, is_certain=False)
    named: dict[str, set[int]] = {}
    for host, _, listed in (item.partition(":") for item in selection.shown.split("@")):
        named.setdefault(host, set()).update(map(int, listed.split(",") if listed else ()))
    if hosts is None:
        return {host: len(slots) or None for host, slots in named.items()} if includes else None
    if None in hosts.values():
        return hosts if named.keys() <= hosts.keys() else None
    for host, slots in named.items():
        if host not in hosts:
            raise _not_listed(host, selection)
        if slots and max(slots) >= (hosts[host] or 0):
            message = f"{host} has no GPU {max(slots)}: the host file gives it {hosts[host]} slots"
            raise LaunchRefused(message, selection.position, "Count the GPUs from 0, or fix the host file.")
    picked = {host: len(slots) or hosts[host] or 0 for host, slots in named.items()}
    left = picked if includes else {host: (count or 0) - picked.get(host, 0) for host, count in hosts.items()}
    return {host: count for host, count in left.items() if count} or None


def _not_listed(host: str, selection: Word) -> LaunchRefused:
    hint = "Use a name that the host file lists, or add the host to it."
    return LaunchRefused(f"the host {host[:60]} is not in the host file", selection.position, hint)
