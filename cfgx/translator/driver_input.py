"""What every smoke driver is sent. It travels as JSON, and stored bundles hold it, so its keys stay.

Each dialect extends `DriverInput` in its own `driver_input.py`. A driver runs without cfgx, so it imports
these under TYPE_CHECKING only.
"""

import json
from typing import Any, Literal, TypedDict

from cfgx.base.files import Source


class EncodedUnknown(TypedDict, total=False):
    """A value that the job's files do not show."""

    unknown: str
    """The reason."""
    inputs: list[str]
    """The names that `--set` could give to determine it."""


class EncodedSymbol(TypedDict):
    """An imported name, such as `torch.float16`."""

    symbol: str
    """Its qualified name."""


class EncodedCall(EncodedUnknown, total=False):
    """A constructor's call, for the driver to make. Where the call is not known, it holds only `unknown`."""

    call: str
    """The qualified name of the class or function."""
    args: list[Any]
    """Encoded values: JSON in which a dict may be a call, a symbol or an unknown."""
    kwargs: dict[str, Any]
    """Encoded values, by keyword."""
    source: str
    """For a LambdaLR: Python text that defines `factor(step)` with arithmetic alone."""
    before_torch: str
    """For a cosine scheduler: the job runs on a torch older than this, where it starts at its peak."""


class NoDecayRule(EncodedUnknown, total=False):
    """Which parameters have no weight decay. Where that is not known, it holds only `unknown`."""

    vectors: bool
    """Those with one dimension: biases and norms."""
    names: list[str]
    """Those whose name contains one of these."""


class JobToStart(TypedDict):
    """What the smoke run needs in order to start a job, or to draw its samples."""

    data: str | None
    """Its kind, as in the Plan."""
    has_ramp: bool
    """Whether its batch grows."""
    counts_samples: bool
    """Whether its schedule goes by samples, and so another way with another batch."""
    resets_attention: bool
    """Whether a mask for each document would reach its attention, which depends on the kernel."""
    places: dict[str, list[str]]
    """The launch's flags for the places of its data and tokenizer, with their words."""
    model_config: dict[str, Any] | None
    """Its config.json, where an edited `build_model` still loads that. The other stages do without it."""
    program: str | None
    """The path of its written train.py."""
    code: Literal["written", "filled", "edited"]
    """Whether that file is as cfgx writes it, has only the functions left to the user filled in, or more."""


class DriverInput(TypedDict, total=False):
    """A job's own settings, untranslated: the keys that the code shared by all drivers reads."""

    # From the dialect's reader.
    driver: str
    """The `name` in the driver's `driver.json`."""
    environment: dict[str, str]
    """The variables that the launch sets."""
    written_program: str | None
    """The path of the training program, if cfgx wrote it to do as the framework's own, and it is unedited."""
    module: str | None
    """The path of a setup module, with `setup` and `train_step`."""
    entry: str | None
    """The path of a program that patches the framework and then runs the real one."""
    steps: int | None
    """The run's length in optimizer steps, where the framework's own objects do not hold it."""
    optimizer: EncodedCall | None
    """The train script's optimizer, without its parameters."""
    no_decay: NoDecayRule | None
    """How the train script groups the parameters. None: all are decayed."""
    scheduler: EncodedCall | None
    """The train script's scheduler, without its optimizer."""
    plugin: EncodedCall | None
    """The object in which the train script states its layout, in a framework that has one."""
    family: str | None
    """For a program that builds its model from its flags: its kind, such as "gpt". None: not stated."""
    unknown: list[str]
    """Which of "optimizer" and "schedule" both sides must replace with a stand-in."""
    upgrades: list[str]
    """Notes for the verdict: what was respelt or replaced so that it runs on the installed release."""
    gaps: list[str]
    """What cannot run. Each makes the verdict partial."""

    # Added for every dialect, once the job is read.
    world_size: int | None
    """All ranks. A side that states none gets the other side's."""
    release: str | None
    """The release that the job was written for."""
    generated: bool
    """Whether `module` or `entry` is cfgx's unedited output, which may run without `--execute`."""
    averages_by_rank: bool
    loss_mean: str | None
    """How the job's own files average the loss; "unknown" where a setup module does so in its own way."""

    model_config: dict[str, Any] | None
    """The job's own config.json, whole: the written one, or that of `--model`."""
    job: JobToStart
    """Without it on both sides, no job is started."""

    # Added by the smoke run, which knows both sides.
    withheld: list[str]
    """Which of "module" and "entry" were removed, since they may not run."""
    ragged: bool
    """Whether the samples have unequal lengths."""
    compares_model: bool
    """Whether both sides state a model that their drivers can build, so that each describes its own."""


def model_config_of(source: Source | None) -> dict[str, Any] | None:
    """For `model_config`: a config.json as plain values."""
    if source is None:
        return None
    try:
        config: dict[str, Any] = json.loads(source.text)
    except ValueError:  # Transformers would refuse it, but `--model` takes comments and the like
        from cfgx.syntax.hjson import loads

        config = json.loads(json.dumps(loads(source.text, source.path), default=str))
    return config
