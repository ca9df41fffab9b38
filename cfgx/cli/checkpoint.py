"""The checkpoint commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from cfgx.cli import options, reports
from cfgx.cli.options import Format
from cfgx.cli.screen import Cell, Screen
from cfgx.cli.terminal import DIFFERS, FINE, Terminal

if TYPE_CHECKING:
    from cfgx.api.checkpoint_converting import CheckpointConversion
    from cfgx.api.checkpoint_showing import Checkpoint

app = typer.Typer(
    help="Inspect and convert checkpoints.\n\n\b\nExample:\n  cfgx checkpoint show checkpoints",
    rich_markup_mode=None,
)

Folder = Annotated[
    str, typer.Argument(metavar="DIR", help="A checkpoint, or a folder of checkpoints to use the newest one.")
]
_KINDS = {
    "weight": "weights",
    "master": "fp32 master weights",
    "exp_avg": "first moments",
    "exp_avg_sq": "second moments",
    "momentum": "momentum buffers",
    "buffer": "buffers",
}
_SIZES = {
    "layers": ("num_hidden_layers", "n_layer"),
    "hidden": ("hidden_size", "n_embd"),
    "heads": ("num_attention_heads", "n_head"),
    "vocabulary": ("vocab_size",),
}


@app.command()
def show(
    context: typer.Context,
    path: Folder,
    job: Annotated[
        str | None,
        typer.Option(
            "--job", metavar="FILE", help="The job that saved it. Needed if its tensors have no names."
        ),
    ] = None,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Print what a checkpoint contains, and whether it is complete.

    \b
    Example:
      cfgx checkpoint show checkpoints/iter_0001000
    """
    from cfgx.api.checkpoint_showing import show_checkpoint

    found = show_checkpoint(path, job=job)
    context.obj.result(found.to_json(), lambda screen: _print_checkpoint(screen, found))
    return FINE if found.whole else DIFFERS


@app.command()
def convert(
    context: typer.Context,
    path: Folder,
    target: Annotated[
        str, typer.Option("--to", metavar="TARGET", help="megatron, deepspeed, colossalai or huggingface.")
    ],
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    jobs: Annotated[
        list[str] | None,
        typer.Option(
            "--job",
            metavar="FILE",
            help="The job that saved it or will load it. To name both, give it twice, in that order.",
        ),
    ] = None,
    weights_only: Annotated[
        bool, typer.Option("--weights-only", help="Omit the optimizer state and the training progress.")
    ] = False,
    allow: options.Allow = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier conversion's output.")] = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Convert a checkpoint to another framework or layout.

    \b
    Example:
      cfgx checkpoint convert checkpoints --to huggingface -o exported
    """
    from cfgx.api.checkpoint_converting import convert_checkpoint

    terminal: Terminal = context.obj
    terminal.share_with_worker()
    with terminal.progress() as progress:
        moved = convert_checkpoint(
            path,
            target,
            output,
            job=jobs or (),
            weights_only=weights_only,
            allow=allow or (),
            force=force,
            progress=progress,
        )

    def render(screen: Screen) -> None:
        if not moved.ok:
            screen.line(("The conversion has errors.", "bold red"), " See them below.")
        print_moved(screen, moved)
        print_left_out(screen, moved)

    terminal.result(moved.to_json(), render)
    return FINE if moved.ok else DIFFERS


def print_left_out(screen: Screen, moved: "CheckpointConversion") -> None:
    for row in moved.ledger:
        if row.fate != "changed":
            screen.line((f"{row.setting}: {row.note}", "dim"))
    reports.print_findings(screen, moved.findings)


def print_moved(screen: Screen, moved: "CheckpointConversion") -> None:
    from cfgx.checkpoints.working import size_text

    counts = [f"step {moved.step}"] * (moved.step is not None)
    counts += [f"{moved.samples} samples"] * (moved.samples is not None)
    what = ", ".join([*filter(None, [moved.format]), *counts, size_text(moved.size)])
    verb = "Wrote" if moved.written else "Would write"
    screen.line(f"{verb} {moved.output} ({what}) from {moved.source}")
    if moved.written:
        kinds = ", ".join(f"{count} {_KINDS[kind]}" for kind, count in moved.compared.items())
        earlier = f"; {size_text(moved.resumed)} were written by an earlier attempt" if moved.resumed else ""
        screen.line((f"  Read back and equal to the source: {kinds}{earlier}.", "dim"))


def _print_checkpoint(screen: Screen, found: "Checkpoint") -> None:
    from cfgx.checkpoints.working import size_text

    verdict = ("complete", "green") if found.whole else ("incomplete", "bold red")
    kind = f" is a {found.format} checkpoint, and" if found.format else ""
    screen.line((found.path, "bold"), kind, " is ", verdict)
    if not found.whole:
        reports.print_findings(screen, found.findings)
        return
    degrees = [f"{size} {name}" for name, size in found.layout.items() if size and name != "zero_stage"]
    layout = [" x ".join(degrees), f"ZeRO-{stage}" if (stage := found.layout["zero_stage"]) else ""]
    updates = found.optimizer_step
    rows = {
        "layout": ", ".join(filter(None, layout)) or "not saved",
        "step": _count(found.step) + (f" ({updates} updates)" if updates not in (None, found.step) else ""),
        "samples": _count(found.samples),
        "model": _model(found),
        "optimizer": found.optimizer or ("not read" if found.findings else "not saved"),
        **({"loss scale": f"{found.loss_scale:.12g}"} if found.loss_scale else {}),
    }
    for kind, held in found.state.items():
        rows[_KINDS[kind]] = (
            f"{held['tensors']} in {' and '.join(held['dtypes'])}, {size_text(held['bytes'])}"
        )
    table: list[tuple[Cell, Cell]] = [((name, "dim"), text) for name, text in rows.items()]
    screen.line()
    screen.table(["", ""], table)
    if found.missing:
        screen.line()
        screen.table(["cannot be converted", ""], found.missing.items())
    reports.print_findings(screen, found.findings)


def _count(count: int | None) -> str:
    return "not saved" if count is None else str(count)


def _model(found: "Checkpoint") -> str:
    config, count = found.model["config"] or {}, f"{found.model['parameters']:,} parameters"
    sizes = [f"{name} {config[key]}" for name, keys in _SIZES.items() for key in keys if config.get(key)]
    return ", ".join([found.model["model_type"] or "custom parameter names", *sizes, count])
