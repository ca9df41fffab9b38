"""check = find the jobs, run the rules, and on request fix."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from cfgx.api.reading import PathLike, Values, as_text, stream_name, with_dataset_size, with_stream
from cfgx.base import writing
from cfgx.base.files import Files, to_text
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checks.listing import Listing
from cfgx.checks.many_files import FileReport, check_entries, concerning
from cfgx.checks.repository import NO_JOB, CheckOptions, FileToCheck
from cfgx.checks.settings import Selection, find_settings
from cfgx.checks.skipping import Skipped
from cfgx.checks.suppression import Comments
from cfgx.memory.hardware import parse_hardware
from cfgx.translator.dialects import parse_dialect


@dataclass
class Check:
    """What `check` found, and what its fixes change."""

    findings: list[Finding] = field(default_factory=list)
    """What is left, by file and line."""
    jobs: list[str] = field(default_factory=list)
    """The file that each job was read from."""
    unread: list[str] = field(default_factory=list)
    """Files that were named and could not be checked, and those on which cfgx failed."""
    skipped: list[Skipped] = field(default_factory=list)
    """Other files that were not checked, or only in part, each with the reason. They fail nothing."""
    fixable: set[Finding] = field(default_factory=set)
    fixed: list[Finding] = field(default_factory=list)
    rewritten: list[writing.Rewritten] = field(default_factory=list)
    written: bool = False
    strict: bool = False
    source_lines: dict[Position, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        failing = ("error", "warning") if self.strict else ("error",)
        return not any(finding.severity in failing for finding in self.findings)

    @property
    def files(self) -> list[str]:
        """The paths that the fixes change."""
        return [file.path for file in self.rewritten]

    @property
    def patch(self) -> bytes:
        return b"".join(writing.diff(file, ".") for file in self.rewritten)

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": [{**found.to_json(), "fixable": found in self.fixable} for found in self.findings],
            "jobs": self.jobs,
            "unread": self.unread,
            "skipped": [each._asdict() for each in self.skipped],
            "fixed": [finding.to_json() for finding in self.fixed],
            "files": self.files,
            "written": self.written,
            "diff": to_text(self.patch),
        }


def check(
    *paths: PathLike | Iterable[PathLike],
    dialect: str | None = None,
    world_size: int | None = None,
    values: Values = None,
    dataset_size: int | None = None,
    model: PathLike | None = None,
    gpu: str | None = None,
    host_memory: str | None = None,
    parameters: str | None = None,
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    exclude: Sequence[str] = (),
    changed: Iterable[PathLike] | None = None,
    strict: bool = False,
    fix: bool = False,
    diff: bool = False,
    keep_going: bool = False,
    processes: int = 1,
) -> Check:
    """Find what would crash a job, or silently change what it trains.

    The nearest `[tool.cfgx]` table fills in the options that are not given.

    Args:
        *paths: Files and folders, or lists of them, or `-` for standard input. By default the working folder.
        dialect: The job's dialect, with a release if you like, as in `deepspeed@0.14.4`. By default it is
            detected.
        world_size: The number of all ranks, in place of the launcher's own count.
        values: Values for the job's variables and arguments, or for keys of the Plan, as `--set` gives them.
        dataset_size: The training samples in one epoch, which turn a number of epochs into steps.
        model: A Transformers `config.json`, or its folder, for a job that does not state its model.
        gpu: The GPU that the job must fit, such as `a100-80g`.
        host_memory: The memory of one node, such as `512GB`.
        parameters: The model's parameter count, such as `7B`, where its shape is not known.
        select: Only these rules: codes, patterns with `*`, or dialects.
        ignore: Not these rules.
        exclude: Patterns, as in `.gitignore`, for files to leave out.
        changed: Check only the jobs that use one of these files, which may have been deleted.
        strict: A warning makes `ok` False too.
        fix: Write the safe fixes.
        diff: Work the fixes out, as `patch`, and write nothing.
        keep_going: If cfgx itself fails on a file, list it as `unread` and check the others.
        processes: How many processes may share the work, where there are many files.

    Returns:
        The `findings`, by file and line, the `jobs` that were read, and the files that stayed `unread`
        or were `skipped`.

    Raises:
        CfgxError: An option or `[tool.cfgx]` is invalid, or a fix cannot be written.

    Example:
        >>> import cfgx
        >>> result = cfgx.check("examples/stories/2-offload-optimizer")
        >>> result.ok, [finding.code for finding in result.findings if finding.severity == "error"]
        (False, ['offload-optimizer'])
    """
    values = with_dataset_size(values, dataset_size)
    listed = [each for path in paths for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    named = list(dict.fromkeys(os.path.normpath(os.fspath(path)) for path in listed)) if paths else ["."]
    if not named:
        return Check()
    streams = {name: path for path in named if (name := stream_name(path))}
    if streams and (fix or diff):
        raise CfgxError(
            "usage", "standard input or a pipe cannot be fixed", hint="Give the path of the file instead."
        )
    model_path, files = with_stream(Files(), model)
    for path in streams.values():
        files = with_stream(files, path)[1]
    settings = find_settings(stream_name(named[0]) or named[0], files)
    kept = settings.values
    options = CheckOptions(
        dialect or kept.get("from"),
        kept.get("world-size") if world_size is None else world_size,
        as_text({**kept.get("set", {}), **(values or {})}),
        model_path,
        parse_hardware(
            gpu or kept.get("gpu"),
            host_memory or kept.get("host-memory"),
            parameters or kept.get("parameters"),
        ),
        keep_going,
    )
    selection = Selection(settings, select, ignore)
    listing = Listing()
    for path in named:
        if stream_name(path) or not os.path.isdir(path):
            listing.add_file(stream_name(path) or path)
        else:
            listing.add_folder(path, settings, exclude)
    touched = None if changed is None else listing.keep_users_of(os.fspath(path) for path in changed)
    result = check_held(
        list(listing.entries),
        files,
        options,
        selection,
        mend=fix or diff,
        keep=not diff,
        processes=processes,
        changed=touched,
    )
    result.strict = strict or kept.get("strict", False)
    result.skipped += listing.passed_over
    if streams:
        result.fixable.clear()
    if fix and not diff:
        writing.write(result.rewritten)
        result.written = True
    return result


def check_held(
    entries: Sequence[FileToCheck],
    files: Files,
    options: CheckOptions,
    selection: Selection,
    *,
    mend: bool = False,
    keep: bool = True,
    processes: int = 1,
    changed: Set[str] | None = None,
) -> Check:
    """With `mend` the fixes are worked out; with `keep` the findings are then those of the mended files.

    `changed` holds absolute paths. A job that looks for none of them is left out.
    """
    if options.dialect:
        parse_dialect(options.dialect)

    def reports(of: Files) -> list[FileReport]:
        found = check_entries(entries, of, options, processes)
        return list(found if changed is None else concerning(changed, found))

    checked, comments = reports(files), Comments(files)
    if not mend:
        return _gather(checked, comments, selection)
    from cfgx.api.fixing import Fixer

    fixer = Fixer(files, options, lambda found: _wanted(selection, Comments(fixer.files))(found))
    for each in checked:
        if each.fixable:
            fixer.fix(each.entry)
    if keep and fixer.texts:
        checked, comments = reports(fixer.files), Comments(fixer.files)
    result = _gather(checked, comments, selection)
    for at, found in enumerate(result.findings):
        if reason := fixer.declined.get((found.code, found.message)):
            result.findings[at] = replace(found, hint=f"{found.hint} Not fixed: {reason}.".lstrip())
    result.fixed = fixer.fixed
    result.rewritten = [writing.rewritten_in(files, path, text) for path, text in sorted(fixer.texts.items())]
    return result


def _wanted(selection: Selection, comments: Comments) -> Callable[[Finding], bool]:
    return lambda finding: selection.wants(finding) and not comments.silence(finding)


def _gather(checked: list[FileReport], comments: Comments, selection: Selection) -> Check:
    result = Check(jobs=[path for each in checked for path in each.jobs])
    wanted = _wanted(selection, comments)
    found = [finding for each in checked for finding in each.findings if wanted(finding)]
    result.fixable = {finding for each in checked for finding in each.fixable}.intersection(found)
    findings = _without_idle_names(found, len(result.jobs))
    anything = bool(result.jobs or any(each.findings for each in checked))
    for each in checked:
        # Among files that a pattern named, some hold no job.
        if each.failure and not (anything and each.failure[0].code in NO_JOB):
            result.unread.append(each.entry.path)
            findings += each.failure
        elif reason := each.failure[0].message if each.failure else each.skipped:
            result.skipped.append(Skipped(each.entry.path, reason))
        result.skipped += each.unread_parts
    result.findings = sorted(dict.fromkeys(findings), key=_place)
    for where in (finding.position for finding in result.findings):
        if where is not None and 0 < where.line <= len(lines := comments.lines(where.path)):
            result.source_lines[where] = lines[where.line - 1]
    return result


def _without_idle_names(findings: list[Finding], jobs: int) -> list[Finding]:
    """A `--set` name that one job uses is no mistake in the others."""
    unused = [finding.about for finding in findings if finding.code == "unused-set"]
    return [f for f in findings if f.code != "unused-set" or unused.count(f.about) >= jobs]


def _place(finding: Finding) -> tuple[str, int]:
    return (finding.position.path, finding.position.line) if finding.position else ("", 0)
