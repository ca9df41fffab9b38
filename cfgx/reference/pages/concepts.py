"""The cross-framework page. Every value in it is read by the translator."""

from __future__ import annotations

from cfgx.reference import history, places
from cfgx.reference.counterparts import Counterpart, meaning, spelled
from cfgx.reference.dialects import reference_of, references
from cfgx.reference.entries import named
from cfgx.reference.history import shown
from cfgx.reference.markdown import Page
from cfgx.reference.pages import schedulers
from cfgx.schemas import releases
from cfgx.schemas.key_types import PlanKey, PlanSection
from cfgx.schemas.keys import schema
from cfgx.schemas.plan_keys import expand
from cfgx.translator.dialects import DIALECTS, TARGETS
from cfgx.translator.reading import Reading
from cfgx.translator.round_trip import read_back
from cfgx.translator.write import write_job

PATH = "concepts.md"
_CONCEPTS: dict[str, tuple[PlanKey | PlanSection, ...]] = {
    "Batch": ("batch.micro", "batch.accumulation", "batch.global", "batch.ramp", "run.steps", "run.epochs"),
    "Parallelism": (
        "parallel.tensor",
        "parallel.pipeline",
        "parallel.chunks",
        "parallel.sequence",
        "parallel.context",
        "parallel.expert",
        "sharding",
    ),
    "Recompute": ("recompute",),
    "Offload": ("offload",),
    "Precision": tuple(key for key in expand("precision") if key != "precision.dynamic_scale"),
    "Optimizer": tuple(key for key in expand("optimizer") if key != "optimizer.no_decay_names"),
    "Schedule": (
        "schedule.warmup_end",
        "schedule.start_lr",
        "schedule.decay",
        "schedule.decay_end",
        "schedule.min_lr",
        "schedule.power",
    ),
}
_MOST_IN_A_CELL = 2


def page() -> Page:
    page = Page(PATH, "Across frameworks")
    page.add(
        "Each row is a key of the Plan, and each cell names the settings that set it in a dialect. An empty "
        "cell means that cfgx reads no setting for it there. The cells come from reading and converting "
        "small test jobs."
    )
    for concept, names in _CONCEPTS.items():
        page.add(f"## {concept}")
        page.table(["Plan", *DIALECTS], filter(None, (_row(page, name) for name in expand(*names))))
        if concept == "Batch":
            _formulas(page)
    _defaults(page)
    _changed_defaults(page)
    schedulers.describe(page)
    return page


def _plan_link(page: Page, name: PlanKey) -> str:
    return page.link(f"`{name}`", places.plan_place(name))


def _row(page: Page, name: PlanKey) -> list[str]:
    found = (spelled(dialect, {name: None})[:_MOST_IN_A_CELL] for dialect in DIALECTS)
    cells = [", ".join(named(each, page.link) for each in options) for options in found]
    return [_plan_link(page, name), *cells] if any(cells) else []


def _formulas(page: Page) -> None:
    source = next(each.batch_example for each in references() if each.batch_example).read()
    batch = source.plan.batch
    page.add(
        "### Batch formulas",
        "In every dialect, **global = micro x accumulation x data**, and **data = world / (tensor x "
        "pipeline x context)**. Here, global and micro are batch sizes, accumulation is the number of "
        "gradient accumulation steps, world is the number of GPUs, and the others are parallel sizes. The "
        f"last column is what `convert` writes for {batch.global_} = {batch.micro} x {batch.accumulation} x "
        f"{source.plan.parallel.data}.",
    )
    written = {target: _stated_batch(read_back(write_job(source, target), "out")) for target in TARGETS}
    rows = ([name, reference_of(name).batch_formula, written.get(name, "not written")] for name in DIALECTS)
    page.table(["Dialect", "The global batch", "Example"], rows)


def _stated_batch(reading: Reading) -> str:
    factors = {"batch.micro", "batch.accumulation", "batch.global"}
    stated = (setting for setting in reading.settings if setting.stated and factors & set(setting.keys))
    return ", ".join(f"{each.name if ' ' in each.name else f'`{each.name}`'} {each.value}" for each in stated)


def _defaults(page: Page) -> None:
    readings = [each.plainest.read() for each in references() if each.plainest]
    page.add(
        "## Defaults that differ",
        "These are the values that a minimal fp16 job with Adam uses, on the latest release. The Booster "
        "job has `LowLevelZeroPlugin` and `HybridAdam`, and the gpc.config job has `AMP_TYPE.NAIVE` and "
        "torch's `Adam`. Megatron has no default learning rate.",
    )
    rows = []
    for name in expand("batch.loss_mean", "sharding", "precision", "optimizer", "schedule.decay", "run.seed"):
        cells = [_default(reading, name) for reading in readings]
        if len(set(cells) - {""}) > 1:
            rows.append([_plan_link(page, name), *cells])
    page.table(["Plan", *(reading.dialect for reading in readings)], rows)


def _default(reading: Reading, name: PlanKey) -> str:
    value = reading.plan.get(name)
    if value is None or (name == "optimizer.lr" and reading.origins[name].kind == "stated"):
        return ""
    return shown(int(value) if isinstance(value, float) and value.is_integer() else value)


def _changed_defaults(page: Page) -> None:
    page.add("### Defaults that changed between releases")
    rows = []
    for key in (key for table in DIALECTS for key in schema(table) if key.past and key.until is None):
        line = [release for release in key.releases if release not in releases.forks(key.schema)]
        earlier = [release for release in line if key.default_in(release) not in (key.default, None)]
        if earlier and key.default is not None and key.affects == "training" and meaning(key):
            before = key.default_in(earlier[-1])
            when = history.spans(key.schema, [each for each in earlier if key.default_in(each) == before])
            label = named(Counterpart(key.name, key), page.link)
            rows.append([key.schema, label, f"{shown(before)} in {when}", shown(key.default)])
    page.table(["Dialect", "Key", "Was", "Is"], rows)
