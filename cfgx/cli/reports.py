"""Results as text."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from cfgx.cli.screen import Cell, Screen, counted

if TYPE_CHECKING:
    from cfgx.api.comparing import Comparison
    from cfgx.api.converting import Conversion
    from cfgx.base.findings import Finding
    from cfgx.runtime.environment import Environment
    from cfgx.schemas.key_types import PlanKey
    from cfgx.schemas.plan import Origin
    from cfgx.smoke.results import Verification
    from cfgx.translator.ledger import Row
    from cfgx.translator.reading import Reading

_STYLES = {
    **dict.fromkeys(("error", "changed", "failed", "fails", "training"), "bold red"),
    **dict.fromkeys(("warning", "unknown", "partial", "not-run", "manual", "model"), "yellow"),
    **dict.fromkeys(("exact", "passed"), "green"),
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_FATES = ("changed", "unknown", "manual", "inert", "equivalent", "exact")
_LONGEST_VALUE = 40
_MOST_NAMES = 6
_MOST_DIFFERENCES = 6
# As infos, these only tell how a job was read, written or edited. An assumption is never among them.
_NEED_NO_ACTION = (
    "read-as",
    "python-not-followed",
    "fused-qkv-norm",
    "offload-optimizer",
    "clone-after-minimize",
)
# The ledger and the smoke run's own report say these.
_SAID_ELSEWHERE = ("training-changed", "smoke-fault", "smoke-difference", "smoke-gap")
_SMOKE_VERDICTS = {
    "passed": " The smoke run passed.",
    "failed": " The smoke run failed.",
    "partial": " The smoke run could not check everything.",
    "not-run": " It was not verified by a smoke run.",
}


def _styled(word: str) -> Cell:
    return word, _STYLES.get(word, "")


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _title(reading: Reading) -> str:
    dialect = f"{reading.dialect}@{reading.release}" if reading.release else reading.dialect
    front_end = reading.dialect_job.front_end
    return f"{front_end.title} ({dialect})" if front_end else dialect


def print_findings(screen: Screen, findings: Iterable[Finding]) -> None:
    for finding in dict.fromkeys(findings):
        where = f"{finding.position}: " if finding.position else ""
        screen.line(where, _styled(finding.severity), f"[{finding.code}]: {finding.message}")
        if finding.hint:
            screen.line(("  " + finding.hint, "dim"))


def _needs_no_action(finding: Finding) -> bool:
    if finding.severity != "info":
        return False
    # A release that was guessed, and not pinned, comes with a hint.
    return finding.code in _NEED_NO_ACTION or (finding.code == "release" and not finding.hint)


def print_relevant(screen: Screen, findings: Iterable[Finding], verbose: bool) -> None:
    """The findings as a section of a report, without the infos that are left to `--verbose`."""
    if relevant := [finding for finding in findings if verbose or not _needs_no_action(finding)]:
        screen.line()
        print_findings(screen, relevant)


def print_patch(screen: Screen, patch: bytes) -> None:
    """In colour on a terminal; elsewhere byte for byte, so that `git apply` takes it."""
    if screen.is_terminal:
        for line in patch.decode(errors="replace").splitlines():
            screen.line((line.expandtabs(), _DIFF_STYLES.get(line[:1], "")))
    else:
        screen.stream.flush()
        screen.stream.buffer.write(patch)
        screen.stream.buffer.flush()


def _print_side_by_side(
    screen: Screen, header: Sequence[str], left: Reading, right: Reading, changed: Sequence[Row] = ()
) -> None:
    from cfgx.api.summary import SAME, side_by_side

    rows = side_by_side(left, right, changed)
    screen.table(
        ["", *header], (((name, "dim"), a, (b, "dim" if b == SAME else "bold")) for name, a, b in rows)
    )


def print_reading(screen: Screen, reading: Reading, verbose: bool) -> None:
    from cfgx.api.summary import shown, summarise
    from cfgx.schemas.plan_keys import NEUTRAL

    screen.line((reading.path, "bold"), f" is a {_title(reading)} job")
    if errors := len({finding for finding in reading.findings if finding.severity == "error"}):
        screen.line(
            (f"It has {counted(errors, 'error')}.", "bold red"), " Run `cfgx check` on it for details."
        )
    screen.line()
    screen.table(["", ""], (((name, "dim"), text) for name, text in summarise(reading.plan).items()))
    screen.line()
    rows: list[Sequence[Cell]] = []
    for key, origin in reading.origins.items():
        value = reading.plan.get(key)
        is_off = key in NEUTRAL and value == NEUTRAL[key] and origin.kind in ("default", "derived")
        if verbose or not is_off:
            rows.append((key, _short(shown(value)), _styled(origin.kind), _origin(origin, reading.path)))
    screen.table(["key", "value", "origin", ""], rows)
    inert = [setting for setting in reading.settings if setting.stated and setting.role == "inert"]
    if inert:
        screen.line()
        screen.table(["has no effect", ""], ((setting.name, setting.note) for setting in inert))
    print_relevant(screen, reading.findings, verbose)


def _origin(origin: Origin, path: str) -> str:
    from cfgx.translator.write import option_for

    position = origin.position
    if position is None or not position.line:
        where = ""
    elif position.path == path:
        where = f"line {position.line}"
    else:
        where = str(position)
    if origin.kind == "unknown":
        cause = f"{origin.detail} ({where})" if where else origin.detail
        return f"{cause}; give {' '.join(map(option_for, origin.inputs))}"
    return ", ".join(filter(None, (origin.setting, where, origin.detail)))


def _waits_for_steps(job: Reading, key: PlanKey | None) -> bool:
    """Whether `key` is unknown only because the job counts epochs, so that a number of steps gives it."""
    if key is None or job.plan.run.epochs is None or not job.is_unknown("run.steps"):
        return False
    return job.is_unknown(key) and job.origins[key].detail == job.origins["run.steps"].detail


def print_conversion(screen: Screen, conversion: Conversion, verbose: bool) -> None:
    from cfgx.translator.dialects import DIALECTS

    source, target = conversion.source, conversion.target
    if target is None:
        screen.line(("Nothing was written.", "bold red"), " Fix the errors below, and convert the job again.")
        print_relevant(screen, conversion.findings, verbose)
        return
    _print_conversion_verdict(screen, conversion, f"{_title(source)} to {_title(target)}")
    screen.line()
    _print_side_by_side(screen, [_title(source), _title(target)], source, target, conversion.changed)
    screen.line()
    _print_ledger(screen, conversion, verbose)
    said = (*_SAID_ELSEWHERE, *(() if verbose else ("unknown-setting",)))
    findings = [
        f
        for f in conversion.findings
        if f.code not in said
        or (f.code == "unknown-setting" and ("Did you mean" in f.hint or f.severity == "error"))
    ]
    print_relevant(screen, findings, verbose)
    if conversion.inputs:
        screen.line()
        screen.line(
            ("The output requires: ", "yellow"),
            ", ".join(required.name for required in conversion.inputs),
        )
        if keys := [required.key for required in conversion.inputs if required.key]:
            model = ", or --model FILE" if any(key.startswith("model.") for key in keys) else ""
            given = f"--set {keys[0]}=VALUE" + (" and so on" if len(keys) > 1 else "")
            if all(_waits_for_steps(source, required.key) for required in conversion.inputs):
                given = "--set run.steps=N"
            screen.line((f"  To have cfgx fill in the values, give {given}{model}.", "dim"))
        if any("cfgx codemod" in required.reason for required in conversion.inputs):
            screen.line(("  To keep a script's own model and data code instead, use `cfgx codemod`.", "dim"))
    screen.line()
    screen.line("Wrote ", ", ".join(conversion.files))
    if conversion.checkpoint:
        from cfgx.cli.checkpoint import print_moved

        print_moved(screen, conversion.checkpoint)
    if note := DIALECTS[target.dialect].written_note:
        screen.line((note, "dim"))
    print_verification(screen, conversion.verification, verbose)


def _print_conversion_verdict(screen: Screen, conversion: Conversion, direction: str) -> None:
    status = conversion.verification.status
    unaccepted = [row.setting for row in conversion.changed if row not in conversion.allowed]
    has_errors = any(
        finding.severity == "error" and finding.code not in _SAID_ELSEWHERE for finding in conversion.findings
    )
    screen.line(
        (f"Converted {direction}.", "green" if conversion.ok else "bold"),
        (" Training would differ." if unaccepted else "", "bold red"),
        " Training differs where you allowed it." if conversion.allowed and not unaccepted else "",
        (_SMOKE_VERDICTS[status], _STYLES[status]),
    )
    if has_errors:
        screen.line(("Fix the errors below before you start the job.", "bold red"))
    if status == "failed":
        first = "the changed settings" if unaccepted else "the results of the smoke run"
        screen.line(f"Do not start the job yet. First look at {first} below.")
    elif status == "partial" and conversion.must_verify:
        screen.line("--verify requires a complete smoke run. The parts that ran showed no fault.")
    if unaccepted:
        allows = " ".join(f"--allow={_quoted(name)}" for name in unaccepted)
        screen.line(f"To accept the difference, run the command again with {allows} --force")
    if conversion.start and status != "failed":
        if conversion.inputs:
            screen.line(
                f"The job needs {counted(len(conversion.inputs), 'input')} from you first; see below."
            )
        screen.line("Start it with: ", (conversion.start, "bold"))


def _quoted(name: str) -> str:
    import shlex

    return shlex.quote(name)


def _print_ledger(screen: Screen, conversion: Conversion, verbose: bool) -> None:
    ledger = sorted(conversion.ledger, key=lambda row: _FATES.index(row.fate))
    counts: Counter[str] = Counter(row.fate for row in ledger)
    tally = ", ".join(f"{counts[fate]} {fate}" for fate in reversed(_FATES) if counts[fate])
    screen.line(f"{len(ledger)} settings: {tally}", ("" if verbose else " (--verbose lists all)", "dim"))
    if verbose:
        for row in ledger:
            fate = (f"  {row.fate:<11}", _STYLES.get(row.fate, ""))
            becomes = f" -> {row.target}" if row.target else ""
            screen.line(fate, _setting(row), becomes, (f"  ({row.note})" if row.note else "", "dim"))
        return
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in ledger:
        if row.fate in ("changed", "unknown", "manual", "inert") and (
            row.fate != "inert" or row.origin == "stated"
        ):
            note = "paths, logging and similar options are kept as comments" if row.routine else row.note
            groups.setdefault((row.fate, note), []).append(row)
    rows = [
        (
            _styled(fate),
            _setting(group[0])
            if len(group) == 1
            else _some(list(dict.fromkeys(row.setting for row in group))),
            note,
        )
        for (fate, note), group in groups.items()
    ]
    if rows:
        screen.table(["", "", ""], rows)


def _setting(row: Row) -> str:
    from cfgx.translator.ledger import shown_value

    value = "" if row.value is True else f" {_short(shown_value(row.value))}"
    return f"{row.setting}{value}" + (" (default)" if row.origin == "default" else "")


def print_comparison(screen: Screen, comparison: Comparison, verbose: bool) -> None:
    from cfgx.api.summary import shown

    _print_comparison_verdict(screen, comparison)
    screen.line()
    sides = (comparison.left, comparison.right)
    names = [os.path.basename(side.path) for side in sides]
    _print_side_by_side(
        screen, [f"{name} ({_title(side)})" for name, side in zip(names, sides, strict=True)], *sides
    )
    order = ("training", "model", "layout", "rounding", "reporting")
    found = sorted(comparison.differences, key=lambda each: (not each.certain, order.index(each.weight)))
    rows = [
        (
            _styled(each.weight if each.certain else "unknown"),
            each.key,
            _short(shown(each.left)),
            _short(shown(each.right)),
            each.note,
        )
        for each in found
        if verbose or (each.certain and each.weight not in order[-2:]) or each in comparison.doubts
    ]
    if rows:
        screen.line()
        screen.table(["affects", "key", "A", "B", ""], rows)
    print_relevant(screen, comparison.findings, verbose)


def _print_comparison_verdict(screen: Screen, comparison: Comparison) -> None:
    from cfgx.smoke.results import with_unknown
    from cfgx.translator.reading import unknown_settings

    limits = with_unknown(comparison.scope, unknown_settings(comparison.left, comparison.right))
    if comparison.same_training is False:
        screen.line(("The jobs train differently.", "bold red"), f" They were compared {limits}.")
        screen.line("Fix the differences below. `cfgx explain KEY` shows how each framework sets a key.")
    elif comparison.same_training:
        screen.line(("The jobs describe the same training.", "green"), f" They were compared {limits}.")
        screen.line("To confirm this on the real frameworks, run `cfgx verify` with the same arguments.")
    else:
        screen.line(
            ("Cannot determine whether the jobs train the same.", "yellow"),
            f" No known value differs. Not known: {_some(comparison.unknown_keys)}.",
            f" They were compared {comparison.scope}.",
        )
        screen.line("Run `cfgx show` on each job to see which values are unknown, and how to give them.")


def print_verification(screen: Screen, verdict: Verification, verbose: bool) -> None:
    from cfgx.smoke.results import show

    if verdict.status == "not-run":
        screen.line(
            ("No smoke run took place: ", "yellow"),
            "; ".join(filter(None, [*verdict.gaps, verdict.limits])),
            ".",
        )
        return
    releases = {name: release for side in verdict.releases.values() for name, release in side.items()}
    versions = ", ".join(f"{name} {release}" for name, release in releases.items())
    screen.line(
        "Smoke run ",
        _styled(verdict.status),
        f" on {verdict.device}" if verdict.device else "",
        f" ({versions})" if versions else "",
        f" {verdict.limits}" if verdict.limits else "",
    )
    if verdict.first_difference:
        screen.line('Check the setting under "likely cause" in both jobs. `cfgx explain KEY` describes it.')
    differences = [each for each in verdict.differences if verbose or each.effect != "layout"]
    rows = [
        (
            _styled(each.effect),
            each.stage,
            str(each.step or ""),
            f"{each.quantity} ({each.detail})" if each.detail else each.quantity,
            show(each.source),
            show(each.target),
            each.setting,
        )
        for each in (differences if verbose else differences[:_MOST_DIFFERENCES])
    ]
    if rows:
        screen.table(["", "run", "step", "quantity", "source", "target", "likely cause"], rows)
    if len(rows) < len(differences):
        screen.line((f"  and {len(differences) - len(rows)} more (--verbose lists all)", "dim"))
    if verdict.measurements:
        screen.table(
            list(verdict.measurements[0]), ([*map(show, each.values())] for each in verdict.measurements)
        )
    sections = {
        "fault": verdict.faults,
        "not run": verdict.gaps,
        "scaled down": verdict.shrunk,
        "note": verdict.notes,
    }
    # A partial run has to say what did agree, too.
    sections |= {"checked": verdict.checked} if verbose or verdict.status == "partial" else {}
    sentences = [((title, "dim"), sentence) for title, listed in sections.items() for sentence in listed]
    if sentences:
        screen.table(["", ""], sentences)
    if verdict.logs:
        screen.line(f"Logs: {verdict.logs}")


def print_bundle(screen: Screen, folder: str) -> None:
    screen.line(
        f"Wrote the bundle {folder}. Run both jobs as its README says, then run `cfgx verify {folder}`."
    )


def print_environments(screen: Screen, environments: Sequence[Environment]) -> None:
    for row in environments:
        screen.line((row.name, "bold"), f": {row.state}, {row.python} ({row.origin})")
        if row.releases:
            screen.line("  " + ", ".join(f"{name} {release}" for name, release in row.releases.items()))
