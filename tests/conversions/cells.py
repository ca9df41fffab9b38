"""One cell of the smoke matrix: a direction and a feature, from the source's text to what became of it."""

from pathlib import Path
from typing import NamedTuple

from tests.conversions.features import DEFECTS, FEATURES, JOBS, TARGET_LACKS
from tests.conversions.running import SharingSession, changed, convert, pair, reasons
from tests.conversions.sources import DIRECTIONS

PASSED, FAILED, SOURCE_LACKS, LACKS = "passed", "FAILED", "source lacks", "target lacks"
DEFECT = "upstream defect"


class Cell(NamedTuple):
    source: str
    target: str
    feature: str

    def __str__(self) -> str:
        return f"{self.source}->{self.target}:{self.feature}"

    @property
    def job(self):
        return JOBS[self.source][self.feature]

    @property
    def expected(self) -> tuple[str, str]:
        """The state that the cell must end in, and the reason for any but `passed`."""
        if isinstance(self.job, str):
            return SOURCE_LACKS, self.job
        if defect := DEFECTS.get(self):
            return (
                DEFECT,
                f"{defect.description} Reproduction: `scripts/test {defect.file} -k {defect.test}`.",
            )
        reason = TARGET_LACKS.get((self.target, self.feature))
        return (LACKS, reason) if reason else (PASSED, "")


CELLS = [Cell(*direction, feature) for direction in DIRECTIONS for feature in FEATURES]


def run(cell: Cell, session: SharingSession, folder: Path):
    """The whole smoke run's verdict, and all that keeps the cell from its expected state."""
    feature, lacks = FEATURES[cell.feature], cell.expected[0] != PASSED
    conversion = convert(cell.job, cell.target, folder)
    sides = pair(conversion)
    problems = [f"the ledger says that {key} changed" for key in changed(conversion)]
    errors = [each for each in conversion.findings if each.severity == "error"]
    problems += [each.message for each in errors if each.code != "training-changed"]
    verdict = session.verify(*sides)
    if verdict.status != "passed":
        return verdict, [*problems, f"the smoke run's verdict is {verdict.status}", *reasons(verdict)]
    # A pass means nothing for the feature unless the frameworks really had it on.
    source, target = (getattr(facts, feature.fact) for facts in session.facts(sides))
    if source != feature.value:
        problems.append(f"the source ran with {feature.key} = {source}")
    if (target != feature.value) != lacks:
        problems.append(f"the target ran with {feature.key} = {target}")
    fates = {row.fate for row in conversion.ledger if feature.key in row.keys}
    if lacks and "manual" not in fates:
        problems.append(f"the ledger does not say that {feature.key} is lost")
    return verdict, problems
