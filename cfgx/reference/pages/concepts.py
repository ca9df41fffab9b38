"""The cross-framework page. Every value in it is read by the translator."""

from __future__ import annotations

from cfgx.reference import history, places, probes
from cfgx.reference.counterparts import Counterpart, meaning, spelled
from cfgx.reference.entries import named
from cfgx.reference.history import shown
from cfgx.reference.markdown import Page
from cfgx.reference.pages import schedulers
from cfgx.schemas import releases
from cfgx.schemas.keys import schema
from cfgx.schemas.plan_keys import expand
from cfgx.translator.dialects import DIALECTS, TARGETS
from cfgx.translator.reading import Reading
from cfgx.translator.round_trip import read_back
from cfgx.translator.write import write_job

PATH = "concepts.md"
_CONCEPTS = {
    "Batch": ("batch.micro", "batch.accumulation", "batch.global", "batch.ramp", "run.steps", "run.epochs"),
    "Parallelism": (
        *("parallel.tensor", "parallel.pipeline", "parallel.chunks", "parallel.sequence", "parallel.context"),
        *("parallel.expert", "sharding"),
    ),
    "Recompute": ("recompute",),
    "Offload": ("offload",),
    "Precision": tuple(key for key in expand("precision") if key != "precision.dynamic_scale"),
    "Optimizer": tuple(key for key in expand("optimizer") if key != "optimizer.no_decay_names"),
    "Schedule": tuple(
        f"schedule.{name}" for name in ("warmup_end", "start_lr", "decay", "decay_end", "min_lr", "power")
    ),
}
_FORMULAS = {
    "megatron": "`--global-batch-size` is stated; accumulation = it / (`--micro-batch-size` x data)",
    "deepspeed": "`train_batch_size` = `train_micro_batch_size_per_gpu` x `gradient_accumulation_steps` x "
    "data; two give the third. Under AutoTP it counts all ranks for data, so the real batch is that / tensor",
    "colossalai": "the loader's `batch_size` x data x the loop's backward passes for each step; a pipeline "
    "cuts `batch_size` into `num_microbatches`",
    "colossalai-gpc": "`BATCH_SIZE` x data x `gradient_accumulation`; a pipeline cuts `BATCH_SIZE` into "
    "`NUM_MICRO_BATCHES`",
    "huggingface": "`--per_device_train_batch_size` x `--gradient_accumulation_steps` x data",
    "paddle": "the Trainer's is as Hugging Face's; in the pretraining programs accumulation = "
    "`--global_batch_size` / (`--micro_batch_size` x data)",
}
# Each asks for fp16 and its usual Adam, and for nothing that it need not.
_PLAINEST = (
    probes.megatron("--micro-batch-size 2 --lr 1e-3 --train-iters 100 --fp16"),
    probes.deepspeed(fp16={"enabled": True}, optimizer={"type": "Adam"}),
    probes.booster("LowLevelZeroPlugin()", scheduler="None"),
    probes.gpc("BATCH_SIZE = 2\nfp16 = dict(mode=AMP_TYPE.NAIVE)\noptimizer = dict(type=torch.optim.Adam)\n"),
    probes.trainer("--fp16 --max_steps 100"),
    probes.paddle("--per_device_train_batch_size 2 --fp16 true --max_steps 100"),
)
_MOST_IN_A_CELL = 2


def page() -> Page:
    page = Page(PATH, "Across frameworks")
    page.add(
        "Each row is a key of the Plan, and each cell what sets it in a dialect. An empty cell means that "
        "cfgx reads no setting for it there. The cells come from reading and converting probe jobs."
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


def _plan_link(page: Page, name: str) -> str:
    return page.link(f"`{name}`", places.plan_place(name))


def _row(page: Page, name: str) -> list[str]:
    found = (spelled(dialect, {name: None})[:_MOST_IN_A_CELL] for dialect in DIALECTS)
    cells = [", ".join(named(each, page.link) for each in options) for options in found]
    return [_plan_link(page, name), *cells] if any(cells) else []


def _formulas(page: Page) -> None:
    source = probes.megatron(f"{probes.MEGATRON_BASE} --train-iters 100 --fp16").read()
    batch = source.plan.batch
    page.add(
        "### Batch formulas",
        "In every dialect, **global = micro x accumulation x data**, and **data = world / (tensor x "
        f"pipeline x context)**. The last column is what `convert` writes for {batch.global_} = "
        f"{batch.micro} x {batch.accumulation} x {source.plan.parallel.data}.",
    )
    written = {target: _stated_batch(read_back(write_job(source, target), "out")) for target in TARGETS}
    rows = ([name, _FORMULAS.get(name, ""), written.get(name, "not written")] for name in DIALECTS)
    page.table(["Dialect", "The global batch", "Example"], rows)


def _stated_batch(reading: Reading) -> str:
    factors = {"batch.micro", "batch.accumulation", "batch.global"}
    stated = (setting for setting in reading.settings if setting.stated and factors & set(setting.keys))
    return ", ".join(f"{each.name if ' ' in each.name else f'`{each.name}`'} {each.value}" for each in stated)


def _defaults(page: Page) -> None:
    readings = [probe.read() for probe in _PLAINEST]
    page.add(
        "## Defaults that differ",
        "What the plainest fp16 job with Adam runs with, on the latest release. The Booster job has "
        "`LowLevelZeroPlugin` and `HybridAdam`, and the gpc.config `AMP_TYPE.NAIVE` and torch's `Adam`. "
        "Megatron has no default rate.",
    )
    rows = []
    for name in expand("batch.loss_mean", "sharding", "precision", "optimizer", "schedule.decay", "run.seed"):
        cells = [_default(reading, name) for reading in readings]
        if len(set(cells) - {""}) > 1:
            rows.append([_plan_link(page, name), *cells])
    page.table(["Plan", *(reading.dialect for reading in readings)], rows)


def _default(reading: Reading, name: str) -> str:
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
