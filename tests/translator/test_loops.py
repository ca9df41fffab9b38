"""A loop that changes training behind its config's back must not convert as if it did not."""

import pytest

from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.jobs import codes, read

DEEPSPEED = """
import deepspeed, torch
from transformers import get_cosine_schedule_with_warmup
config = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 8,
          "zero_optimization": {"stage": 1}, "gradient_clipping": 1.0}
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
scheduler = get_cosine_schedule_with_warmup(optimizer, 100, 1000)
engine, _, _, _ = deepspeed.initialize(None, model, optimizer, lr_scheduler=scheduler, config=config)
for step, batch in enumerate(loader):
    loss = engine(batch)
    engine.backward(loss)
    engine.step()
"""
BOOSTER = """
import colossalai, torch
from colossalai.booster import Booster
from colossalai.booster.plugin import TorchDDPPlugin
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)
booster = Booster(plugin=TorchDDPPlugin())
model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
for step, batch in enumerate(loader):
    loss = model(batch)
    booster.backward(loss, optimizer)
    optimizer.step()
    scheduler.step()
"""
ACCUMULATING = BOOSTER.replace("(loss,", "(loss / 4,").replace(
    "    optimizer.step()\n", "    if (step + 1) % 4 == 0:\n        optimizer.step()\n    "
)
LEGACY = """
import colossalai, torch
colossalai.launch_from_torch(config=dict(BATCH_SIZE=4, gradient_accumulation=4, clip_grad_norm=1.0))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)
engine, loader, _, scheduler = colossalai.initialize(model, optimizer, criterion, loader, None, scheduler)
for step, batch in enumerate(loader):
    loss = engine(batch)
    engine.backward(loss)
    engine.step()
    scheduler.step()
"""
FORWARD, STEP, TICK = "    loss = ", "    engine.step()\n", "    scheduler.step()\n"
SET_RATE = "    for group in optimizer.param_groups:\n        group['lr'] = rate(step)\n"
CLIP = "    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)\n"


def departures(script):
    """The warnings, and how many rows say `changed` even on the way to the script's own dialect."""
    reading = read({"train.py": script}, world_size=8, given={"batch.micro": "4"})
    changed = [row for row in build_ledger(write_job(reading, reading.dialect)) if row.fate == "changed"]
    return codes(reading, "warning"), len(changed)


@pytest.mark.parametrize(
    ("script", "old", "new", "code"),
    [
        (DEEPSPEED, "(loss)", "(loss / 8)", "loss-not-averaged"),
        (DEEPSPEED, "(loss)", "(loss / engine.gradient_accumulation_steps())", "loss-not-averaged"),
        (DEEPSPEED, "(loss)", "(loss, scale_wrt_gas=False)", "loss-not-averaged"),
        (DEEPSPEED, STEP, f"    if (step + 1) % 8 == 0:\n    {STEP}", "accumulated-twice"),
        (DEEPSPEED, STEP, STEP + TICK, "stepped-twice"),
        (DEEPSPEED, STEP, CLIP + STEP, "clipped-by-hand"),
        (DEEPSPEED, FORWARD, SET_RATE + FORWARD, "rate-set-twice"),
        (BOOSTER, FORWARD, SET_RATE + FORWARD, "rate-set-twice"),
        (BOOSTER, FORWARD, f"    optimizer.param_groups[0]['lr'] = rate(step)\n{FORWARD}", "rate-set-twice"),
        (LEGACY, FORWARD, SET_RATE + FORWARD, "rate-set-twice"),
        (ACCUMULATING, FORWARD, f"    optimizer.zero_grad()\n{FORWARD}", "gradients-dropped"),
        (LEGACY, "(loss)", "(loss / 4)", "loss-not-averaged"),
        (LEGACY, STEP, CLIP + STEP, "clipped-by-hand"),
        (LEGACY, STEP + TICK, TICK + STEP, "scheduler-first"),
    ],
    ids=range(14),
)
def test_a_departure_is_a_warning_and_changes_training(script, old, new, code):
    assert departures(script.replace(old, new)) == ([code], 1)


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        (DEEPSPEED, "(loss)", "(loss / 8, scale_wrt_gas=False)"),
        (DEEPSPEED, "(loss)", "((loss + other) / 2)"),
        (DEEPSPEED, STEP, f"    if flag():\n    {STEP}    else:\n    {CLIP}    {TICK}"),
        (DEEPSPEED, STEP, f"    if step % 8 == 0:\n    {STEP}    else:\n    {STEP}"),
        (BOOSTER, FORWARD, f"    log['lr'] = optimizer.param_groups[0]['lr']\n{FORWARD}"),
        (BOOSTER, "booster = ", "for group in optimizer.param_groups:\n    group['lr'] = 1e-4\nbooster = "),
        (LEGACY, "", ""),
        (ACCUMULATING, "optimizer.step()\n", "optimizer.step()\n        optimizer.zero_grad()\n"),
    ],
    ids=range(8),
)
def test_a_sound_loop_is_left_alone(script, old, new):
    assert departures(script.replace(old, new)) == ([], 0)


def test_clipping_by_hand_does_nothing_once_gradients_are_sharded():
    script = DEEPSPEED.replace('"stage": 1', '"stage": 2').replace(STEP, CLIP + STEP)
    assert departures(script) == (["clipping-ignored"], 0)


LOOP = "for step, batch in"
BACKWARD = {DEEPSPEED: "    engine.backward", BOOSTER: "    booster.backward", LEGACY: "    engine.backward"}
MODEL = {DEEPSPEED: "engine", BOOSTER: "model", LEGACY: "engine"}
LOAD = {
    DEEPSPEED: "engine.load_checkpoint('{}')",
    BOOSTER: "booster.load_model(model, '{0}/model'); booster.load_optimizer(optimizer, '{0}/optimizer')",
    LEGACY: "colossalai.utils.load_checkpoint('{}', model, optimizer)",
}
each_framework = pytest.mark.parametrize("script", MODEL, ids=("deepspeed", "booster", "gpc"))


def rows_of(script, before="", inside="", end=""):
    """The fates of the rows that these lines add, on the way to the script's own dialect."""

    def fates(text):
        reading = read({"train.py": text}, world_size=8, given={"batch.micro": "4"})
        return {row.setting: row.fate for row in build_ledger(write_job(reading, reading.dialect))}

    edited = f"model = build(){script}".replace(LOOP, f"{before}\n{LOOP}")
    edited = edited.replace(BACKWARD[script], f"    {inside}\n{BACKWARD[script]}") + end
    return [fate for _, fate in fates(edited.replace("MODEL", MODEL[script])).items() - fates(script).items()]


@each_framework
@pytest.mark.parametrize(
    "lines",
    [
        {"inside": "if loss.item() > 4.9: continue"},
        {"inside": "if torch.isnan(loss) or loss > 4.9: continue"},
        {"inside": "if len(batch) < 4: continue"},
        {"inside": "if step % 2: continue"},
        {"before": "MODEL.eval()"},
        {"before": "model.train(False)"},
        {"end": "    if step % 100 == 0: MODEL.eval()"},
        {"before": "for group in optimizer.param_groups: group['weight_decay'] = 0"},
    ],
)
def test_what_the_output_would_not_do_has_a_row(script, lines):
    assert rows_of(script, **lines) == ["manual"]


@each_framework
@pytest.mark.parametrize(
    "lines",
    [
        {"inside": "if step < resumed(): continue"},
        {"inside": "if step >= 1000: break"},
        {"inside": "if batch is None or not torch.isfinite(loss): continue"},
        {"inside": "if loss > 4.9: print(loss)"},
        {"before": "teacher = build(); teacher.eval()"},
        {"before": "MODEL.eval(); score(); MODEL.train()"},
        {"end": "    if step % 100 == 0: MODEL.eval(); score(); MODEL.train()"},
        {"inside": "MODEL.train()", "end": "    MODEL.eval()"},
        {"end": "MODEL.eval()"},
    ],
)
def test_an_ordinary_loop_has_no_further_row(script, lines):
    assert rows_of(script, **lines) == []


@each_framework
def test_a_checkpoint_of_another_run_is_not_lost_in_silence(script):
    load = LOAD[script].format("/other")
    assert rows_of(script, before=load) == ["changed"]
    assert rows_of(script, before=f"if found(): {load}") == ["manual"]
    assert rows_of(script, before=load, end=load.replace("load_", "save_")) == []
    assert rows_of(script, end=load) == []


def test_a_batch_size_that_the_script_sets_is_unknown_until_it_is_given():
    files = {"train.py": DEEPSPEED.replace(LOOP, f"engine.set_train_batch_size(64)\n{LOOP}")}
    origin = read(files, world_size=8).origins["batch.accumulation"]
    assert (origin.kind, origin.position.line) == ("unknown", 9)
    for given in ({"batch.accumulation": "2"}, {"batch.global": "64"}):
        reading = read(files, world_size=8, given=given)
        assert (reading.plan.batch.accumulation, reading.plan.batch.global_) == (2, 64)
        assert reading.native["config"]["gradient_accumulation_steps"] == 2
        assert codes(reading, "error") == []
