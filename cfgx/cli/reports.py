"""Results as text. Users' own text is printed as text, never as markup or control codes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from cfgx.api.comparing import Comparison
    from cfgx.api.converting import Conversion
    from cfgx.base.findings import Finding
    from cfgx.schemas.plan import Origin
    from cfgx.smoke.environment import Environment
    from cfgx.smoke.results import Verification
    from cfgx.translator.ledger import Row
    from cfgx.translator.reading import Reading

Cell = str | tuple[str, str]
_STYLES = {
    **dict.fromkeys(("error", "changed", "failed", "fails", "training"), "bold red"),
    **dict.fromkeys(("warning", "unknown", "partial", "not-run", "manual", "model"), "yellow"),
    **dict.fromkeys(("exact", "passed"), "green"),
}
_FATES = ("changed", "unknown", "manual", "inert", "equivalent", "exact")
_LONGEST_VALUE = 40
_MOST_NAMES = 6
_MOST_DIFFERENCES = 6


def _clean(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _line(console: Console, *parts: Cell) -> None:
    from rich.text import Text

    cleaned = [_clean(part) if isinstance(part, str) else (_clean(part[0]), part[1]) for part in parts]
    console.print(Text.assemble(*cleaned), soft_wrap=True)


def _table(console: Console, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, show_header=any(header), header_style="bold", padding=(0, 0, 0, 2))
    for title in header:
        table.add_column(Text(_clean(title)), overflow="fold")
    for row in rows:
        table.add_row(
            *(Text(_clean(cell)) if isinstance(cell, str) else Text(_clean(cell[0]), cell[1]) for cell in row)
        )
    with console.capture() as captured:
        console.print(table)
    console.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def _styled(word: str) -> Cell:
    return word, _STYLES.get(word, "")


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _title(reading: Reading) -> str:
    return f"{reading.dialect}@{reading.release}" if reading.release else reading.dialect


def print_findings(console: Console, findings: Iterable[Finding]) -> None:
    for finding in dict.fromkeys(findings):
        where = f"{finding.position}: " if finding.position else ""
        _line(console, where, _styled(finding.severity), f"[{finding.code}]: {finding.message}")
        if finding.hint:
            _line(console, ("  " + finding.hint, "dim"))


def _print_side_by_side(console: Console, header: Sequence[str], sides: Sequence[Reading]) -> None:
    from cfgx.cli.summary import summarise

    left, right = (summarise(side.plan) for side in sides)
    rows: list[Sequence[Cell]] = []
    for name in {**left, **right}:
        a, b = left.get(name, "?"), right.get(name, "?")
        rows.append(((name, "dim"), a, ("same", "dim") if a == b and "?" not in a else (b, "bold")))
    _table(console, ["", *header], rows)


def print_reading(console: Console, reading: Reading, verbose: bool) -> None:
    from cfgx.cli.summary import shown, summarise
    from cfgx.schemas.plan_keys import NEUTRAL

    _line(console, (reading.path, "bold"), f" is a {_title(reading)} job")
    console.print()
    _table(console, ["", ""], (((name, "dim"), text) for name, text in summarise(reading.plan).items()))
    console.print()
    rows: list[Sequence[Cell]] = []
    for key, origin in reading.origins.items():
        value = reading.plan.get(key)
        is_off = key in NEUTRAL and value == NEUTRAL[key] and origin.kind in ("default", "derived")
        if verbose or not is_off:
            rows.append((key, _short(shown(value)), _styled(origin.kind), _origin(origin, reading.path)))
    _table(console, ["key", "value", "origin", ""], rows)
    inert = [setting for setting in reading.settings if setting.stated and setting.role == "inert"]
    if inert:
        console.print()
        _table(console, ["has no effect", ""], ((setting.name, setting.note) for setting in inert))
    if reading.findings:
        console.print()
        print_findings(console, reading.findings)


def _origin(origin: Origin, path: str) -> str:
    from cfgx.translator.write import option_for

    position = origin.position
    where = (
        ""
        if position is None or not position.line
        else f"line {position.line}"
        if position.path == path
        else str(position)
    )
    if origin.kind == "unknown":
        return (
            f"{origin.detail}{f' ({where})' if where else ''}; give "
            f"{' '.join(map(option_for, origin.inputs))}"
        )
    return ", ".join(filter(None, (origin.setting, where, origin.detail)))


def print_conversion(console: Console, conversion: Conversion, verbose: bool) -> None:
    source, target = conversion.source, conversion.target
    if target is None:
        print_findings(console, conversion.findings)
        _line(console, "Nothing was written: the source cannot run as it is.")
        return
    _print_side_by_side(console, [_title(source), _title(target)], [source, target])
    console.print()
    _print_ledger(console, conversion, verbose)
    # The ledger and the verdict have already said these.
    said = (
        "training-changed",
        "smoke-fault",
        "smoke-difference",
        "smoke-gap",
        *(() if verbose else ("unknown-setting",)),
    )
    findings = [
        f
        for f in conversion.findings
        if f.code not in said
        or (f.code == "unknown-setting" and ("Did you mean" in f.hint or f.severity == "error"))
    ]
    if findings:
        console.print()
        print_findings(console, findings)
    if conversion.inputs:
        console.print()
        _line(
            console,
            ("The output requires: ", "yellow"),
            ", ".join(required.name for required in conversion.inputs),
        )
    console.print()
    _line(console, "Wrote ", ", ".join(conversion.files))
    if target.dialect == "colossalai":
        _line(console, ("This is Booster code; for a gpc.config, convert to colossalai-gpc.", "dim"))
    print_verification(console, conversion.verification, verbose)
    refused = [
        row.setting for row in conversion.ledger if row.fate == "changed" and row not in conversion.allowed
    ]
    if refused:
        _line(
            console,
            ("Training would differ.", "bold red"),
            " To accept that, add ",
            " ".join(f"--allow={_quoted(name)}" for name in refused),
        )


def _quoted(name: str) -> str:
    import shlex

    return shlex.quote(name)


def _print_ledger(console: Console, conversion: Conversion, verbose: bool) -> None:
    ledger = sorted(conversion.ledger, key=lambda row: _FATES.index(row.fate))
    counts: Counter[str] = Counter(row.fate for row in ledger)
    tally = ", ".join(f"{counts[fate]} {fate}" for fate in reversed(_FATES) if counts[fate])
    _line(console, f"{len(ledger)} settings: {tally}", ("" if verbose else " (--verbose lists all)", "dim"))
    if verbose:
        for row in ledger:
            fate = (f"  {row.fate:<11}", _STYLES.get(row.fate, ""))
            becomes = f" -> {row.target}" if row.target else ""
            _line(console, fate, _setting(row), becomes, (f"  ({row.note})" if row.note else "", "dim"))
        return
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in ledger:
        if row.fate in ("changed", "unknown", "manual", "inert") and (
            row.fate != "inert" or row.origin == "stated"
        ):
            note = "paths, logging and the like: kept as comments" if row.routine else row.note
            groups.setdefault((row.fate, note), []).append(row)
    rows = [
        (
            _styled(fate),
            _setting(group[0]) if len(group) == 1 else _some([row.setting for row in group]),
            note,
        )
        for (fate, note), group in groups.items()
    ]
    if rows:
        _table(console, ["", "", ""], rows)


def _setting(row: Row) -> str:
    from cfgx.translator.ledger import shown_value

    value = "" if row.value is True else f" {_short(shown_value(row.value))}"
    return f"{row.setting}{value}" + (" (default)" if row.origin == "default" else "")


def print_comparison(console: Console, comparison: Comparison, verbose: bool) -> None:
    from cfgx.cli.summary import shown

    sides = (comparison.left, comparison.right)
    names = [os.path.basename(side.path) for side in sides]
    _print_side_by_side(
        console, [f"{name} ({_title(side)})" for name, side in zip(names, sides, strict=True)], sides
    )
    order = ("training", "model", "layout", "rounding")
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
        if verbose or (each.certain and each.weight != "rounding")
    ]
    if rows:
        console.print()
        _table(console, ["affects", "key", "A", "B", ""], rows)
    if comparison.findings:
        console.print()
        print_findings(console, comparison.findings)
    console.print()
    if comparison.same_training is False:
        _line(console, ("The jobs train differently.", "bold red"))
    elif comparison.same_training:
        _line(console, ("The jobs read as the same training.", "green"), " `cfgx verify` runs them.")
    else:
        _line(
            console,
            ("No difference in what is known.", "yellow"),
            f" Not known: {_some(comparison.unknown_keys)}.",
        )


def print_verification(console: Console, verdict: Verification, verbose: bool) -> None:
    from cfgx.smoke.results import show

    if verdict.status == "not-run":
        _line(console, ("No smoke run took place: ", "yellow"), "; ".join(verdict.gaps), ".")
        return
    releases = {name: release for side in verdict.releases.values() for name, release in side.items()}
    versions = ", ".join(f"{name} {release}" for name, release in releases.items())
    _line(
        console,
        "Smoke run ",
        _styled(verdict.status),
        f" on {verdict.device}" if verdict.device else "",
        f" ({versions})" if versions else "",
    )
    differences = [each for each in verdict.differences if verbose or each.effect != "layout"]
    rows = [
        (
            _styled(each.effect),
            each.stage,
            str(each.step or ""),
            each.quantity,
            show(each.source),
            show(each.target),
            each.setting,
        )
        for each in (differences if verbose else differences[:_MOST_DIFFERENCES])
    ]
    if rows:
        _table(console, ["", "run", "step", "quantity", "source", "target", "likely cause"], rows)
    sections = {
        "fault": verdict.faults,
        "not run": verdict.gaps,
        "shrunk": verdict.shrunk,
        "note": verdict.notes,
    }
    sections |= {"checked": verdict.checked} if verbose else {}
    sentences = [((title, "dim"), sentence) for title, listed in sections.items() for sentence in listed]
    if sentences:
        _table(console, ["", ""], sentences)
    if verdict.logs:
        _line(console, f"Logs: {verdict.logs}")


def print_bundle(console: Console, folder: str) -> None:
    _line(
        console, f"Wrote the bundle {folder}. Run both sides as its README says, then `cfgx verify {folder}`."
    )


def print_environments(console: Console, environments: Sequence[Environment]) -> None:
    for row in environments:
        _line(console, (str(row.python), "bold"), f" ({row.origin}): {row.state}")
        if row.releases:
            _line(console, "  " + ", ".join(f"{name} {release}" for name, release in row.releases.items()))
