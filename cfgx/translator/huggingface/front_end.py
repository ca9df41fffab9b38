"""The places at which a front end changes how the Trainer's reader reads a job, in their order."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from cfgx.base.values import Position, Table, Unknown
from cfgx.schemas.keys import schema
from cfgx.translator.front_end import FrontEnd
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.stated import StatedArgument

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.translator.huggingface.accelerate import Accelerate
    from cfgx.translator.huggingface.arguments import TrainerArguments
    from cfgx.translator.huggingface.job import EngineKind


class TrainerFrontEnd(FrontEnd):
    """A front end that builds a Trainer. Its module names the class `FRONT_END`."""

    model_argument: ClassVar[str] = "model_name_or_path"
    """Names the weights that the job starts from."""
    sequence_argument: ClassVar[str] = ""
    newest_trainer: str = ""
    """The newest release of Transformers that it runs on, where that is not the latest."""

    args: TrainerArguments
    """The Trainer's arguments, once `gather` has run."""
    hidden: Unknown | None = None
    """Why arguments may be stated where cfgx cannot see them."""

    @property
    def starts_anew(self) -> bool:
        """Whether it takes only the architecture from the model that it names."""
        return False

    def read_launcher(self, launcher: Accelerate) -> None:
        """Fill in Accelerate's options, where its own command starts Accelerate."""

    def own_launch(self, launch: Launch) -> Launch:
        """The launch without the arguments that its own command hands to a launcher."""
        return launch

    def variant(self, found: list[StatedArgument]) -> TrainerFrontEnd:
        """Itself, unless the same command also starts another trainer and this job asks for that one."""
        return self

    def gather(
        self, found: list[StatedArgument], hidden: Unknown | None
    ) -> tuple[list[StatedArgument], Unknown | None]:
        """The arguments that it really gets, from those that a plain Trainer script would get."""
        return found, hidden

    def trainer_default(self, name: str) -> Any:
        """Its default for an argument of the Trainer, or NotImplemented where the Trainer's holds.

        It is asked late, so it may follow from other arguments and from the ranks.
        """
        own = next((ours for ours, theirs in self.renames.items() if theirs == name), name)
        return self.defaults.get(own, NotImplemented) if own not in self.shadowed else NotImplemented

    def read_own(self) -> None:
        """Put the objective and the parallel degrees. The ranks are read, and the batch is not."""

    def preset(self, argument: str, value: Any, position: Position | None) -> Table | None:
        """The built-in config that `deepspeed` or `fsdp_config` names, if it names one."""
        found = self.table.presets.get(argument, {}).get(value) if isinstance(value, str) else None
        return None if found is None else as_table(found, position)

    def schedule_keywords(self, stated: Table, warmup: Any) -> Table:
        """`lr_scheduler_kwargs`, with what it adds to them."""
        return stated

    def shapes_schedule(self) -> bool:
        """Whether the Trainer's own arguments would give another learning rate curve without it."""
        keys = (key for setting in self.own.values() for key in setting.keys)
        return any(key.startswith("schedule.") for key in keys) or bool(self.schedule_keywords(Table(), 0))

    def steps_in_epoch(self, samples: int, batch: int) -> float | Unknown | None:
        """None where it counts them as the Trainer does. A fraction is rounded up once, over all epochs."""
        return None

    def finish(self, engine: EngineKind) -> None:
        """Put what it decides in spite of the Trainer's arguments, which are all read by now."""

    def default(self, name: str) -> Any:
        return super().default(name) if self.hidden is None else self.hidden

    def known_names(self) -> list[str]:
        return [*super().known_names(), *schema(SCHEMA).child_names("")]


def front_end_named(name: str) -> type[TrainerFrontEnd]:
    found: type[TrainerFrontEnd] = import_module(f"{__package__}.front_ends.{name}").FRONT_END
    return found


def as_table(mapping: dict[str, Any], position: Position | None) -> Table:
    """A built-in config, all of whose keys stand at the line that names it."""
    table = Table(position)
    for key, value in mapping.items():
        table[key] = as_table(value, position) if isinstance(value, dict) else value
    return table
