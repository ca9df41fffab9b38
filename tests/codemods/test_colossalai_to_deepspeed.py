"""What `colossalai->deepspeed` writes, refuses, and leaves alone."""

import ast
import subprocess
from textwrap import dedent, indent

import pytest

from tests.codemods.helpers import migrated, unchanged

WAY = "colossalai->deepspeed"
HEAD = """\
import argparse
import torch
import colossalai
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, HybridParallelPlugin, LowLevelZeroPlugin, TorchDDPPlugin
from colossalai.nn.optimizer import HybridAdam
from data import build, loader

parser = argparse.ArgumentParser()
parser.add_argument("--plugin", default="ddp")
parser.add_argument("--tp", type=int, default=1)
parser.add_argument("--probe", action="store_true")
args = parser.parse_args()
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


def config_of(text):
    (found,) = (each for each in ast.parse(text).body if ast.unparse(each).startswith("ds_config ="))
    return ast.literal_eval(found.value)


def test_a_plain_loop_calls_the_engine():
    found = migrated(WAY, script(PLAIN + "        scheduler.step()\n"))
    assert loop_of(found["train.py"]) == dedent("""\
        for batch in loader:
            model.backward(model(batch))
            model.step()
            scheduler.step()
    """)
    assert "optimizer = FusedAdam(model.parameters(), lr=args.lr)\n" in found["train.py"]
    assert "\nbroadcast_buffers(model)\n" in found["train.py"]
    assert "Booster" not in found["train.py"] + found["deepspeed_support.py"]


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        (DDP, {"zero_optimization": {"stage": 0}, "gradient_clipping": 0.0}),
        (
            HALF,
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
            'GeminiPlugin(precision="bf16", max_norm=2.0)',
            {"zero_optimization": {"stage": 3}, "bf16": {"enabled": True}, "gradient_clipping": 2.0},
        ),
    ],
)
def test_a_fixed_plugin_becomes_a_config(plugin, expected):
    assert config_of(after(plugin=plugin)).items() >= expected.items()


@pytest.mark.parametrize(
    ("loop", "plugin"),
    [
        (GATED, DDP),
        (PLAIN, "LowLevelZeroPlugin(stage=args.stage)"),
        (PLAIN, "TorchDDPPlugin(find_unused_parameters=True)"),
        (PLAIN, f"{DDP} if args.ddp else {ZERO}"),
        (before_step(CLIP), ZERO),
        (before_step("optimizer.zero_grad()"), ZERO),
        (before_step("if batch.bad: continue"), DDP),
        (before_step("model(batch).backward()"), DDP),
        (before_step("model.weight.grad.mul_(2)"), DDP),
        (PLAIN.replace("    optimizer.zero", "optimizer.zero"), DDP),
        (PLAIN + "    args.finish(optimizer)\n", DDP),
        (PLAIN + "    torch.save(model.state_dict(), 'model.pt')\n", DDP),
        (PLAIN + "    booster.save_optimizer(optimizer, 'optimizer')\n", ZERO),
    ],
)
def test_any_other_loop_stays_as_it_is(loop, plugin):
    before, text = script(loop, plugin), after(loop, plugin)
    assert text.partition("scheduler = torch")[2] == before.partition("scheduler = torch")[2]
    assert "from deepspeed_support import " in text
    assert "colossalai" not in text


def test_other_files_change_only_their_imports():
    loop = (
        "from colossalai.booster import Booster as B\n\ndef train(booster: B, model, optimizer, loader):"
        + PLAIN
    )
    call = "from loop import train\ntrain(booster, model, optimizer, loader)\n"
    found = migrated(WAY, {"loop.py": loop, "train.py": script(call)})
    assert found["loop.py"] == loop.replace("colossalai.booster", "deepspeed_support")


@pytest.mark.parametrize(
    "imports",
    [
        "from colossalai.booster import *\nfrom colossalai.booster.plugin import *\n",
        "from common import *\n",
        "from common import Booster, TorchDDPPlugin\n",
    ],
)
def test_names_that_come_indirectly(imports):
    common = "from colossalai.booster import Booster\nfrom colossalai.booster.plugin import TorchDDPPlugin\n"
    files = {"train.py": imports + "print(Booster(plugin=TorchDDPPlugin()))\n"}
    found = migrated(WAY, files | ({"common.py": common} if "common" in imports else {}))
    assert not [name for name, text in found.items() if "colossalai" in text]


def test_an_import_goes_above_its_first_use():
    log = "from colossalai.logging import get_dist_logger\n\nlog = get_dist_logger()\n\nimport torch\n"
    found = migrated(WAY, {"log.py": log, "train.py": script("import log")})
    assert found["log.py"] == log.replace("colossalai.logging", "deepspeed_support")


def test_the_old_device_functions_go_to_the_accelerator():
    text = after(PLAIN + "    print(colossalai.utils.device.max_memory_allocated())\n")
    assert "print(get_accelerator().max_memory_allocated())" in text


def test_arguments_from_a_dict_go_to_a_class_that_takes_them():
    found = migrated(WAY, script(GATED, optimizer="HybridAdam(model.parameters(), **args.adam)"))
    assert "optimizer = HybridAdam(model.parameters(), **args.adam)\n" in found["train.py"]
    assert "class HybridAdam(FusedAdam):" in found["deepspeed_support.py"]


def test_an_old_release_keeps_its_defaults_and_loses_its_launch_config():
    text = script(GATED, "GeminiPlugin()").replace("launch_from_torch()", "launch_from_torch(args.c, seed=1)")
    found = migrated(WAY, {"train.py": text, "requirements.txt": "colossalai==0.3.1\n"})["train.py"]
    assert 'GeminiPlugin(placement_policy="cpu")' in found
    assert "\nlaunch_from_torch(seed=1)\n" in found


PIPED = """
    for batch in loader:
        if isinstance(plugin, HybridParallelPlugin) and plugin.pp_size > 1:
            print(plugin.pg_mesh, booster.execute_pipeline(batch, model, None, optimizer))
        else:
            booster.backward(model(batch), optimizer)
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.mark.parametrize(
    ("plugin", "flags"),
    [
        (f'{DDP} if args.plugin == "ddp" else HybridParallelPlugin(1, 2)', "--plugin 3d"),
        ("HybridParallelPlugin(args.tp, 1)", "--tp 2"),
    ],
)
def test_parallelism_that_is_off_by_default_is_a_todo_only_where_a_launch_asks(plugin, flags):
    files = {"train.py": script(PIPED, plugin), "usual.sh": "torchrun train.py\n"}
    assert loop_of(migrated(WAY, files)["train.py"]) == loop_of(files["train.py"])
    found = migrated(WAY, files | {"other.sh": f"torchrun train.py {flags}\n"}, ["plugin-unsupported"])
    assert [name for name, text in found.items() if "TODO" in text] == ["other.sh"]


def test_a_feature_that_is_off_by_default_raises_when_chosen():
    text = after(GATED + "    if args.probe:\n        colossalai.zero.ColoInitContext()\n")
    assert "if args.probe:\n    not_migrated(" in text
    assert "import colossalai" not in text


OWN_PLUGIN = "class Mine(LowLevelZeroPlugin):\n    def configure(self): pass\n"


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("plugin-unsupported", script(plugin="HybridParallelPlugin(tp_size=2, pp_size=1)")),
        (
            "plugin-unsupported",
            script(plugin=f'HybridParallelPlugin(1, 2) if args.plugin == "ddp" else {DDP}'),
        ),
        ("plugin-unknown", script().replace("Booster(plugin=plugin)", "Booster()")),
        ("plugin-unsupported", script(plugin="Mine()").replace("parser = ", OWN_PLUGIN + "parser = ")),
        ("booster-member", script(PLAIN + "    print(booster.plugin.max_norm)\n")),
        ("pipeline", script("booster.execute_pipeline(loader, model, None, optimizer)", DDP)),
        ("zero-grad", script(PLAIN.replace("optimizer.zero_grad", "model.zero_grad"), ZERO)),
        ("optimizer", script(plugin=ZERO, optimizer="torch.optim.Adafactor(model.parameters())")),
        ("booster-member", script(PLAIN + "    args.ema(optimizer.get_master_to_working_map())\n", ZERO)),
        ("optimizer-member", script(PLAIN + "    optimizer.add_param_group({})\n")),
        ("checkpoint", script(dedent(PLAIN) + "if args.probe:\n" + indent("booster.checkpoint_io.x()", " "))),
        ("colossalai-feature", script(PLAIN + "    colossalai.zero.GeminiDDP(model)\n")),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_what_the_objects_lack_leaves_the_job_with_a_todo(code, text):
    unchanged(WAY, {"train.py": text, "run.sh": "colossalai run --nproc_per_node 2 train.py\n"}, [code])


def test_a_file_that_two_jobs_share_is_left_if_either_is():
    shared = "from colossalai.booster import Booster\ndef train(booster, _): isinstance(booster, Booster)"
    call = "from loop import train\ntrain(booster, optimizer)\n"
    files = {"loop.py": shared, "one.py": script(call), "two.py": script(call, "HybridParallelPlugin(2, 2)")}
    unchanged(WAY, files, ["plugin-unsupported", "shared-code"])


def test_a_launch_on_one_host_becomes_torchrun():
    files = {"train.py": script(), "run.sh": "colossalai run --nproc_per_node 2 \\\n  train.py # go\n"}
    assert migrated(WAY, files)["run.sh"] == "torchrun --nproc_per_node 2 \\\n  train.py # go\n"


def test_a_launch_with_a_host_file_gets_one_with_slots(tmp_path):
    shell = (
        'N=4\ncolossalai run --nproc_per_node $N \\\n  --hostfile "hosts" --master_port 9 train.py --lr 1\n'
    )
    new = migrated(WAY, {"train.py": script(), "run.sh": shell})["run.sh"]
    (tmp_path / "hosts").write_text("one\ntwo\n\n")
    echoing = 'deepspeed() { echo "$@"; }\n' + new
    words = subprocess.run(["bash", "-c", echoing], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert words.stdout.endswith(
        "--hostfile hostfile.deepspeed --master_port 9 --master_addr one train.py --lr 1\n"
    )
    assert (tmp_path / "hostfile.deepspeed").read_text() == "one slots=4\ntwo slots=4\n"


@pytest.mark.parametrize("line", ["--host a,b --nproc_per_node 2 train.py", "train.py --nproc_per_node 2"])
def test_any_other_launch_gets_a_todo(line):
    migrated(WAY, {"train.py": script(), "run.sh": f"colossalai run {line}\n"}, ["launcher"])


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


def test_other_launch_lines_and_torch_classes_stay():
    shell = "# colossalai run train.py\ncolossalai run --nproc_per_node 2 other.py\ntorchrun train.py\n"
    adam = "torch.optim.AdamW(model.parameters(), lr=args.lr)"
    found = migrated(WAY, {"train.py": script(optimizer=adam), "run.sh": shell, "other.py": ""})
    assert found["run.sh"] == shell
    assert (
        f"optimizer = {adam}\nscheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)\n"
        in found["train.py"]
    )


@pytest.mark.parametrize("owner", ["colossalai", "colossalai.legacy"])
def test_the_default_parser_comes_from_the_support_module(owner):
    head = HEAD.format(plugin=DDP, optimizer="HybridAdam(model.parameters())")
    after = migrated(
        WAY, head.replace("argparse.ArgumentParser", f"{owner}.get_default_parser") + dedent(GATED)
    )
    assert "colossalai" not in after["train.py"] and "def get_default_parser" in after["deepspeed_support.py"]
