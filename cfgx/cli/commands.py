"""The commands. Each imports what it needs when it runs, so that start-up stays quick."""

from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from cfgx.base.findings import CfgxError
from cfgx.cli import options, reports
from cfgx.cli.options import Format
from cfgx.cli.terminal import DIFFERS, FINE, Terminal

if TYPE_CHECKING:
    from cfgx.smoke.results import Verification

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"]}

app = typer.Typer(
    help="Move training jobs between Megatron, DeepSpeed, ColossalAI and the Hugging Face Trainer without "
    f"changing what they train.\n\n{options.DIALECT_HELP}\n\n"
    "Run `cfgx COMMAND --help` for the options of a command, and an example.\n\n"
    "\b\nExample:\n  cfgx convert 'megatron->deepspeed' pretrain.sh",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings=CONTEXT_SETTINGS,
)
env = typer.Typer(
    help="Install and use the frameworks for smoke runs.\n\n\b\nExample:\n  cfgx env install",
    rich_markup_mode=None,
)
app.add_typer(env, name="env")

JobArgument = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="A launch script, config, train script or folder. Use - for standard input."
    ),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"cfgx {version('cfgx-train')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> None:
    """`--format` and `--debug` are taken here too, so that they may stand anywhere."""


@app.command()
def convert(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="'SOURCE->TARGET' FILE",
            help=f"The two dialects, in quotes, and the job. {options.DIALECT_HELP}",
        ),
    ],
    source: options.From = None,
    target: options.To = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="DIR", help="The output directory. Default: cfgx-out/TARGET."),
    ] = None,
    checkpoint: options.Checkpoint = None,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="deepspeed|fsdp2", help="The engine of a huggingface target. Default: deepspeed."
        ),
    ] = None,
    native: Annotated[
        bool,
        typer.Option("--native", help="Use only built-in schedulers and options, and patch nothing."),
    ] = False,
    world_size: options.WorldSize = None,
    to_world_size: Annotated[
        int | None,
        typer.Option(
            "--to-world-size", metavar="N", help="Write the job for N GPUs, with the same global batch size."
        ),
    ] = None,
    values: options.Set = None,
    dataset_size: options.DatasetSize = None,
    model: options.Model = None,
    parameters: options.Parameters = None,
    gpu: options.Gpu = None,
    host_memory: options.HostMemory = None,
    allow: options.Allow = None,
    force: options.Force = False,
    verify: Annotated[
        bool | None,
        typer.Option(
            "--verify/--no-verify",
            help="Require a smoke run that passes, and install the frameworks if needed; or skip the run.",
            show_default=False,
        ),
    ] = None,
    execute: options.Execute = False,
    source_python: options.SourcePython = None,
    target_python: options.TargetPython = None,
    device: options.DeviceOption = None,
    report: options.Report = None,
    verbose: options.Verbose = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Translate a job to another framework.

    \b
    Examples:
      cfgx convert 'megatron->deepspeed' pretrain.sh -o port
      cfgx convert 'megatron->colossalai' pretrain.sh --checkpoint ckpt --verify
    """
    from cfgx.api.converting import convert as convert_job
    from cfgx.cli.direction import arrow_was_eaten, parse_direction

    terminal: Terminal = context.obj
    terminal.redirected = arrow_was_eaten(words)
    direction = parse_direction(words, source, target)
    _check_report(report, force)
    if checkpoint is not None:
        terminal.share_with_worker()
    with terminal.progress() as progress:
        conversion = convert_job(
            direction.path,
            direction.target,
            dialect=direction.source,
            output=output,
            checkpoint=checkpoint,
            engine=engine,
            native=native,
            world_size=world_size,
            to_world_size=to_world_size,
            values=options.parse_values(values),
            dataset_size=dataset_size,
            model=model,
            gpu=gpu,
            host_memory=host_memory,
            parameters=parameters,
            allow=allow or (),
            force=force,
            verify=verify,
            execute=execute,
            source_python=source_python,
            target_python=target_python,
            device=device,
            progress=progress,
        )
    if direction.shell_note is not None:
        conversion.findings.append(direction.shell_note)
    if terminal.reports:
        _check_report(report, force, conversion.source.job.own_files())
        _write_report(report, conversion.verification, direction.path, direction.target)
    terminal.result(
        conversion.to_json(), lambda screen: reports.print_conversion(screen, conversion, verbose)
    )
    return FINE if conversion.ok else DIFFERS


@app.command()
def show(
    context: typer.Context,
    path: JobArgument,
    source: options.From = None,
    world_size: options.WorldSize = None,
    values: options.Set = None,
    dataset_size: options.DatasetSize = None,
    model: options.Model = None,
    verbose: options.Verbose = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Print a job's effective settings, and where each comes from.

    \b
    Example:
      cfgx show run.sh --set TP=4
    """
    from cfgx.api.reading import show as read

    reading = read(
        path,
        dialect=source,
        world_size=world_size,
        values=options.parse_values(values),
        dataset_size=dataset_size,
        model=model,
    )
    context.obj.result(reading.to_json(), lambda screen: reports.print_reading(screen, reading, verbose))
    return FINE


@app.command()
def diff(
    context: typer.Context,
    left: Annotated[str, typer.Argument(metavar="A", help="The first job.")],
    right: Annotated[str, typer.Argument(metavar="B", help="The second job.")],
    dialects: options.FromEach = None,
    world_sizes: options.WorldSizeEach = None,
    values: options.Set = None,
    dataset_size: options.DatasetSize = None,
    verbose: options.Verbose = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Compare two jobs, in any dialects, without running them.

    \b
    Example:
      cfgx diff pretrain.sh port/launch.sh
    """
    from cfgx.api.comparing import diff as compare

    comparison = compare(
        left,
        right,
        dialects=options.parse_dialects(dialects),
        world_size=options.parse_world_sizes(world_sizes),
        values=options.parse_values(values),
        dataset_size=dataset_size,
    )
    context.obj.result(
        comparison.to_json(), lambda screen: reports.print_comparison(screen, comparison, verbose)
    )
    return FINE if comparison.ok else DIFFERS


@app.command()
def verify(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="A", help="The first job, or a bundle that has been run.")],
    target: Annotated[str | None, typer.Argument(metavar="B", help="The second job.")] = None,
    dialects: options.FromEach = None,
    world_sizes: options.WorldSizeEach = None,
    values: options.Set = None,
    dataset_size: options.DatasetSize = None,
    allow: options.Allow = None,
    execute: options.Execute = False,
    source_python: options.SourcePython = None,
    target_python: options.TargetPython = None,
    device: options.DeviceOption = None,
    bundle: Annotated[
        str | None,
        typer.Option("--bundle", metavar="DIR", help="Write the smoke run to DIR, to run it on a cluster."),
    ] = None,
    report: options.Report = None,
    force: options.Force = False,
    verbose: options.Verbose = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Compare two jobs in a short training run on a small model.

    \b
    Example:
      cfgx verify pretrain.sh port/launch.sh --report report.html
    """
    from cfgx.api import verifying

    terminal: Terminal = context.obj
    named, given = options.parse_dialects(dialects), options.parse_values(values)
    if bundle is not None:
        if target is None:
            raise CfgxError("usage", "--bundle needs two jobs", hint="Run `cfgx verify A B --bundle DIR`.")
        files = verifying.bundle(
            source,
            target,
            bundle,
            dialects=named,
            world_size=options.parse_world_sizes(world_sizes),
            values=given,
            dataset_size=dataset_size,
            execute=execute,
            device=device,
            force=force,
        )
        data = {"files": files, "verification": {"status": "not-run", "device": None}, "findings": []}
        terminal.result(data, lambda screen: reports.print_bundle(screen, bundle))
        return FINE
    _check_report(report, force)
    with terminal.progress() as progress:
        verdict = verifying.verify(
            source,
            target,
            dialects=named,
            world_size=options.parse_world_sizes(world_sizes),
            values=given,
            dataset_size=dataset_size,
            allow=allow or (),
            execute=execute,
            source_python=source_python,
            target_python=target_python,
            device=device,
            progress=progress,
        )
    _write_report(report, verdict, source, target or source)
    result = {
        "verification": verdict.to_json(),
        "findings": [finding.to_json() for finding in verdict.findings()],
    }
    terminal.result(result, lambda screen: reports.print_verification(screen, verdict, verbose))
    return FINE if verdict.status == "passed" else DIFFERS


@cache
def whole_app() -> typer.Typer:
    """`app` with the commands that have modules of their own, which the others need not import."""
    from cfgx.cli import checkpoint, docs, explain
    from cfgx.cli.check import check
    from cfgx.cli.codemod import codemod
    from cfgx.cli.memory import memory
    from cfgx.cli.rescale import rescale
    from cfgx.cli.serve import serve

    app.command()(codemod)
    app.command()(rescale)
    app.add_typer(checkpoint.app, name="checkpoint")
    app.command()(check)
    app.command()(memory)
    app.command(context_settings=explain.SETTINGS)(explain.explain)
    app.command()(docs.schema)
    app.command()(docs.docs)
    app.command()(serve)
    return app


@env.command()
def install(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="A name from `cfgx env list`, or a dialect.")
    ] = "frameworks",
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Install frameworks into a cached environment.

    By default these are torch, Megatron, DeepSpeed and ColossalAI.

    \b
    Example:
      cfgx env install huggingface
    """
    from cfgx.runtime import environment

    with context.obj.progress() as progress:
        python = environment.install(progress, name)
    context.obj.result(
        {"python": str(python), "findings": []},
        lambda screen: screen.line(f"The frameworks are ready: {python}"),
    )
    return FINE


class _EndsInCommand(TyperCommand):
    """Keeps what follows `--` apart, since the name before it is optional."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@env.command("run", cls=_EndsInCommand, context_settings={"allow_extra_args": True})
def run_in_environment(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="ENVIRONMENT",
            help="A name from `cfgx env list`, or a dialect. By default `frameworks`, or the one that a "
            "written job's requirements.txt pins.",
        ),
    ] = None,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Run a command in an environment, on the CPU if there is no GPU.

    \b
    Example:
      cfgx env run -- bash port/launch.sh
    """
    from cfgx.runtime import running

    command = context.meta["command"]
    if context.args or not command or not command[0]:
        hint = "Run `cfgx env run [ENVIRONMENT] -- COMMAND...`."
        raise CfgxError("usage", "the command must follow `--`", hint=hint)
    with context.obj.progress() as progress:
        variables = running.variables(name or running.choose(command), progress)
    return running.become(command, variables)


@env.command("list")
def list_environments(
    context: typer.Context, output_format: options.FormatOption = Format.TEXT, debug: options.Debug = False
) -> int:
    """List the environments and their releases.

    \b
    Example:
      cfgx env list
    """
    from cfgx.runtime import environment

    rows = environment.environments()
    data = {"environments": [row.to_json() for row in rows], "findings": []}
    context.obj.result(data, lambda screen: reports.print_environments(screen, rows))
    return FINE


def _check_report(path: str | None, force: bool, sources: Collection[str] = ()) -> None:
    if path is not None:
        from cfgx.api.saving import refuse_overwriting

        refuse_overwriting([path], sources, force)


def _write_report(path: str | None, verdict: "Verification", source: str, target: str) -> None:
    if path is not None:
        from cfgx.api.saving import save
        from cfgx.smoke.report import render_html

        save({path: render_html(verdict, source, target)})
