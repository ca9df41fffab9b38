import pytest

from tests.codemods.helpers import rewrites, unchanged

DIRECTION = "paddle->paddle"
START = """\
import paddle
from paddle.distributed import fleet
main = paddle.static.default_main_program()
strategy = fleet.DistributedStrategy()
strategy.gradient_merge = True
"""
BUILD = "optimizer = fleet.distributed_optimizer(optimizer, strategy)\n"
MINIMIZE = "optimizer.minimize(loss)\n"
CLONE = "test = main.clone(for_test=True)\n"
RUN = "paddle.static.Executor(place).run(startup)\n"
GUARD = "with paddle.static.program_guard(main, startup):\n    loss = model()\n"
SHARDS = "strategy.sharding = args.shard\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (MINIMIZE + RUN + CLONE, CLONE + MINIMIZE + RUN),
        (f"{GUARD}    {MINIMIZE}{RUN}{CLONE}", f"{GUARD}    {CLONE}    {MINIMIZE}{RUN}"),
        (
            SHARDS + BUILD + MINIMIZE + CLONE,
            f"{SHARDS}{BUILD}{CLONE}{MINIMIZE}if not strategy.gradient_merge:\n    {CLONE}",
        ),
    ],
)
def test_the_clone_moves_before_minimize(before, after):
    rewrites(DIRECTION, START + before, START + after)


@pytest.mark.parametrize(
    "text",
    [
        START + CLONE + MINIMIZE,
        START.replace("True", "False") + MINIMIZE + CLONE,
        START + MINIMIZE + "other = paddle.static.Program()\ntest = other.clone(for_test=True)\n",
        f"{START}if train:\n    {MINIMIZE}else:\n    {CLONE}",
        START + MINIMIZE + "copy = main.clone()\n",
    ],
)
def test_a_clone_that_works_stays(text):
    unchanged(DIRECTION, text)


@pytest.mark.parametrize(
    "text",
    [
        MINIMIZE + "accuracy = paddle.static.accuracy(logits, labels)\n" + CLONE,
        MINIMIZE + "evaluate(main.clone(for_test=True))\n",
        f"if train:\n    {MINIMIZE}{CLONE}",
        f"def optimize():\n    {MINIMIZE}optimize()\n{CLONE}",
        SHARDS + MINIMIZE + CLONE,
    ],
)
def test_a_clone_that_cannot_move_safely_gets_a_todo(text):
    unchanged(DIRECTION, START + text, ["clone-after-minimize"])
