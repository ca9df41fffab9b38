"""What one conversion takes from its source's launch script, and the ledger's rows for the rest."""

from __future__ import annotations

from cfgx.base.values import Position
from cfgx.syntax.shell.nodes import ParameterExpansion, Simple
from cfgx.syntax.shell.results import Hole
from cfgx.syntax.shell.text import HOLE, Text, to_word
from cfgx.syntax.shell.tracing import all_expansions
from cfgx.syntax.shell.usage import ARGUMENTS, plain_words, walk
from cfgx.translator.launch.saving import within_checkpoints
from cfgx.translator.launch.slicing import Slice
from cfgx.translator.launch.source import Option, SourceScript, source_script
from cfgx.translator.launch.spelling import Speller, Spelt, variable_for
from cfgx.translator.launch.steps import Step
from cfgx.translator.launch.variables import PER_TASK
from cfgx.translator.launch.wrappers import Wrapper, find_wrappers
from cfgx.translator.ledger import Row
from cfgx.translator.output import Fate, Output


class Carrying:
    """`top` is the part of the source that runs in launch.sh itself, outside any wrapper."""

    def __init__(self, output: Output, source: SourceScript) -> None:
        self.output, self.source = output, source
        self.wrappers: list[Wrapper] = find_wrappers(source)
        self.speller = Speller(source, source.starts[self.inner_level - 1].folder)
        self.spreader = next((each for each in self.wrappers if each.spreads and not each.refusal), None)
        self.top = Slice(self.speller, source.steps, self._differs_between_tasks)
        self.handed: list[tuple[Option, Spelt]] = []
        """The train script's options whose words a writer has asked for."""

    @property
    def inner_level(self) -> int:
        """The first level of the source that runs inside all of the carried wrappers."""
        levels = [each.level for each in self.wrappers if not each.refusal and each.level >= 0]
        return max(levels) + 1 if levels else len(self.source.starts)

    def spelt(self, fields: list[Text], fallback: str = "VALUE") -> Spelt:
        return self.speller.words(fields, self.top.keeps, fallback)

    def use(self, spelt: Spelt, fallback: str = "VALUE") -> list[str]:
        """Carry what these words rest on."""
        self.top.need(sorted(spelt.names))
        for hole in spelt.missing:
            self.output.require(self.speller.renamed(variable_for(hole, fallback)), None, hole.reason)
        return spelt.words

    def word(self, field: Text) -> str:
        return self.use(self.spelt([field]))[0]

    def shown(self, field: Text) -> str:
        """Its text, with `${NAME}` for each unknown part."""
        return to_word(field, self.source.launch.position).shown

    def row(self, text: str, position: Position, fate: Fate, note: str, target: str | None = None) -> None:
        """`text` is a line of the source, or a part of one."""
        words = (
            text.replace("=", " ", 1).split()
            if text.startswith(("#", "export", "-", "srun"))
            else text.split()
        )
        named = 2 if text.startswith(("#", "export", "srun -", "mpirun -")) else 1
        setting, value = " ".join(words[:named]), " ".join(words[named:]) or True
        row = Row(setting, value, fate, target, note, "stated", (), Position(position.path, position.line))
        if row not in self.output.launch_rows:
            self.output.launch_rows.append(row)

    def is_chosen_per_run(self, fields: list[Text]) -> bool:
        """Whether the text comes from an argument, or from a variable that the caller sets."""
        chosen = {ARGUMENTS, *self.source.tracer.defaulted, *self.source.job.given, *self.top.parsed_options}
        is_unset = any(isinstance(piece.hole, Hole) and piece.hole.unset for each in fields for piece in each)
        expansions = [found for each in fields for found in all_expansions(each)]
        # After a file that was not read, a default may not apply, and the caller can still replace it.
        has_default = any(
            isinstance(each.part, ParameterExpansion)
            and each.part.operator.endswith("-")
            and each.value == HOLE
            for each in expansions
        )
        return is_unset or has_default or any(each.seen.keys() & chosen for each in expansions)

    def is_in_checkpoints(self, path: str) -> bool:
        """Whether a path, as the source spells it, lies in the source's checkpoint folder."""
        return within_checkpoints(self.output, self.source, path) is not None

    def _differs_between_tasks(self, step: Step) -> str:
        if self.spreader is None or step.level <= self.spreader.level:
            return ""
        commands = (item for item in walk(step.node) if isinstance(item, Simple) and item.words)
        is_local = step.reads & PER_TASK or any(plain_words(each)[0] == "hostname" for each in commands)
        return "it differs between the source's tasks" if is_local else ""


def carrying_of(output: Output) -> Carrying | None:
    """None where the source has no launch script."""
    if output.carrying is None and (source := source_script(output.reading.job)) is not None:
        output.carrying = Carrying(output, source)
    return output.carrying
