"""What a writer fills: the target's files, and what became of each key of the Plan."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from cfgx.base.findings import Finding, Severity
from cfgx.schemas.key_types import PlanKey, PlanSection
from cfgx.schemas.plan_keys import expand
from cfgx.translator.reading import Reading, Setting

if TYPE_CHECKING:
    from cfgx.codegen.shell import ShellScript
    from cfgx.translator.launch.carrying import Carrying
    from cfgx.translator.ledger import Row

Fate = Literal["exact", "equivalent", "changed", "manual", "inert", "unknown"]
Keys = PlanKey | PlanSection | tuple[PlanKey | PlanSection, ...]


class Outcome(NamedTuple):
    fate: Fate
    target: str | None = None
    note: str = ""


class Forced(NamedTuple):
    """Something that the target does although the source did not ask for it."""

    name: str
    value: object
    outcome: Outcome


class Input(NamedTuple):
    """A value that the user must supply before the output runs: an environment variable, or a function."""

    name: str
    key: PlanKey | None
    reason: str


class Layout(NamedTuple):
    """How a written job cuts its global batch over its ranks."""

    world: int
    data: int
    micro: int
    accumulation: int


class Output:
    """The files that a writer makes, and what became of each key of the Plan.

    A key's last outcome stands. A section's name stands for all of its keys.

    A key that gets none counts as lost, unless its feature is off. What does not read back equal must be
    `changed` where training differs, `manual` where the layout or the model does, and may be `equivalent`
    only where rounding or the random stream does.
    """

    def __init__(
        self, reading: Reading, target: str, release: str | None = None, engine: str | None = None
    ) -> None:
        self.reading = reading
        self.plan = reading.plan
        self.target = target
        self.release = release
        self.engine = engine
        self.native = False
        """Whether to use only the target's built-in schedulers and options, and patch nothing."""
        self.continues = False
        """Whether the job starts from a converted checkpoint, in place of whatever the source loads."""
        self.folder = "."
        """Where the files will stand."""
        self.moved: dict[str, Outcome] = {}
        """The settings whose path now lies in OUTPUT_DIR. This stands over what a writer records for them."""
        self.files: dict[str, str] = {}
        self.layout: Layout | None = None
        """The layout that the files run on. A writer sets it, as a rule through `refit`."""
        self.launch: ShellScript | None = None
        """The parts of launch.sh. The writer sets it, and `translator.launch` completes and renders it."""
        self.requirements: list[str] = []
        """The distributions that the job imports, besides torch and the target's own."""
        self.launch_rows: list[Row] = []
        """The ledger's rows for lines of the source's launch script."""
        self.carrying: Carrying | None = None
        """What launch.sh takes from the source's script. `carrying_of` makes it."""
        self.start: str | None = None
        """The command that starts the job, once launch.sh is written."""
        self.outcomes: dict[PlanKey, Outcome] = {}
        self.carried: dict[str, Outcome] = {}
        self.forced: list[Forced] = []
        self.inputs: dict[str, Input] = {}
        self.findings: list[Finding] = []

    @property
    def keeps_trainer_script(self) -> bool:
        """Whether the source's own train script goes on running under the Trainer."""
        return self.reading.dialect == self.target == "huggingface" and not self.reading.is_run_by_front_end

    def exact(self, keys: Keys, target: str, note: str = "") -> None:
        self.settle(keys, Outcome("exact", target, note))

    def equivalent(self, keys: Keys, target: str | None, note: str) -> None:
        self.settle(keys, Outcome("equivalent", target, note))

    def changed(self, keys: Keys, target: str | None, note: str) -> None:
        self.settle(keys, Outcome("changed", target, note))

    def manual(self, keys: Keys, target: str | None, note: str) -> None:
        self.settle(keys, Outcome("manual", target, note))

    def settle(self, keys: Keys, outcome: Outcome) -> None:
        for key in expand(*((keys,) if isinstance(keys, str) else keys)):
            self.outcomes[key] = outcome

    def carry(self, setting: Setting, target: str, fate: Fate = "exact", note: str = "") -> None:
        """Record that a setting with no key in the Plan was written all the same."""
        self.carried[setting.name] = Outcome(fate, target, note)

    def force(self, name: str, value: object, fate: Fate, note: str, target: str | None = None) -> None:
        self.forced.append(Forced(name, value, Outcome(fate, target, note)))

    def require(self, name: str, key: PlanKey | None = None, reason: str = "") -> str:
        """Make `name` a required input that stands for `key`, and return why it is needed."""
        origin = self.reading.origins.get(key) if key else None
        reason = reason or (origin.detail if origin else "") or "the source does not state it"
        self.inputs.setdefault(name, Input(name, key, reason))
        return reason

    def report(self, severity: Severity, code: str, message: str, hint: str = "") -> None:
        self.findings.append(Finding(code, severity, message, None, hint))
