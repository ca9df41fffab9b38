"""The written job's command: the source's wrappers, for one task a node, around the target's torchrun."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from cfgx.codegen.launcher import Torchrun
from cfgx.syntax.shell.text import HOLE, Indexed, Text, flat
from cfgx.syntax.shell.tracing import all_expansions
from cfgx.translator.launch.allocation import ONE_TASK, Change, Shape, slurm_changes
from cfgx.translator.launch.carrying import Carrying
from cfgx.translator.launch.header import Header, directive_of, option_groups
from cfgx.translator.launch.variables import OWN, PER_TASK, SET_BY_LAUNCHER
from cfgx.translator.launch.wrappers import APPTAINER, CONTAINERS, DOCKER, MPI, SUBMITS, Wrapper
from cfgx.translator.output import Fate

MOUNT_BY_HAND = "mount the written folder and OUTPUT_DIR in it, at the same paths"
_MOUNTS = ("$HERE:$HERE", "$OUTPUT_DIR:$OUTPUT_DIR")
_MPI_COUNTS = frozenset(
    {
        "np",
        "n",
        "c",
        "N",
        "npernode",
        "ppn",
        "perhost",
        "map-by",
        "bind-to",
        "rank-by",
        "cpu-bind",
        "depth",
        "d",
    }
)
_OPEN_MPI = frozenset({"x", "mca", "npernode", "N", "allow-run-as-root", "oversubscribe", "H", "tag-output"})
_HYDRA = frozenset({"ppn", "perhost", "genv", "genvall", "hosts", "f", "envall"})
_CLEANS = frozenset({"-e", "--cleanenv", "-C", "--containall", "--compat"})
_INTO_APPTAINER = tuple(f"{each.upper()}ENV_{name}=" for each in APPTAINER for name in PER_TASK)
_WIDTH = 100


class CommandWriter:
    def __init__(self, carrying: Carrying, header: Header, shape: Shape) -> None:
        self.carrying, self.header, self.shape = carrying, header, shape
        self.wrappers = [each for each in carrying.wrappers if not each.refusal]
        self.has_container = any(map(_is_container, self.wrappers))
        self.rank_variables = self._rank_variables()
        """Those that give a task its node's number. The first that is set counts."""

    def lines(self, torchrun: Torchrun, inner: list[str], passed: list[str]) -> list[str]:
        """`inner` are statements to run inside the wrappers, and `passed` the variables that they need."""
        for each in self.carrying.wrappers:
            if each.refusal and each.refusal != SUBMITS:
                self._row(each.fields, "manual", each.refusal)
        lines = [line for each in self.wrappers for line in _filled(self._words(each))]
        if passed:
            lines += _filled(["env", *(f'{name}="${name}"' for name in passed)])
        if not inner and not self.rank_variables:
            return [*lines, *torchrun]
        rank = f' --node_rank "{_first_set(self.rank_variables)}"' if self.rank_variables else ""
        script = "\n        ".join([*([""] if inner else []), *inner, f'exec torchrun{rank} "$@"'])
        options = [torchrun.counts, *([] if rank else [torchrun.rank]), torchrun.meeting]
        return [*lines, f"bash -c {shlex.quote(script)} bash", *filter(None, options), torchrun.program]

    def passed_before(self) -> list[str]:
        """The variables that a written launch.sh passes into its wrappers."""
        fields = [field for each in self.wrappers if each.program == "env" for field in each.fields]
        names = map(_passed, fields) if self.carrying.source.is_written else ()
        return [name for name in names if name and name not in OWN]

    def drops_variables(self) -> bool:
        """Whether the job may not get what launch.sh exports."""
        limits_srun = "export" in self.header.stated or any(
            text.startswith("--export") or (each.program, text) == ("env", "-i")
            for each in self.wrappers
            for text in each.texts
        )
        return limits_srun or any(each.program in (*CONTAINERS, *MPI, "sudo") for each in self.wrappers)

    def _rank_variables(self) -> tuple[str, ...]:
        spreader = self.carrying.spreader
        if spreader is None or self.shape.nodes.number == 1:
            return ()
        if spreader.program == "srun":
            return ("SLURM_NODEID",)
        return ("OMPI_COMM_WORLD_RANK",) if _is_open_mpi(spreader) else ("PMI_RANK", "PALS_RANKID")

    def _row(
        self, fields: list[Text], fate: Fate, note: str, prefix: str = "", target: str | None = None
    ) -> None:
        text = prefix + " ".join(map(self.carrying.shown, fields))
        self.carrying.row(text, fields[0][0].position, fate, note, target)

    def _words(self, wrapper: Wrapper) -> list[str]:
        fields = list(self._without_own(wrapper)) if self.carrying.source.is_written else wrapper.fields
        if wrapper.program == "srun":
            return self._srun(fields, wrapper.level < 0)
        if wrapper.program in MPI:
            return self._mpirun(wrapper, fields)
        if wrapper.program == "env":
            fields = [each for each in fields if flat(each).partition("=")[0] not in SET_BY_LAUNCHER | OWN]
            return [self.carrying.word(field) for field in fields] if len(fields) > 1 else []
        if wrapper.program in CONTAINERS:
            return self._container(wrapper._replace(fields=fields))
        return [self.carrying.word(field) for field in fields]

    def _without_own(self, wrapper: Wrapper) -> Iterator[Text]:
        """The fields of a written launch.sh, but for those that this class adds."""
        fields, texts = wrapper.fields, wrapper.texts
        added = set()
        for index, (field, text) in enumerate(zip(fields, texts, strict=True)):
            is_mount = any(each.seen.keys() & OWN for each in all_expansions(field))
            if (texts[index - 1] in ("--volume", "--bind", "--mount") and is_mount) or (
                texts[index - 1] == "--env" and text in PER_TASK
            ):
                added |= {index - 1, index}
            elif wrapper.program == "env" and (
                text.endswith("=") or text.startswith(_INTO_APPTAINER) or _passed(field)
            ):
                added.add(index)
        return (field for index, field in enumerate(fields) if index not in added)

    def _srun(self, fields: list[Text], is_added: bool) -> list[str]:
        groups = _grouped(fields[1:])
        stated = {_name(group): directive_of([flat(field) for field in group]) for group in groups}
        is_per_rank = self.carrying.source.launch.launcher == "srun"
        shape = self.shape if is_per_rank else self.shape._replace(source_tasks=1)
        changes = slurm_changes(stated, shape, spreads=True)
        for name in ("output", "error"):
            path = next((self.carrying.shown(group[-1]) for group in groups if _name(group) == name), "")
            if path and self.carrying.is_in_checkpoints(path.removeprefix(f"--{name}=")):
                changes[name] = Change(None, "it is inside the source's checkpoint folder")
        number = shape.nodes.number
        counts = {"nodes": number, "ntasks": number, "ntasks-per-node": 1}
        words = [self.carrying.word(fields[0]), *(f"--{name}={count}" for name, count in counts.items())]
        if "cpus-per-task" not in stated and (is_per_rank or is_added):
            words += self._cpus_of_header()
        words += ["--kill-on-bad-exit=1"] if is_added else []
        for group in groups:
            name = _name(group)
            if name in changes:
                value, why, _ = changes[name]
                target = None if value is None else f"--{name}={value}"
                self._row(group, "equivalent", why, "srun ", target)
                words += [shlex.quote(target)] if target and name not in counts else []
            elif name == "container-mounts":
                words.append(self._pyxis_mounts(group))
            elif name not in counts:
                words += [self.carrying.word(field) for field in group]
        if stated.keys() & {"container-image", "container-name"} and "container-mounts" not in stated:
            words.insert(1 + len(counts), f'--container-mounts="{",".join(_MOUNTS)}"')
        return words

    def _cpus_of_header(self) -> list[str]:
        """Some releases of srun do not take this option over from sbatch."""
        cpus = self.header.cpus_of_task(self.shape)
        return [f"--cpus-per-task={cpus}"] if cpus else []

    def _pyxis_mounts(self, group: list[Text]) -> str:
        text = Indexed(group[-1])
        start = 0 if len(group) > 1 else text.string.index("=") + 1
        mounts = text.cut(start, len(text.string))
        if self.carrying.source.is_written:
            own = (
                i
                for i, piece in enumerate(mounts)
                if any("HERE" in each.seen for each in all_expansions((piece,)))
            )
            kept = Indexed(mounts[: next(own, len(mounts))])
            mounts = kept.cut(0, len(kept.string.rstrip(","))) if kept.string else ()
        theirs = f"{self.carrying.word(mounts)}," if mounts else ""
        return f'--container-mounts={theirs}"{",".join(_MOUNTS)}"'

    def _mpirun(self, wrapper: Wrapper, fields: list[Text]) -> list[str]:
        number = self.shape.nodes.number
        words = [self.carrying.word(fields[0]), "-np", str(number)]
        if number > 1:
            words += ["--map-by", "ppr:1:node"] if _is_open_mpi(wrapper) else ["-ppn", "1"]
        # Without it, Open MPI binds the launcher, and so all ranks of its node, to one core.
        words += ["--bind-to", "none"] if _is_open_mpi(wrapper) else []
        remaining = iter(fields[1:])
        for field in remaining:
            flag, equals, _ = flat(field).partition("=")
            if flag.startswith("-") and flag.lstrip("-") in _MPI_COUNTS:
                group = [field] if equals else [field, next(remaining, ())]
                if not set(map(flat, group)) <= set(words):
                    self._row(group, "equivalent", ONE_TASK, "mpirun ")
            else:
                words.append(self.carrying.word(field))
        return words

    def _container(self, wrapper: Wrapper) -> list[str]:
        words, texts = [self.carrying.word(field) for field in wrapper.fields], wrapper.texts
        at = next((index for index, text in enumerate(texts) if text in ("run", "exec", "start")), None)
        is_running = at is None or (wrapper.program in DOCKER and texts[at] != "run")
        if is_running or any(text.startswith("instance://") for text in texts):
            note = f"the container runs already, so {MOUNT_BY_HAND}"
            self._row(wrapper.fields, "manual", note)
            added = []
        else:
            flag = "--volume" if wrapper.program in DOCKER else "--bind"
            added = [f'{"--mount" if wrapper.program == "enroot" else flag} "{mount}"' for mount in _MOUNTS]
        spreader = self.carrying.spreader
        is_inside = spreader is not None and self.wrappers.index(spreader) < next(
            index for index, each in enumerate(self.wrappers) if each.fields[0] is wrapper.fields[0]
        )
        names = self.rank_variables if is_inside else ()
        if wrapper.program not in APPTAINER:
            added += [f"--env {name}" for name in names]
        elif names and _CLEANS.intersection(texts):
            settings = " ".join(f"{wrapper.program.upper()}ENV_{name}=${name}" for name in names)
            words[0] = f"""bash -c 'exec env {settings} "$@"' bash {words[0]}"""
        return words if at is None else [*words[: at + 1], *added, *words[at + 1 :]]


def _is_container(wrapper: Wrapper) -> bool:
    is_pyxis = any(text.startswith(("--container-image", "--container-name")) for text in wrapper.texts)
    return wrapper.program in CONTAINERS or is_pyxis


def _is_open_mpi(wrapper: Wrapper) -> bool:
    flags = {text.lstrip("-") for text in wrapper.texts if text.startswith("-")}
    if flags & _OPEN_MPI or any(text.startswith("ppr:") for text in wrapper.texts):
        return True
    return wrapper.program == "mpirun" and not flags & _HYDRA


def _passed(field: Text) -> str:
    """The NAME of `NAME="$NAME"`."""
    name = flat(field).partition("=")[0]
    return name if any(name in each.seen for each in all_expansions(field)) else ""


def _first_set(names: tuple[str, ...]) -> str:
    return f"${names[0]}" if len(names) == 1 else f"${{{names[0]}:-{_first_set(names[1:])}}}"


def _grouped(fields: list[Text]) -> list[list[Text]]:
    """An unknown word may hold any options, so it stands alone."""
    remaining = iter(fields)
    texts = [
        "--?=" if flat(field) == HOLE and not _awaits(fields, i) else flat(field)
        for i, field in enumerate(fields)
    ]
    return [[next(remaining) for _ in group] for group in option_groups(texts)]


def _awaits(fields: list[Text], index: int) -> bool:
    before = flat(fields[index - 1]) if index else ""
    return before.startswith("-") and "=" not in before


def _name(group: list[Text]) -> str:
    return directive_of([flat(field) for field in group]).name


def _filled(words: list[str]) -> list[str]:
    """Words on as few lines as fit. A line ends only before an option."""
    lines: list[str] = []
    for word in words:
        if lines and (len(lines[-1]) + len(word) < _WIDTH or not word.lstrip("\"'").startswith("-")):
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines
