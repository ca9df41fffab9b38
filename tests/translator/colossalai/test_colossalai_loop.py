"""What a Booster script's own loop decides: accumulation, the scheduler's pace, length and clipping."""

import pytest

from tests.translator.colossalai.scripts import (
    PLAIN,
    UNKNOWN,
    gated,
    problems,
    read,
    roles,
    script,
    values,
)

INNER = """
    for step in range(100):
        for _ in range(4):
            loss = model(**next(batches)).loss
            loss.div_(4)
            booster.backward(loss, optimizer)
        loss.div_(8)
        optimizer.step()
        scheduler.step()
"""
NO_SYNC = """
    for step, batch in enumerate(loader):
        if (step + 1) % 4 != 0:
            with booster.no_sync(model, optimizer):
                booster.backward(model(**batch).loss * 0.25, optimizer)
        else:
            booster.backward(model(**batch).loss * 0.25, optimizer)
            optimizer.step()
            scheduler.step()
"""
CONTINUE = """
    for step, batch in enumerate(loader, 1):
        booster.backward(model(**batch).loss / 4, optimizer)
        if step % 4:
            continue
        optimizer.step()
        scheduler.step()
"""


@pytest.mark.parametrize(
    ("loop", "accumulation"),
    [
        (PLAIN, 1),
        (gated("(step + 1) % 4 == 0"), 4),
        (gated("step % 4 == 3 or step == len(loader) - 1"), 4),
        (gated("step > 0 and not step % 4"), 4),
        (gated("seen == 4", head="seen = 0"), 4),
        (INNER, 4),
        (NO_SYNC, 4),
        (CONTINUE, 4),
        (gated("clock.is_due()"), UNKNOWN),
        ("import elsewhere\nelsewhere.train(model, optimizer)", UNKNOWN),
    ],
)
def test_accumulation_comes_from_the_loop(loop, accumulation):
    reading = read(script("LowLevelZeroPlugin()", loop))
    expected = {"batch.micro": 8, "batch.accumulation": accumulation, "schedule.decay_end": 1000}
    assert values(reading, expected) == expected
    assert (problems(reading), roles(reading, "training")) == ([], set())


def test_a_loss_that_is_summed_trains_differently():
    reading = read(script(loop=gated("step % 4 == 3", divisor="")))
    assert (reading.native["loss_divisor"], roles(reading, "training")) == (1, {"loss divisor"})


def test_a_scheduler_stepped_for_each_micro_batch_runs_faster():
    reading = read(script(loop=gated("step % 4 == 3", tail="scheduler.step()")))
    assert reading.native["scheduler_per_micro_batch"]
    assert reading.plan.schedule.decay_end == pytest.approx(250, abs=1)


def test_a_scheduler_stepped_by_epoch_needs_the_epochs_length():
    assert read(script(loop=PLAIN.replace("        scheduler", "    scheduler"))).is_unknown("schedule.hold")


UNTIL = """
    done = 0
    {loop}:
        booster.backward(model(**next(batches)).loss, optimizer)
        optimizer.step()
        scheduler.step()
        done += 1
        {exit}
"""


@pytest.mark.parametrize(
    ("loop", "steps", "epochs"),
    [
        (PLAIN, UNKNOWN, 3),
        (INNER, 100, None),
        (UNTIL.format(loop="while done < args.max_steps", exit=""), 400, None),
        (UNTIL.format(loop="while True", exit="if done >= 70: break"), 70, None),
        (UNTIL.format(loop="for _ in range(500)", exit="if converged(): break"), UNKNOWN, None),
    ],
)
def test_the_length(loop, steps, epochs):
    expected = {"run.steps": steps, "run.epochs": epochs, "run.seed": 3}
    assert values(read(script(loop=loop)), expected) == expected


@pytest.mark.parametrize(
    ("plugin", "booster", "call", "norm", "role"),
    [
        ("TorchDDPPlugin()", "", "optimizer.clip_grad_by_norm(2.0)", 2, None),
        (
            "TorchDDPPlugin()",
            ', mixed_precision="fp16"',
            "torch.nn.utils.clip_grad_norm_(model.parameters(), 2)",
            2,
            "training",
        ),
        ("LowLevelZeroPlugin()", "", "optimizer.clip_grad_by_norm(2.0)", 0, "inert"),
        ("GeminiPlugin(max_norm=1)", "", "torch.nn.utils.clip_grad_norm_(model.parameters(), 2)", 1, "inert"),
    ],
)
def test_clipping_by_the_script(plugin, booster, call, norm, role):
    reading = read(script(plugin, PLAIN.replace("optimizer.step()", f"{call}; optimizer.step()"), booster))
    (setting,) = (setting for setting in reading.settings if setting.name.startswith("clip_grad"))
    assert (reading.plan.optimizer.clip_norm, setting.role) == (norm, role)
