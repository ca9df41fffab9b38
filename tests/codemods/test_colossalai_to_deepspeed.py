"""What `colossalai->deepspeed` writes, refuses, and leaves alone."""

import ast
import math
from textwrap import dedent, indent
from types import SimpleNamespace

import pytest

from tests.codemods.helpers import migrated, unchanged

WAY = "colossalai->deepspeed"
HEAD = """\
import torch
import colossalai
from contextlib import nullcontext
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, HybridParallelPlugin, LowLevelZeroPlugin, TorchDDPPlugin
from colossalai.nn.optimizer import HybridAdam
from data import args, build, loader

colossalai.launch_from_torch()
plugin = {plugin}
booster = Booster(plugin=plugin)
model = build()
optimizer = {optimizer}
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
# train
"""
PLAIN = """
    for batch in loader:
        booster.backward(model(batch), optimizer)
        optimizer.step()
        optimizer.zero_grad()
"""
GATED = """
    for i, batch in enumerate(loader):
        loss = model(batch) / args.every
        booster.backward(loss, optimizer)
        if (i + 1) % args.every == 0:
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
"""
DDP, ZERO, HALF = "TorchDDPPlugin()", 'LowLevelZeroPlugin(precision="bf16")', "LowLevelZeroPlugin()"
CLIP = "torch.nn.utils.clip_grad_norm_(model.parameters(), args.clip)"


def script(loop=PLAIN, plugin=DDP, optimizer="HybridAdam(model.parameters(), lr=args.lr)"):
    return HEAD.format(plugin=plugin, optimizer=optimizer) + dedent(loop).lstrip("\n")


def before_step(line, loop=PLAIN):
    at = loop.rindex("\n", 0, loop.index("optimizer.step()")) + 1
    return loop[: loop.index("optimizer.step()")] + line + "\n" + loop[at:]


def after(*parts, todos=(), **named):
    return migrated(WAY, script(*parts, **named), todos)["train.py"]


def loop_of(text):
    return text.partition("# train\n")[2]


def config_of(text, **options):
    """The config that reaches `initialize`, given these command-line options."""
    names = {"args": SimpleNamespace(**options), "math": math}
    tree = ast.parse(text)
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) in ("plugin", "booster"):
            exec(ast.unparse(statement), names)
    (config,) = (
        node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "config"
    )
    return eval(ast.unparse(config), names)


@pytest.mark.parametrize(
    ("plugin", "options", "expected"),
    [
        (DDP, {}, {"zero_optimization": {"stage": 0}, "gradient_clipping": 0.0}),
        (
            HALF,
            {},
            {
                "fp16": {
                    "enabled": True,
                    "initial_scale_power": 32,
                    "loss_scale_window": 1000,
                    "hysteresis": 2,
                    "min_loss_scale": 1,
                }
            },
        ),
        (
            "LowLevelZeroPlugin(args.stage, args.precision, cpu_offload=args.host, max_norm=args.clip)",
            {"stage": 2, "precision": "bf16", "host": True, "clip": 3.0},
            {
                "zero_optimization": {
                    "stage": 2,
                    "offload_optimizer": {"device": "cpu"},
                    "reduce_bucket_size": 12582912,
                },
                "bf16": {"enabled": True},
                "gradient_clipping": 3.0,
            },
        ),
        ("GeminiPlugin(shard_param_frac=0)", {}, {"zero_optimization": {"stage": 2}}),
        (
            'GeminiPlugin(placement_policy="auto")',
            {},
            {
                "zero_optimization": {
                    "stage": 3,
                    "offload_optimizer": {"device": "cpu"},
                    "offload_param": {"device": "cpu"},
                }
            },
        ),
        ("GeminiPlugin(**args.plugin)", {"plugin": {"max_norm": 2.0}}, {"gradient_clipping": 2.0}),
        (
            "HybridParallelPlugin(1, 1, cpu_offload=True)",
            {},
            {"zero_optimization": {"stage": 1, "reduce_bucket_size": 12582912}},
        ),
    ],
)
def test_a_plugin_becomes_a_config(plugin, options, expected):
    text = after(plugin=plugin).replace("data_parallel_only(", "(lambda config, **_: config)(")
    config = config_of(text, **options)
    assert {key: config[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("plugin", "built"),
    [
        (DDP, "optimizer = FusedAdam(model.parameters(), lr=args.lr)\n"),
        (
            "GeminiPlugin(offload_optim_frac=1.0)",
            "optimizer = DeepSpeedCPUAdam(model.parameters(), lr=args.lr)\n",
        ),
        ("LowLevelZeroPlugin(cpu_offload=args.host)", "optimizer = adam_for(optimizer, booster)\n"),
    ],
)
def test_the_optimizer_is_the_class_that_offload_demands(plugin, built):
    assert built in after(plugin=plugin)


def test_the_engine_divides_gates_zeroes_and_schedules():
    text = after(GATED)
    assert loop_of(text) == dedent("""\
        for i, batch in enumerate(loader):
            loss = model(batch)
            model.backward(loss)
            model.step()
    """)
    assert config_of(text, every=4)["gradient_accumulation_steps"] == 4
    assert "lr_scheduler=scheduler" in text
    assert "colossalai" not in text


def test_a_counter_that_restarts_each_epoch_tells_the_engine_its_boundaries():
    text = after("for epoch in range(2):\n" + indent(dedent(GATED), "    "))
    assert "model.set_gradient_accumulation_boundary((i + 1) % args.every == 0)\n" in text


@pytest.mark.parametrize(
    ("early", "late", "count"),
    [
        ("if args.quick:\n    args.every = 1\n", "", "args.every"),
        ("", "if args.quick:\n    args.every = 1\n", '1,\n        "managed_gradient_accumulation": False'),
    ],
)
def test_the_count_is_read_as_the_loop_would_read_it(early, late, count):
    before = script(late + dedent(GATED)).replace("model = build()", f"{early}model = build()")
    assert f'"gradient_accumulation_steps": {count},' in migrated(WAY, before)["train.py"]


def test_the_count_is_followed_from_a_parameter_in_another_file():
    loop = "def train(booster, model, optimizer, scheduler, loader, n):" + GATED.replace("args.every", "n")
    call = "from loop import train\ntrain(booster, model, optimizer, scheduler, loader, 2 * args.every)\n"
    found = migrated(WAY, {"loop.py": loop, "train.py": script(call)})
    assert config_of(found["train.py"], every=3)["gradient_accumulation_steps"] == 6
    assert found["loop.py"].endswith("        model.backward(loss)\n        model.step()\n")


def test_a_logged_loss_keeps_its_value():
    assert "print((loss / args.every).item())" in after(GATED + "            print(loss.item())\n")


def test_a_loss_that_was_summed_is_not_divided():
    assert "model.backward(loss, scale_wrt_gas=False)" in after(GATED.replace(" / args.every", ""))


def test_an_inner_loop_steps_the_engine_for_each_micro_batch():
    text = after("""
        for batch in loader:
            optimizer.zero_grad()
            for part in range(args.every):
                booster.backward(model(batch[part]) / args.every, optimizer)
            optimizer.step()
    """)
    assert loop_of(text).endswith("        model.backward(model(batch[part]))\n        model.step()\n")
    assert config_of(text, every=3)["gradient_accumulation_steps"] == 3


def test_clipping_moves_into_the_config_only_where_it_acted():
    text = after(before_step(CLIP), f"{DDP} if args.ddp else {ZERO}")
    assert "clip_grad_norm_" not in text
    assert [config_of(text, ddp=ddp, clip=2.0)["gradient_clipping"] for ddp in (True, False)] == [2.0, 0.0]


def test_the_pipeline_branch_goes_and_its_plugin_refuses_to_start():
    loop = """
        for batch in loader:
            if isinstance(plugin, HybridParallelPlugin) and plugin.pp_size > 1:
                booster.execute_pipeline(batch, model, None, optimizer)
            else:
                booster.backward(model(batch), optimizer)
            optimizer.step()
            optimizer.zero_grad()
    """
    text = after(loop, f"{DDP} if args.ddp else HybridParallelPlugin(1, 2)", todos=["plugin-unsupported"])
    assert loop_of(text) == "for batch in loader:\n    model.backward(model(batch))\n    model.step()\n"
    assert "pp_size=2" in text


def test_a_loop_that_is_given_no_model_reaches_the_engine_through_the_optimizer():
    loop = "def update(optimizer, loss):\n    optimizer.backward(loss)\n    optimizer.step()\n"
    text = after(loop + "for batch in loader:\n    update(optimizer, model(batch))\n", ZERO)
    assert "optimizer.engine = model\n" in text
    assert "    optimizer.engine.backward(loss)\n    optimizer.engine.step()\n" in text


def test_lazy_init_and_a_question_about_the_plugin():
    lazy = "with colossalai.lazy.LazyInitContext() if isinstance(plugin, GeminiPlugin) else nullcontext():"
    before = script(plugin="GeminiPlugin()").replace("model = build()", f"{lazy}\n    model = build()")
    text = migrated(WAY, before)["train.py"]
    assert 'with nullcontext() if plugin["profile"] == "gemini" else nullcontext():' in text
    assert config_of(text)["profile"] == "gemini"


def test_the_launcher_and_the_seed():
    files = {"train.py": script(), "run.sh": "colossalai run --nproc_per_node 2 \\\n  train.py # go\n"}
    found = migrated(WAY, files)
    assert found["run.sh"] == "torchrun --nproc_per_node 2 \\\n  train.py # go\n"
    assert "deepspeed.init_distributed()\nset_device_and_seed(1024)\n" in found["train.py"]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("plugin-unsupported", script(plugin="HybridParallelPlugin(tp_size=2, pp_size=1)")),
        ("plugin-unknown", script(plugin="args.plugin")),
        ("loop-not-found", script("print(model)")),
        ("loop-not-found", script().partition("model = build()")[0]),
        ("escapes", script(PLAIN + "    args.finish(optimizer)\n")),
        ("clipping", script(before_step(f"norm = {CLIP}"))),
        ("clipping", script(before_step("optimizer.clip_grad_by_value(1.0)"))),
        ("clipping", script(GATED.replace("        if (", f"        {CLIP}\n        if ("))),
        ("gradient-access", script(before_step("model.weight.grad.mul_(2)"))),
        ("zero-grad", script(PLAIN.replace("optimizer.zero_grad()", "pass"))),
        ("zero-grad", script(before_step("optimizer.zero_grad()"), ZERO)),
        ("zero-grad", script(PLAIN.replace("optimizer.zero", "if batch.last: optimizer.zero"))),
        ("zero-grad", script(PLAIN.replace("    optimizer.zero", "optimizer.zero"))),
        ("autocast", script(before_step('with torch.autocast("cuda"): model(batch)'))),
        ("optimizer", script(plugin=ZERO, optimizer="torch.optim.Adafactor(model.parameters())")),
        ("optimizer-member", script(PLAIN + "    print(optimizer.state_dict())\n")),
        ("colossalai-feature", script(PLAIN + "    colossalai.zero.GeminiDDP(model)\n")),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_what_cannot_be_proved_safe_is_left_with_a_todo(code, text):
    unchanged(WAY, {"train.py": text, "run.sh": "colossalai run --nproc_per_node 2 train.py\n"}, [code])


def test_a_loop_that_two_jobs_share_is_left_if_either_is():
    shared = "def train(booster, model, optimizer, loader):" + PLAIN
    call = "from loop import train\ntrain(booster, model, optimizer, loader)\n"
    files = {"loop.py": shared, "one.py": script(call), "two.py": script(call, "args.plugin")}
    unchanged(WAY, files, ["plugin-unknown", "shared-code"])


@pytest.mark.parametrize(
    "files",
    [
        "import colossalai\nfrom xgboost import Booster\nBooster().boost(1, 2)\n",
        "import colossalai\nclass Booster: pass\nBooster().boost(1, 2)\n",
        "import colossalai\n# booster = Booster(plugin=plugin)\nprint('Booster().boost(model)')\n",
        "from colossalai.booster import Booster\ndef train(booster: Booster): booster.backward(1, 2)\n",
        "from colossalai.booster import Booster\ndef make(Booster): return Booster()\n",
        "from colossalai.nn.optimizer import HybridAdam  # no Booster\nHybridAdam([]).step()\n",
        "from my_colossalai.booster import Booster\nBooster().boost(1)\n",
        {"run.sh": "colossalai run --nproc_per_node 2 other.py\n", "other.py": "import colossalai\n"},
    ],
)
def test_look_alikes_are_left_alone(files):
    unchanged(WAY, files)


@pytest.mark.parametrize(
    ("loop", "plugin", "kept"),
    [
        (GATED, HALF, "    if (i + 1) % args.every == 0:\n        scheduler.step()\n"),
        (PLAIN + "    scheduler.step()\n", DDP, "\nscheduler.step()\n"),
        (PLAIN + "        scheduler.step(3)\n", DDP, "    scheduler.step(3)\n"),
        (PLAIN + "        args.profiler.step()\n", DDP, "    args.profiler.step()\n"),
        (PLAIN + "        args.probe.zero_grad()\n", DDP, "    args.probe.zero_grad()\n"),
        (PLAIN + "        args.store.save_model(model)\n", DDP, "    args.store.save_model(model)\n"),
        (GATED.replace("/ args.every", "/ args.tokens"), DDP, "loss = model(batch) / args.tokens\n"),
        (GATED + "        torch.distributed.all_reduce(loss)\n", DDP, "loss = model(batch) / args.every\n"),
        (GATED.replace("(i + 1) % args.every == 0", "batch.is_last"), DDP, "    if batch.is_last:\n"),
        (PLAIN + "    if args.pp_size > 1:\n        print(1)\n", DDP, "if args.pp_size > 1:\n"),
        (PLAIN + "    with args.other.no_sync():\n        pass\n", DDP, "with args.other.no_sync():\n"),
    ],
    ids=lambda value: value.strip() if len(value) < 70 else "",
)
def test_what_the_engine_does_not_take_over_stays_in_the_loop(loop, plugin, kept):
    text = after(loop, plugin)
    assert kept in loop_of(text)
    assert ("lr_scheduler=scheduler" in text) == ("scheduler.step()" in loop and "scheduler.step" not in text)


def test_other_launch_lines_and_torch_classes_stay():
    shell = "# colossalai run train.py\ncolossalai run --nproc_per_node 2 other.py\ntorchrun train.py\n"
    adam = "torch.optim.AdamW(model.parameters(), lr=args.lr)"
    found = migrated(WAY, {"train.py": script(optimizer=adam), "run.sh": shell, "other.py": ""})
    assert found["run.sh"] == shell
    assert (
        f"optimizer = {adam}\nscheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)\n"
        in found["train.py"]
    )
