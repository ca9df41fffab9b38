"""The options of torchrun, deepspeed, `colossalai run` and `accelerate launch`, as each reads them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from cfgx.base.values import Unknown
from cfgx.job.launch.launchers import TORCH, is_script
from cfgx.job.launch.results import Complaint
from cfgx.syntax.shell import Word


class OptionTable(NamedTuple):
    """One launcher's options in any release, by the names that `Launch.options` uses."""

    command: str
    valued: frozenset[str]
    switches: frozenset[str]
    aliases: Mapping[str, str]
    """Other spellings, with their dashes."""
    abbreviates: bool
    takes_hyphens: bool
    """Whether `--a-b` is accepted for `--a_b`."""
    not_modelled: frozenset[str] = frozenset()
    """Options with which the number of ranks is decided at run time."""

    def spellings(self) -> dict[str, str]:
        names = self.valued | self.switches
        hyphenated = {f"--{name.replace('_', '-')}": name for name in names if self.takes_hyphens}
        return {f"--{name}": name for name in names} | hyphenated | dict(self.aliases)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TORCHRUN = OptionTable(
    "torchrun",
    _names(
        "nnodes nproc_per_node rdzv_backend rdzv_endpoint rdzv_id rdzv_conf max_restarts monitor_interval "
        "start_method event_log_handler role log_dir redirects tee local_ranks_filter node_rank master_addr "
        "duplicate_stdout_filters duplicate_stderr_filters master_port local_addr logs_specs numa_binding "
        "signals_to_handle shutdown_timeout"
    ),
    _names("standalone module no_python run_path virtual_local_rank"),
    {"-m": "module", "-r": "redirects", "-t": "tee"},
    abbreviates=True,
    takes_hyphens=True,
)
_OLD_TORCH = _TORCHRUN._replace(
    command="torch.distributed.launch",
    valued=_TORCHRUN.valued | {"logdir"},
    switches=_TORCHRUN.switches | {"use_env"},
)
_DEEPSPEED = OptionTable(
    "deepspeed",
    _names(
        "hostfile include exclude num_nodes num_gpus master_port master_addr node_rank launcher "
        "enable_each_rank_log autotuning bind_core_list ssh_port venv_script log_level min_elastic_nodes "
        "max_elastic_nodes launcher_args"
    ),
    _names(
        "module no_python no_local_rank no_ssh no_ssh_check force_multi save_pid bind_cores_to_rank quiet "
        "elastic_training"
    ),
    {"-H": "hostfile", "-i": "include", "-e": "exclude", "-q": "quiet", "--num_accelerators": "num_gpus"},
    abbreviates=True,
    takes_hyphens=False,
    not_modelled=_names("elastic_training min_elastic_nodes max_elastic_nodes"),
)
_COLOSSALAI = OptionTable(
    "colossalai run",
    _names("host hostfile include exclude num_nodes nproc_per_node master_port master_addr extra_launch_args")
    | {"ssh_port"},
    frozenset({"module"}),
    {"-H": "host", "-host": "host", "--ssh-port": "ssh_port", "-m": "module"},
    abbreviates=False,
    takes_hyphens=False,
)
_ACCELERATE_SWITCHES = _names(
    "quiet cpu multi_gpu tpu mps ipex use_xpu enable_cpu_affinity dynamo_use_fullgraph dynamo_use_dynamic "
    "dynamo_use_regional_compilation use_deepspeed use_fsdp use_tp use_parallelism_config use_megatron_lm "
    "same_network module no_python tpu_cluster no_tpu_cluster tpu_use_sudo downcast_bf16 fp16 use_mps_device "
    "fp8_use_autocast_during_eval debug"
)
_COUNTING = _names("nnodes nproc_per_node num_nodes num_gpus num_processes num_machines hostfile use_env")
"""No release of a launcher has taken one of these unless its table lists it."""
_NEGATIVE = r"-\d+|-\d*\.\d+"


@cache
def table_of(launcher: str) -> OptionTable | None:
    if launcher in TORCH:
        return _OLD_TORCH if launcher == _OLD_TORCH.command else _TORCHRUN
    if launcher != "accelerate":
        return {"deepspeed": _DEEPSPEED, "colossalai": _COLOSSALAI}.get(launcher)
    from cfgx.schemas.keys import schema

    keys = schema("huggingface")
    top = keys.child_names("accelerate")
    paths = [*top, *(name for section in top for name in keys.child_names(section))]
    return OptionTable(
        "accelerate launch",
        frozenset(path.rpartition(".")[2] for path in paths) - _ACCELERATE_SWITCHES,
        _ACCELERATE_SWITCHES,
        {"-m": "module", "-q": "quiet", "-t": "tee"},
        abbreviates=False,
        takes_hyphens=True,
        not_modelled=_names("tpu tpu_cluster mpirun_hostfile"),
    )


class OptionReader:
    """Collects one launcher's options, with what its parser would complain of."""

    def __init__(self, table: OptionTable) -> None:
        self.table = table
        self.spellings = table.spellings()
        self.options: dict[str, Word] = {}
        self.complaints: list[Complaint] = []
        self.doubt: Unknown | None = None
        """Set by an option whose effect on the number of ranks is not known."""

    def read(self, words: Sequence[Word], index: int) -> int:
        """Read the options from `index` on; returns the index of the first word that is none."""
        while index < len(words) and words[index].prefix.startswith("-"):
            index = self._read_one(words, index)
        return index

    def take_from(self, arguments: Sequence[Word]) -> list[Word]:
        """The train script's arguments, without those that `colossalai run` takes wherever they stand."""
        kept: list[Word] = []
        index = 0
        while index < len(arguments) and arguments[index].shown != "--":
            spelt = arguments[index].prefix.partition("=")[0]
            if (self.spellings.get(spelt) or self.spellings.get(spelt[:2])) in self.table.valued:
                index = self._read_one(arguments, index)
            else:
                kept.append(arguments[index])
                index += 1
        return [*kept, *arguments[index + 1 :]]

    def _read_one(self, words: Sequence[Word], index: int) -> int:
        word = words[index]
        spelt, equals, _ = word.prefix.partition("=")
        value = word.after(len(spelt) + 1) if equals else None
        if spelt == "--" and len(word.parts) == 1:
            return index + 1
        if spelt not in self.spellings and self.spellings.get(spelt[:2]) in self.table.valued:
            spelt, value = spelt[:2], word.after(2)  # as in -Hhosts
        name = self._name(spelt, word)
        following = words[index + 1] if index + 1 < len(words) else None
        if value is None and name not in self.table.switches:
            if following and _is_value(following):
                condition = following.condition if word.condition is None else word.condition
                value, index = following._replace(condition=condition), index + 1
            elif name in self.table.valued:
                hint = "Give it a value. If the value comes from a variable, check that the variable is set."
                self._complain(f"{self.table.command} needs a value after {spelt}", word, hint)
        if name in self.table.not_modelled:
            self.doubt = Unknown(f"with {spelt}, the number of ranks is decided at run time", word.position)
        self.options[name] = word._replace(parts=()) if value is None else value
        return index + 1

    def _name(self, spelt: str, word: Word) -> str:
        table, plain = self.table, spelt.lstrip("-").replace("-", "_")
        if "=" not in word.prefix and isinstance(word.value, Unknown) and spelt.startswith("--"):
            self.doubt = word.value
            return plain
        if spelt in self.spellings:
            return self.spellings[spelt]
        longer = sorted({name for each, name in self.spellings.items() if each.startswith(spelt)})
        if table.abbreviates and len(longer) == 1:
            return longer[0]
        if table.abbreviates and longer:
            message = f"{table.command} rejects {spelt}, which could mean --{' or --'.join(longer)}"
            self._complain(message, word, "Write the option's full name.", is_certain=len(longer) > 2)
        else:
            from difflib import get_close_matches

            close = get_close_matches(plain, sorted(table.valued | table.switches), n=1, cutoff=0.7)
            hint = "Remove it, or move it after the train script's name if it is an argument of the script."
            hint = f"Did you mean --{close[0]}?" if close else hint
            message = f"{spelt[:60]} is not an option of {table.command}"
            self._complain(message, word, hint, is_certain=plain in _COUNTING)
        self.doubt = Unknown(self.complaints[-1].message, word.position)
        return plain

    def _complain(self, message: str, word: Word, hint: str, *, is_certain: bool = False) -> None:
        self.complaints.append(Complaint(message, word.position, hint, is_certain and word.condition is None))


def _is_value(word: Word) -> bool:
    is_option = (
        word.prefix.startswith("-") and " " not in word.shown and not re.fullmatch(_NEGATIVE, word.shown)
    )
    return not is_option and not is_script(word)
