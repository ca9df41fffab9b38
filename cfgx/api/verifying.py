"""The smoke run, for a conversion or for any two jobs."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from cfgx.api.comparing import compare_readings
from cfgx.api.devices import parse_device
from cfgx.api.reading import PathLike, Values, WorldSizes, read_pair, with_dataset_size
from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.runtime import environment
from cfgx.schemas.parts import PARTS
from cfgx.schemas.plan import is_plan_key
from cfgx.smoke.results import Verification, not_run
from cfgx.smoke.text import TextDifference, TextFindings, add_text
from cfgx.translator.comparison import NOT_SET, averages_by_rank, describes_model, spelled
from cfgx.translator.driver_input import model_config_of
from cfgx.translator.ledger import Row, plain
from cfgx.translator.reading import Reading, unknown_settings

if TYPE_CHECKING:
    from cfgx.api.converting import Conversion
    from cfgx.smoke.options import SmokeOptions
    from cfgx.translator.driver_input import DriverInput

Progress = Callable[[str], None]
Pythons = tuple[PathLike | None, PathLike | None]
_MOST_SUSPECTS = 3
_PARTS = {
    "batch.global": ("batch.micro", "batch.accumulation"),
    "schedule": ("schedule.warmup_end", "schedule.decay"),
}


def verify(
    source: PathLike,
    target: PathLike | None = None,
    *,
    dialects: tuple[str | None, str | None] = (None, None),
    world_size: WorldSizes = None,
    values: Values = None,
    dataset_size: int | None = None,
    allow: Collection[str] = (),
    execute: bool = False,
    source_python: PathLike | None = None,
    target_python: PathLike | None = None,
    device: str | None = None,
    progress: Progress = lambda message: None,
) -> Verification:
    """Compare two jobs by a short run on the real frameworks, which are installed first if need be.

    Args:
        source: One job's launch script, config, train script or folder; or a bundle that has been run.
        target: The other job's. Leave it out for a bundle, whose traces are then compared.
        dialects: The dialect of each job, or None to detect it.
        world_size: The number of all ranks, for both jobs or for each. A job that states none takes the
            other's.
        values: Values for the job's variables and arguments, or for keys of the Plan, as `--set` gives them.
        dataset_size: The training samples in one epoch, which turn a number of epochs into steps.
        allow: Settings or Plan keys whose difference in training is accepted.
        execute: Let the smoke run import a `train_setup.py` that was edited or written by hand.
        source_python: An interpreter that has the source's framework, in place of cfgx's own environment.
        target_python: The same for the target.
        device: `cpu` or `cuda`. By default a GPU is used where it can be, and otherwise the CPU, with a note
            of the cause. With `cuda`, what the GPU cannot run is a gap.
        progress: Is called with a line of text as each slow stage starts.

    Returns:
        The `status` (`passed`, `partial`, `failed` or `not-run`), the `differences`, the parts that are
        `covered`, and the `gaps`: what could not be compared.

    Raises:
        CfgxError: A job cannot be read, its batch size, precision or sharding is unknown, a framework cannot
            be installed, or the bundle is damaged or has not been run.

    Example:
        >>> import cfgx
        >>> story = "examples/stories/1-megatron-to-gpc"
        >>> cfgx.verify(f"{story}/megatron.sh", f"{story}/hand_port.py").status
        'failed'
    """
    values = with_dataset_size(values, dataset_size)
    device = parse_device(device)
    if target is None:
        from cfgx.smoke.bundle import compare_bundle, is_bundle

        if not is_bundle(os.fspath(source)):
            raise CfgxError("usage", "verify takes two jobs, or one bundle", hint="Run `cfgx verify A B`.")
        return compare_bundle(os.fspath(source), allow)
    from cfgx.smoke.verify import verify_sides

    sides = _runnable_pair(source, target, dialects, world_size, values)
    pythons = (source_python, target_python)
    for name in _environments(sides, pythons):
        environment.provide(progress, name)
    options = _options(pythons, _keys_of(allow, *sides), execute, device)
    verdict = verify_sides(with_job(sides[0]), with_job(sides[1]), options, progress)
    add_text(verdict, text_findings(*sides, executes=execute), options.allow)
    verdict.notes[:0] = suspects(verdict, *sides)
    return verdict


def bundle(
    source: PathLike,
    target: PathLike,
    folder: PathLike,
    *,
    dialects: tuple[str | None, str | None] = (None, None),
    world_size: WorldSizes = None,
    values: Values = None,
    dataset_size: int | None = None,
    execute: bool = False,
    device: str | None = None,
    force: bool = False,
) -> list[str]:
    """Write the smoke run as a folder that runs elsewhere, and return what is at its top."""
    from cfgx.smoke.bundle import write_bundle

    a, b = _runnable_pair(source, target, dialects, world_size, with_dataset_size(values, dataset_size))
    options = _options((None, None), (), execute, parse_device(device))
    text = text_findings(a, b, executes=execute)
    paths = write_bundle(native_of(a), native_of(b), os.fspath(folder), options, force=force, text=text)
    return [str(path) for path in paths]


def verify_conversion(
    conversion: Conversion,
    allow: Collection[str],
    execute: bool,
    pythons: Pythons,
    progress: Progress,
    device: str = "auto",
) -> Verification:
    source, target = conversion.source, conversion.target
    assert target is not None
    needed = _environments((source, target), pythons)
    for name in needed:
        if conversion.must_verify or environment.steps_to_add(name):
            environment.provide(progress, name)
    if reason := environment.lacking(needed):
        return not_run(reason)
    from cfgx.api.hopping import plan_hop
    from cfgx.reference.validation import schema_faults
    from cfgx.smoke.verify import verify_sides

    if faults := schema_faults(source, target.dialect, conversion.contents):
        return Verification("failed", faults=[f"target: {fault}" for fault in faults])
    # The source's own files still say what a `--set` replaced.
    replaced = [key for key, origin in source.origins.items() if origin.kind == "given" and origin.detail]
    allowed = [*_keys_of(allow, source), *(key for row in conversion.allowed for key in row.keys), *replaced]
    options = _options(pythons, allowed, execute, device)._replace(target_is_generated=True)
    continues = conversion.checkpoint is not None
    with tempfile.TemporaryDirectory(prefix="cfgx-") as folder:
        hop = plan_hop(source, target, Path(folder), execute=execute) if continues else None
        verdict = verify_sides(with_job(source), with_job(target), options, progress, hop)
    text = text_findings(source, target, conversion.changed, executes=execute, continues=continues)
    add_text(verdict, text, [*allowed, *(row.setting for row in conversion.allowed)])
    return verdict


def text_findings(
    source: Reading,
    target: Reading,
    changed: Collection[Row] = (),
    *,
    executes: bool = False,
    continues: bool = False,
) -> TextFindings:
    """What `diff` finds, and the `changed` rows of a conversion that it does not.

    Where the target `continues` from the source's checkpoint, only the run can compare their state.
    """
    comparison = compare_readings(source, target, executes=executes, continues=continues)
    sides = source, target
    settings = [setting for side in sides for setting in side.settings]
    certain = [
        each for each in comparison.differences if each.certain and each.weight in ("training", "model")
    ]
    differences = [
        TextDifference(
            setting=each.key,
            source=plain(each.left),
            target=plain(each.right),
            detail=each.note,
            certain=each.certain,
            names=[
                name
                for s in settings
                if each.key in (*s.keys, s.name, spelled(s))
                for name in (s.name, spelled(s))
            ],
        )
        for each in (*certain, *comparison.doubts)
    ]
    for row in changed:
        if not any(
            each["certain"] and row.setting in (each["setting"], *each["names"]) for each in differences
        ):
            values = (NOT_SET, row.value) if row.origin == "forced" else (row.value, NOT_SET)
            key = row.keys[0] if row.keys else row.setting
            differences = [each for each in differences if each["setting"] != key]
            differences.append(
                TextDifference(
                    setting=key,
                    source=values[0],
                    target=values[1],
                    detail=row.note,
                    certain=True,
                    names=[row.setting],
                )
            )
    return {
        "differences": differences,
        "covered": {
            part: how for part, how in comparison.covered.items() if not continues or part != "state"
        },
        "stating": [[part for part in PARTS if part in each] for each in comparison.stating],
        "to_run": ["model", "objective"] if all(map(describes_model, sides)) else [],
        "unknown": unknown_settings(*sides),
    }


def _environments(sides: tuple[Reading, Reading], pythons: Pythons) -> list[str]:
    """Those that the sides run in, where the user names no interpreter."""
    cached = [side for side, python in zip(sides, pythons, strict=True) if python is None]
    return environment.needed_by(side.native.get("driver") for side in cached)


def native_of(reading: Reading) -> DriverInput:
    """A side's own settings for its driver. A setting that no schema knows leaves a gap in any verdict."""
    from cfgx.runtime.drivers.protocol import RAMP_GAP
    from cfgx.translator.provenance import CHOOSE_THE_MODEL, edited_code, is_unedited

    unknown = unknown_settings(reading)
    gaps = (
        [f"these settings were not run, since {reading.dialect} does not have them: {', '.join(unknown)}"]
        if unknown
        else []
    )
    if reading.native.get("module") and reading.plan.batch.ramp:  # also where the module may not run
        gaps.append(RAMP_GAP)
    gaps[:0] = reading.native.get("gaps", ())
    is_generated = is_unedited(reading, Files())
    # Then model/config.json may not be the job's model.
    has_other_model = not is_generated and not edited_code(reading).keys().isdisjoint(CHOOSE_THE_MODEL)
    return reading.native | {
        "gaps": gaps,
        "generated": is_generated,
        "loss_mean": _claimed_mean(reading),
        "averages_by_rank": averages_by_rank(reading),
        "model_config": model_config_of(None if has_other_model else reading.job.model),
    }


def with_job(reading: Reading) -> DriverInput:
    """`native_of`, for a smoke run that also starts a written job and compares the samples."""
    from cfgx.api.starting import job_to_start

    native = native_of(reading)
    native["job"] = job_to_start(reading)
    return native


def _claimed_mean(reading: Reading) -> str | None:
    """How the job's own files average the loss; "unknown" where a setup module does so in its own way."""
    origin = reading.origins.get("batch.loss_mean")
    if origin is None or origin.kind == "given":
        return None
    return reading.plan.batch.loss_mean or ("unknown" if reading.native.get("module") else None)


def suspects(verdict: Verification, source: Reading, target: Reading) -> list[str]:
    """Where each side writes the settings that are blamed. The readings only point; they do not judge."""
    blamed = dict.fromkeys(each.setting for each in verdict.differences if each.effect == "fails")
    places = {key: (_written(source, key), _written(target, key)) for key in list(blamed)[:_MOST_SUSPECTS]}
    return [f"{key}: {' against '.join(pair)}" for key, pair in places.items() if all(pair)]


def _written(reading: Reading, key: str) -> str:
    """The setting behind `key` in the job's own spelling, or those that it is derived from."""
    origin = reading.origins.get(key) if is_plan_key(key) else None
    if origin is None or not origin.setting:
        return " and ".join(filter(None, (_written(reading, part) for part in _PARTS.get(key, ()))))
    if origin.position and origin.position.line:
        return f"{origin.setting} ({os.path.basename(origin.position.path)}:{origin.position.line})"
    return f"{origin.setting} ({'not set' if origin.kind == 'default' else origin.kind})"


def _runnable_pair(
    source: PathLike,
    target: PathLike,
    dialects: tuple[str | None, str | None],
    world_size: WorldSizes,
    values: Values,
) -> tuple[Reading, Reading]:
    from cfgx.translator.write import demand_essentials

    sides = read_pair((source, target), dialects, world_size, values)
    for side in sides:
        if side.consistent:
            demand_essentials(side)
    return sides


def _keys_of(allow: Collection[str], *sides: Reading) -> list[str]:
    """`allow` as keys of the Plan, since a user may name a setting in its own spelling."""
    names = {name.lstrip("-") for name in allow}
    settings = [setting for side in sides for setting in side.settings if setting.name.lstrip("-") in names]
    return [*allow, *(key for setting in settings for key in setting.keys)]


def _options(pythons: Pythons, allow: Collection[str], execute: bool, device: str) -> SmokeOptions:
    from cfgx.smoke.options import SmokeOptions

    source, target = (None if python is None else os.fspath(python) for python in pythons)
    return SmokeOptions(source, target, tuple(allow), execute, device=device)
