"""convert = read, write, read back, smoke."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from cfgx.api.allowing import allowed, judged
from cfgx.api.devices import parse_device
from cfgx.api.reading import PathLike, Values, open_input, read_checked, with_dataset_size, with_stream
from cfgx.api.replacing import earlier_run, keep_filled_in, stale_files
from cfgx.api.saving import refuse_overwriting, save
from cfgx.base.findings import Finding
from cfgx.checks.registry import homes
from cfgx.checks.running import run_rules
from cfgx.memory.growth import growth_findings
from cfgx.memory.hardware import Hardware, parse_hardware
from cfgx.smoke.results import Verification, not_run
from cfgx.translator.dialects import parse_target
from cfgx.translator.ledger import Row, build_ledger
from cfgx.translator.output import Input, Output
from cfgx.translator.reading import Reading, unknown_settings
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job

if TYPE_CHECKING:
    from cfgx.api.checkpoint_converting import CheckpointConversion
    from cfgx.api.handover import Handover

OUTPUT_ROOT = "cfgx-out"
_PER_FRAMEWORK = {"gpu-memory", "host-memory"}


@dataclass
class Conversion:
    """What `convert` wrote, what became of each setting, and the verdict on it."""

    source: Reading
    target: Reading | None = None
    """The written files, read back. None where the source is inconsistent, so that nothing was written."""
    files: list[str] = field(default_factory=list)
    contents: dict[str, str] = field(default_factory=dict, repr=False)
    """The text of each of `files`."""
    ledger: list[Row] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    """What the output requires before it runs."""
    findings: list[Finding] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)
    allowed: list[Row] = field(default_factory=list)
    must_verify: bool = False
    start: str | None = None
    """The command that starts the written job."""
    checkpoint: CheckpointConversion | None = None
    """The run's state, where a checkpoint was converted with the job."""

    @property
    def ok(self) -> bool:
        """No error, no difference in training that was not allowed, and no smoke run that fell short."""
        accepted = ("passed",) if self.must_verify else ("passed", "partial", "not-run")
        return self.verification.status in accepted and not any(f.severity == "error" for f in self.findings)

    @property
    def changed(self) -> list[Row]:
        """The rows of the ledger at which training differs, allowed or not."""
        return [row for row in self.ledger if row.fate == "changed"]

    def to_json(self) -> dict[str, Any]:
        return {
            "files": self.files,
            "start": self.start,
            "checkpoint": self.checkpoint.to_json() if self.checkpoint else None,
            "verification": self.verification.to_json(),
            "ledger": [row.to_json() for row in self.ledger],
            "inputs": [required._asdict() for required in self.inputs],
            "source": _job(self.source),
            "target": _job(self.target) if self.target else None,
            "findings": [finding.to_json() for finding in self.findings],
        }


def _job(reading: Reading) -> dict[str, Any]:
    return {"dialect": reading.dialect, "release": reading.release, "plan": reading.plan.to_json()}


def convert(
    path: PathLike,
    target: str,
    *,
    dialect: str | None = None,
    output: PathLike | None = None,
    checkpoint: PathLike | None = None,
    engine: str | None = None,
    native: bool = False,
    world_size: int | None = None,
    to_world_size: int | None = None,
    values: Values = None,
    dataset_size: int | None = None,
    model: PathLike | None = None,
    gpu: str | None = None,
    host_memory: str | None = None,
    parameters: str | None = None,
    allow: Collection[str] = (),
    force: bool = False,
    verify: bool | None = None,
    execute: bool = False,
    source_python: PathLike | None = None,
    target_python: PathLike | None = None,
    device: str | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Conversion:
    """Write a job for another framework, and compare the two in a smoke run.

    Args:
        path: A launch script, a config, a train script, a folder that holds one job, or `-` for standard
            input.
        target: The dialect to write, with a release if you like.
        dialect: The job's dialect, with a release if you like, as in `deepspeed@0.14.4`. By default it is
            detected.
        output: The folder to write to, by default `cfgx-out/TARGET`.
        checkpoint: A checkpoint of the job. It is converted as by `convert_checkpoint`, and the written job
            continues its run.
        engine: What a `huggingface` target runs on: `deepspeed` or `fsdp2`.
        native: Use only the target's built-in schedulers and options, and patch nothing. What they cannot say
            is `changed`, a schedule with its largest gap in learning rate.
        world_size: The number of all ranks, in place of the launcher's own count.
        to_world_size: Rescale the job to this many ranks on the way.
        values: Values for the job's variables and arguments, or for keys of the Plan, as `--set` gives them.
        dataset_size: The training samples in one epoch, which turn a number of epochs into steps.
        model: A Transformers `config.json`, or its folder, for a job that does not state its model.
        gpu: The GPU that the job must fit, such as `a100-80g`.
        host_memory: The memory of one node, such as `512GB`.
        parameters: The model's parameter count, such as `7B`, where its shape is not known.
        allow: Settings or Plan keys whose difference in training is accepted.
        force: Replace files that exist.
        verify: True installs the frameworks and accepts only a pass, False skips the smoke run, and None runs
            it if they are installed.
        execute: Let the smoke run import a `train_setup.py` that was edited or written by hand.
        source_python: An interpreter that has the source's framework, in place of cfgx's own environment.
        target_python: The same for the target.
        device: `cpu` or `cuda`. By default a GPU is used where it can be, and otherwise the CPU, with a note
            of the cause. With `cuda`, what the GPU cannot run is a gap.
        progress: Is called with a line of text as each slow stage starts.

    Returns:
        The written `files`, a `ledger` row for each setting, the `inputs` that the output still needs, and
        the `verification`. The files are written even where training would differ; `ok` is then False.

    Raises:
        CfgxError: The job cannot be read, its batch size, precision or sharding is unknown (`needs` lists
            what to give), the checkpoint is refused, or a file exists or cannot be written. Nothing was
            written.

    Example:
        >>> import cfgx
        >>> port = cfgx.convert("examples/megatron", "deepspeed", output="port", verify=False)
        >>> "port/ds_config.json" in port.files, port.target.plan.batch.global_
        (True, 1024)
        >>> [row.target for row in port.ledger if row.setting == "--clip-grad"]
        ['gradient_clipping']
    """
    values = with_dataset_size(values, dataset_size)
    device = parse_device(device)
    name = parse_target(target)[0].name
    folder = os.path.join(OUTPUT_ROOT, name) if output is None else os.fspath(output)
    hardware = parse_hardware(gpu, host_memory, parameters)
    entry, held = open_input(path)
    model, held = with_stream(held, model)
    opened, handover = (entry, held), None
    source = read_checked(*opened, dialect, world_size, values, model, hardware)
    if checkpoint is not None:
        from cfgx.api.handover import Handover

        handover = Handover(checkpoint, source, name, folder, force)
        if told := handover.missing_values(source):
            source = read_checked(*opened, dialect, world_size, {**(values or {}), **told}, model, hardware)
    result = translate(source, target, folder, allow, hardware, to_world_size, engine, native, handover)
    result.must_verify = bool(verify)
    if result.target is None:
        return result
    if handover is None:
        refuse_overwriting(result.files, source.job.own_files(), force)
        result.findings += earlier_run(folder, result.contents)
    elif not handover.carry_out(result, progress):
        return result
    result.findings += [*keep_filled_in(result.contents), *stale_files(folder, result.contents)]
    save(result.contents)
    if verify is False:
        result.verification = not_run("--no-verify was given")
    else:
        from cfgx.api.verifying import verify_conversion

        pythons = (source_python, target_python)
        result.verification = verify_conversion(result, allow, execute, pythons, progress, device)
        result.findings += result.verification.findings()
    result.verification.unknown = unknown_settings(source)
    return result


def translate(
    source: Reading,
    target: str,
    folder: str,
    allow: Collection[str],
    hardware: Hardware,
    to_world_size: int | None = None,
    engine: str | None = None,
    native: bool = False,
    handover: Handover | None = None,
) -> Conversion:
    """The static part of a conversion, which writes nothing."""
    result = Conversion(source, findings=list(source.findings))
    if not source.consistent:
        result.verification = not_run("the source job has errors, so nothing was written")
        return result
    if to_world_size is not None:
        return _translate_rescaled(
            source, target, folder, allow, hardware, to_world_size, engine, native, handover
        )
    written = write_job(source, target, engine, folder, native=native, continues=handover is not None)
    result.contents = {os.path.normpath(os.path.join(folder, n)): text for n, text in written.files.items()}
    result.target = read_back(written, folder)
    result.files, result.ledger = list(result.contents), build_ledger(written)
    result.ledger += handover.plan(result.target) if handover else []
    result.allowed = allowed(result.ledger, allow)
    result.inputs, result.start = list(written.inputs.values()), written.start
    result.findings += [
        *written.findings,
        *judged(result.ledger, allow),
        *_self_check(written, result.target, result.ledger),
    ]
    result.findings += _target_findings(result.target, parse_target(target)[1], hardware, result.findings)
    result.findings += growth_findings(source, result.target, hardware)
    return result


def _translate_rescaled(
    source: Reading,
    target: str,
    folder: str,
    allow: Collection[str],
    hardware: Hardware,
    world: int,
    engine: str | None,
    native: bool,
    handover: Handover | None,
) -> Conversion:
    """The result's source stays the original, which is what the smoke run compares with."""
    from cfgx.rescaling.caveats import layout_caveats
    from cfgx.rescaling.planning import fitted, no_layout, replanned, with_layout_rows

    moved = replanned(source, world, hardware)
    if moved is None:
        verdict = not_run("no valid layout exists for this number of GPUs, so nothing was written")
        return Conversion(source, findings=[*source.findings, no_layout(source, world)], verification=verdict)
    remedies: list[Finding] = []
    if hardware.gpu or hardware.host_memory:
        moved, remedies = fitted(moved, target, engine, hardware)
    # Whether the original fitted is no longer the question.
    moved = replace(moved, findings=[each for each in moved.findings if each.code not in _PER_FRAMEWORK])
    result = translate(moved, target, folder, allow, hardware, None, engine, native, handover)
    result.source, result.ledger = source, with_layout_rows(result.ledger, source.plan, moved.plan)
    result.findings += [*remedies, *layout_caveats(source, moved.plan)]
    return result


def _self_check(written: Output, target: Reading, ledger: list[Row]) -> Iterable[Finding]:
    """A difference in training that the ledger does not own up to is a fault in cfgx, and must not pass."""
    for found in unexplained(written, target, ledger):
        if found.certain and found.weight == "training":
            message = f"the written files read back with {found.key} = {found.right}, not {found.left}"
            yield Finding(
                "round-trip", "error", message, None, "This is a bug in cfgx. Do not use the files."
            )


def _target_findings(
    target: Reading, release: str | None, hardware: Hardware, said: list[Finding]
) -> list[Finding]:
    """What the rules find in the written files, without the warnings that were given already."""
    repeats = {finding.code for finding in said} - _PER_FRAMEWORK
    # The Python comes from templates, which the tests check against the default release.
    skipped = [] if release else [path for path in target.job.files.opened if path.endswith(".py")]
    return [
        finding
        for finding, *_ in run_rules([target], target.job.files, hardware, skipped=skipped)
        if finding.severity == "error" or (finding.code in homes() and finding.code not in repeats)
    ]
