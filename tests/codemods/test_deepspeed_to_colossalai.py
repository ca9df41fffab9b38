import ast
import json
import re

import pytest

from cfgx import codemod
from cfgx.codemods.engine.applying import undefined_names
from tests.codemods.helpers import lay_out, migrated, unchanged

WAY = "deepspeed->colossalai"
CONFIG = {"train_micro_batch_size_per_gpu": 2, "optimizer": {"type": "Adam", "params": {"lr": 0.1}}}
LOOP = "engine.backward(engine(x))\n    engine.step()"


def script(loop=LOOP, before="", passed="", source=None, **keys):
    return (
        f"import deepspeed\nimport torch\n{before}\n"
        f"engine, opt, _, _ = deepspeed.initialize(model=net, {passed}config={source or CONFIG | keys})\n"
        f"for x in data:\n    {loop}\n"
    )


def from_launch(line, **files):
    return {"train.py": script(source="args.deepspeed_config"), "run.sh": f"{line}\n", **files}


NET = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Linear(2, 2)
        self.head = torch.nn.Linear(2, 1)
    def forward(self, x):
        x = self.body(x)
        return self.head(x)
net = Net()"""
ZERO_2 = {"zero_optimization": {"stage": 2}}
ZERO_3 = {"zero_optimization": {"stage": 3}, "bf16": {"enabled": True}}


def plain(loop=LOOP, net=NET, **keys):
    return script(loop, net, **keys)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (plain(**ZERO_2), "    booster.backward(engine(x), opt)\n    opt.step()\n    opt.zero_grad()\n"),
        (plain(**ZERO_2), 'LowLevelZeroPlugin(stage=2, precision="fp32", max_norm=1.0)'),
        (plain(), "    opt.clip_grad_by_norm(1.0)\n    opt.step()"),
        (plain(), "opt = torch.optim.AdamW(net.parameters(), lr=0.1, weight_decay=0.0)"),
        (plain(gradient_accumulation_steps=4), "    if micro_steps % accumulation_steps == 0:\n"),
        (plain(train_batch_size=64), "accumulation_steps = 64 // (2 * torch.distributed.get_world_size())"),
        (plain(**ZERO_3), 'GeminiPlugin(precision="bf16"'),
        (plain(zero_optimization={"stage": 2, "cpu_offload": True}), "opt = HybridAdam("),
        (plain(f"{LOOP}\n    print(engine.global_rank)"), "print(torch.distributed.get_rank())"),
    ],
)
def test_a_plain_loop_takes_over_from_the_engine(before, expected):
    after = migrated(WAY, before)["train.py"]
    assert expected in after and "deepspeed" not in after


@pytest.mark.parametrize(
    "text",
    [
        script(**ZERO_3),
        plain(net=NET.replace("x = self.body(x)", "x = self.body(x) if x.any() else x"), **ZERO_3),
        plain(net=NET.replace("x = self.body(x)", "y = self.body(x)"), **ZERO_3),
        plain(net=NET.replace("Linear(2, 2)", "BatchNorm1d(2)")),
        plain(f"engine.backward(engine(x))\n    {LOOP}", **ZERO_3),
        plain(f"{LOOP}\n    net(x)", **ZERO_3),
        plain(f"{LOOP}\n    evaluate(engine)", **ZERO_3),
        plain(f"opt.zero_grad()\n    {LOOP}"),
        plain(f"{LOOP}\n    engine.save_checkpoint(out)"),
        plain(fp16={"enabled": True}, **ZERO_2),
        script("library.fit(engine)"),
    ],
)
def test_any_other_loop_stays_as_it_is(text):
    after = migrated(WAY, text)
    assert after["train.py"].endswith(text[text.index("engine, opt") :].replace("deepspeed.", ""))
    assert "Gemini" not in after["train.py"] and "cfgx." not in after["booster_setup.py"]


def test_a_plain_backward_goes_through_the_engine():
    text = script("engine(x).backward()\n    engine.step()")
    assert LOOP in migrated(WAY, text)["train.py"]
    unchanged(WAY, {"train.py": text, "requirements.txt": "deepspeed==0.14.4"}, ["backward"])


def test_an_old_release_keeps_its_defaults():
    pin = {"requirements.txt": "deepspeed==0.14.4"}
    after = migrated(WAY, {"train.py": plain(scheduler={"type": "WarmupLR"}, **ZERO_2), **pin})["train.py"]
    assert "max_norm=0.0" in after and "warmup_lr(opt, first_at_own_rate=True, warmup_max_lr=0.001)" in after
    assert ", release=(0, 14, 4))" in migrated(WAY, {"train.py": script(), **pin})["train.py"]


ADAMS = "from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam\n"


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("import deepspeed.comm as dist\ndist.barrier()", "import torch.distributed as dist\n"),
        ("from deepspeed.utils import logger\nlogger.info(1)", "import initialize, logger\n"),
        ("y = isinstance(net, deepspeed.DeepSpeedEngine)", "y = isinstance(net, BoosterEngine)"),
        ("y = type(net).__name__ == 'DeepSpeedEngine'", '== "BoosterEngine"'),
        (
            "try:\n    import deepspeed\n    HAS = True\nexcept ImportError:\n    HAS = False",
            "\nHAS = True\n",
        ),
        (
            "if deepspeed.checkpointing.is_configured():\n    f = deepspeed.tracker\nelse:\n    f = g",
            "\nf = g\n",
        ),
        ("y = 0\nif a:\n    kept = HfDeepSpeedConfig(c)\nelse:\n    kept = None\ny = 1", "y = 0\ny = 1"),
        ('print(f"on {deepspeed.__version__}")', "on {'0.20.3'}"),
        ("y = deepspeed.runtime.config.ONEBIT_LAMB_OPTIMIZER", 'y = "onebitlamb"'),
        ("import deepspeed.comm as dist\ndist.init_process_group()", "import torch.distributed as dist\n"),
        (
            "from deepspeed.runtime.zero.utils import is_zero_supported_optimizer as f\nf(o)",
            "from booster_setup import is_zero_supported_optimizer as f",
        ),
        ("deepspeed.sys.exit()", "\nsys.exit()"),
        ("model_ema._load_checkpoint(file)", "model_ema._load_checkpoint(file)"),
        ("def f(a: 'list[deepspeed.DeepSpeedEngine]'): ...", 'a: "list[object]"'),
        (
            "from deepspeed.runtime.lr_schedules import WarmupLR\ncls = WarmupLR if a else Own\ncls(o)",
            "cls = warmup_lr if a else Own",
        ),
        ("assert deepspeed is not None", "assert initialize is not None"),
        ("y = sum(p.ds_numel for p in ps)", "sum(p.numel() for p in ps)"),
        ("y = os.environ['LOCAL_SIZE']", "LOCAL_WORLD_SIZE"),
        (
            f"{ADAMS}y = DeepSpeedCPUAdam(p) if a else FusedAdam(p)",
            "HybridAdam(p) if a else torch.optim.AdamW(p, ",
        ),
        (f"{ADAMS}y = (DeepSpeedCPUAdam if a else FusedAdam)(p)", "y = (HybridAdam)(p)"),
        (f"{ADAMS}cls = DeepSpeedCPUAdam if a else FusedAdam\ny = cls(p)", "cls = HybridAdam\n"),
        (f"{ADAMS}y = FusedAdam(p, **options)", "from booster_setup import FusedAdam, initialize"),
        ("def go(local_rank=-1): ...\nimport fire\nfire.Fire(go)", "pass_local_rank()\nfire.Fire(go)"),
        ("a.add_argument('--local-rank', type=int)", 'default=int(os.environ.get("LOCAL_RANK", "-1"))'),
        ("engine.save_checkpoint(a)\nopen('mp_rank_00_model_states.pt')", "deepspeed_files=True"),
    ],
)
def test_the_rest_of_the_package(before, expected):
    after = migrated(WAY, {"train.py": script(before=before), "run.sh": "deepspeed train.py\n"})["train.py"]
    assert expected in after and "import deepspeed" not in after and "from deepspeed" not in after


@pytest.mark.parametrize(
    ("before", "comments"),
    [
        (
            "try:\n    import deepspeed  # noqa: F401, E402\nexcept OSError:  # pragma: no cover\n    pass",
            [],
        ),
        ("if a:  # pragma: no cover\n    import deepspeed.ops  # type: ignore[import]  # NOQA", []),
        ("import deepspeed.ops  # type: ignore [import]", []),
        ("import deepspeed.ops  # noqa: F401 - builds the kernels", ["# builds the kernels"]),
        ("import deepspeed.ops  # slow  # pylint: disable=unused-import", ["# slow"]),
    ],
)
def test_a_pragma_goes_with_its_line_and_words_stay(before, comments):
    after = migrated(WAY, script(before=before))["train.py"]
    assert [line.strip() for line in after.splitlines() if "#" in line] == comments


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("deepspeed train.py", "torchrun --nproc_per_node gpu train.py"),
        (
            'C="deepspeed --num_gpus=$N --master_port 9 train.py"; $C',
            'C="torchrun --nproc_per_node=$N --master_port 9 train.py"; $C',
        ),
        (
            "deepspeed -i localhost:2,3 train.py",
            "env CUDA_VISIBLE_DEVICES=2,3 torchrun --nproc_per_node 2 train.py",
        ),
        ("deepspeed --num_gpus 1 train.py --log a", "torchrun --nproc_per_node 1 -- train.py --log a"),
        (
            "deepspeed --include localhost:$G train.py",
            "env CUDA_VISIBLE_DEVICES=$G torchrun --nproc_per_node gpu train.py",
        ),
        (
            "I=localhost:1; deepspeed --include=$I train.py",
            "I=localhost:1; env CUDA_VISIBLE_DEVICES=${I#*:} torchrun --nproc_per_node gpu train.py",
        ),
        (
            "deepspeed -H h --no_ssh --num_nodes 2 --node_rank $R train.py",
            "torchrun --nproc_per_node gpu --nnodes 2 --node_rank $R train.py",
        ),
        ("deepspeed -H h --num_nodes=1 --num_gpus 2 train.py", "torchrun --nproc_per_node 2 train.py"),
        ('A="--num_gpus 2"; deepspeed $A train.py', 'A="--nproc_per_node 2"; torchrun $A train.py'),
        (
            "deepspeed --num_gpus 1 --master_port=$((R + 1)) train.py",
            "torchrun --nproc_per_node 1 --master_port=$((R + 1)) train.py",
        ),
        ("# deepspeed train.py\ndeepspeed other.py\ntorchrun train.py", None),
        ("pip install deepspeed && python train.py", None),
    ],
)
def test_launch_lines(before, after):
    assert migrated(WAY, from_launch(before))["run.sh"] == f"{after or before}\n"


@pytest.mark.parametrize(
    ("line", "launcher"),
    [
        ("deepspeed -H h tool/train.py", "torchrun_hosts.py"),
        ("cd tool; deepspeed --num_nodes 2 --num_gpus=8 train.py", "../torchrun_hosts.py"),
        ('B=.; deepspeed --include a@b:0 "$B/tool/train.py"', '"$B/torchrun_hosts.py"'),
        ('B=tool; A="--hostfile h"; deepspeed $A $B/train.py', "$B/../torchrun_hosts.py"),
        ("deepspeed --num_nodes $1 tool/train.py", "torchrun_hosts.py"),
    ],
)
def test_a_launch_on_several_hosts_keeps_its_options(line, launcher):
    after = migrated(WAY, {"tool/train.py": script(), "run.sh": line})
    assert after["run.sh"] == line.replace("deepspeed", f"python3 {launcher}") and after["torchrun_hosts.py"]


def test_a_launch_through_a_scheduler_is_a_manual_step():
    after = migrated(WAY, from_launch("A=1 \\\n  deepspeed --launcher slurm -H h train.py"), ["launcher"])
    assert after["run.sh"].startswith("# TODO(cfgx) launcher: ") and "booster" in after["train.py"]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (script("engine.train_batch()"), "pipeline"),
        (script(f"engine.offload_states()\n    {LOOP}"), "engine-attribute"),
        (
            script("library.fit(engine)", "def hook(model):\n    model.offload_states()\nhooks = [hook]"),
            "engine-attribute",
        ),
        (script(f"{LOOP}\n    print(opt.fp32_partitioned_groups_flat)"), "optimizer-attribute"),
        (script(f"{LOOP}\n    engine._save_zero_checkpoint(a, b)"), "checkpoint"),
        (script(f"{LOOP}\n    engine.save_checkpoint(a)\n    glob('*optim_states.pt')"), "checkpoint"),
        (
            script("scaler.scale(engine(x)).backward()\n    scaler.step(opt)", "scaler = GradScaler()"),
            "backward",
        ),
        (
            script(
                "s.scale(engine(x)).backward()\n    engine.step()",
                "s = GradScaler()",
                fp16={"enabled": True},
                **ZERO_2,
            ),
            "backward",
        ),
        (script(passed="mpu=mpu, "), "initialize"),
        (script(passed="optimizer=deepspeed.ops.lamb.FusedLamb(p), "), "optimizer"),
        (script(passed="optimizer=Adafactor(p), ", **ZERO_2), "optimizer"),
        (script(before="layer = deepspeed.moe.layer.MoE(8)"), "needs-deepspeed"),
        (script("engine(x)", "from transformers import Trainer"), "loop-not-found"),
        (
            script(before="from transformers import TrainingArguments", source="args.deepspeed"),
            "needs-deepspeed",
        ),
        (script(optimizer={"type": "Lamb"}), "config"),
        (script(gradient_clipping="auto"), "config"),
        (script(tensor_parallel={"autotp_size": 2}), "config"),
    ],
)
def test_a_job_that_would_train_differently_is_left_whole(text, rule):
    unchanged(WAY, {"train.py": text, "run.sh": "deepspeed train.py\n"}, [rule])


def test_a_file_that_a_trainer_job_shares_goes_on_gathering():
    files = {
        "train.py": script(before="from export import whole"),
        "export.py": "import deepspeed\nwhole = deepspeed.zero.GatheredParameters\n",
        "tune.py": "from transformers import Trainer\nfrom export import whole\n",
    }
    unchanged(WAY, files, ["shared-code"])
    files["export.py"] = "import deepspeed\ndef whole(p):\n    return deepspeed.zero.GatheredParameters(p)\n"
    migrated(WAY, files)
    unchanged(WAY, files | {"tune.py": files["tune.py"] + "whole(p)\n"}, ["shared-code"])


def test_the_engine_has_only_what_the_repository_names():
    def module(loop, before="", **options):
        return migrated(WAY, script(f"{LOOP}\n    {loop}", before, **options))["booster_setup.py"]

    assert not re.search("def (save_checkpoint|read_checkpoint|get_lr|warmup_lr)", module("pass"))
    assert "def write_checkpoint" in module("getattr(engine, 'save_checkpoint')(a)")
    assert "def save_checkpoint" in module("fit(engine)", "from library import fit")
    assert "def one_cycle" in module("pass", scheduler={"type": "OneCycle"})
    assert "def one_cycle" in module("pass", source="args.config")
    assert "def one_cycle" in module("pass", source="{'scheduler': {'type': 'WarmupLR'}, **more}")
    assert "def module_policy" in module("pass")


def test_a_later_run_adds_the_methods_that_its_job_needs(tmp_path):
    saving = script(f"{LOOP}\n    engine.save_checkpoint(a)\n    engine.save_fp16_model(a)")
    for files in ({"train.py": script()}, {"more.py": saving}):
        lay_out(tmp_path, files)
        assert codemod(tmp_path, "deepspeed", "colossalai", write=True).ok

    def outline(text):
        nodes = ast.parse(text).body[1:]
        parts = (each for node in nodes for each in (node.body if isinstance(node, ast.ClassDef) else [node]))
        return {" ".join(ast.unparse(each).split()) for each in parts if not isinstance(each, ast.ImportFrom)}

    text = (tmp_path / "booster_setup.py").read_text()
    assert outline(text) == outline(migrated(WAY, saving)["booster_setup.py"]) and not undefined_names(text)


def test_a_project_that_is_installed_by_itself_holds_its_own_module():
    files = {
        "chat/setup.py": "",
        "chat/lib/__init__.py": "",
        "chat/lib/device.py": "from deepspeed import get_accelerator\nget_accelerator()\n",
        "chat/steps/main.py": script(before="from lib import device"),
        "other/train.py": script(),
    }
    after = migrated(WAY, files)
    assert set(after) - set(files) == {"chat/lib/booster_setup.py", "other/booster_setup.py"}
    assert not any("sys.path" in text for text in after.values())


def test_branches_that_held_only_an_import_stay_distinct():
    choose = (
        "parser.add_argument('--sparse', action='store_true')\ndef choose(a):\n    if a:\n"
        "        from deepspeed.ops.sparse_attention import One as Kind\n    else:\n"
        "        from deepspeed.ops.sparse_attention import Two as Kind\n    return Kind()\n"
        "if args.sparse:\n    choose(1)"
    )
    after = migrated(WAY, script(before=choose))["train.py"]
    assert 'Kind = not_migrated("deepspeed.ops.sparse_attention.Two")' in after and "pass" not in after


def test_a_script_may_fill_the_config_that_it_loads():
    files = from_launch("deepspeed train.py --deepspeed_config ds.json")
    files["ds.json"] = json.dumps(CONFIG | {"gradient_clipping": "auto"})
    unchanged(WAY, files, ["config"])
    migrated(WAY, files | {"train.py": script(source="fill(open(args.deepspeed_config))")})


@pytest.mark.parametrize(
    ("line", "home"),
    [("torchrun -m tool.train", "booster_setup"), ("torchrun tool/train.py", "booster_setup")],
)
def test_the_new_module_is_imported_as_the_launch_allows(line, home):
    files = {"tool/train.py": script(source="args.config"), "run.sh": line}
    assert f"\nfrom {home} import " in migrated(WAY, files)["tool/train.py"]


@pytest.mark.parametrize("line", ["import pytorch_lightning", "from transformers import Trainer"])
def test_an_optimizer_stays_where_a_library_builds_the_engine(line):
    files = {"parts.py": "from deepspeed.ops.adam import DeepSpeedCPUAdam\nopt = DeepSpeedCPUAdam(p)\n"}
    assert "HybridAdam(p)" in migrated(WAY, files)["parts.py"]
    unchanged(WAY, files | {"train.py": f"{line}\nfrom parts import opt\n"}, ["loop-not-found"])


@pytest.mark.parametrize(
    "text",
    [
        "import mine as deepspeed\nengine = deepspeed.initialize(model=net)\nengine.step()\n",
        "import deepspeed\n\ndef f(deepspeed):\n    return deepspeed.initialize(model=net)\n",
        "# deepspeed.initialize(model=net)\ntext = 'deepspeed.initialize(model=net)'\n",
        "import deepspeed\nfrom hydra import initialize\ninitialize(config='a')\n",
        "import deepspeed\nengine = deepspeed.init_inference(net)\nengine.initialize()\n",
        "from .deepspeed import initialize\nengine, *_ = initialize(model=net)\n",
        "import torch\nopt = torch.optim.AdamW(p)  # not deepspeed.ops\nloss.backward()\nopt.step()\n",
        "from apex import amp\nimport deepspeed\nmodel, opt = amp.initialize(model, opt)\n",
    ],
)
@pytest.mark.parametrize("way", [WAY, "deepspeed->deepspeed"])
def test_look_alikes_are_left_alone(way, text):
    unchanged(way, text)


@pytest.mark.parametrize(
    "other", ["environment.step()", "scheduler.step()", "graph.backward(x)", "batch.device"]
)
def test_other_objects_in_the_loop_are_left_alone(other):
    assert f"\n    {other}\n" in migrated(WAY, script(f"{LOOP}\n    {other}"))["train.py"]


OFFLOAD = {"stage": 2, "offload_optimizer": {"device": "cpu"}}
OWN = "optimizer=torch.optim.AdamW(p), "


def test_under_offload_the_optimizer_becomes_the_cpu_class():
    after = migrated("deepspeed->deepspeed", script(passed=OWN, zero_optimization=OFFLOAD))
    assert "optimizer=DeepSpeedCPUAdam(p, weight_decay=0.01)" in after["train.py"]


@pytest.mark.parametrize(
    ("text", "todos"),
    [
        (script(passed=OWN), []),
        (script(zero_optimization=OFFLOAD), []),
        (script(passed=OWN, zero_optimization=OFFLOAD, zero_force_ds_cpu_optimizer=False), []),
        (script(passed=OWN, zero_optimization={"stage": 2, "offload_optimizer": {"device": "none"}}), []),
        (script(passed="optimizer=torch.optim.SGD(p), ", zero_optimization=OFFLOAD), ["offload-optimizer"]),
    ],
)
def test_other_optimizers_stay(text, todos):
    unchanged("deepspeed->deepspeed", text, todos)


@pytest.mark.parametrize(
    "old",
    [
        "import deepspeed",
        "import os\n\n    import deepspeed",
        "try:\n        import deepspeed\n    except ImportError:\n        raise SystemExit",
    ],
)
@pytest.mark.parametrize("text", [script(source="args.config"), plain(**ZERO_2)])
def test_an_import_in_a_function_stays_there(old, text):
    body = "".join(f"    {line}\n" for line in text.splitlines()[2:])
    after = migrated(WAY, f"import torch\n\n\ndef main():\n    {old}\n{body}")["train.py"]
    assert re.search(r"(?m)^    from (booster_setup|colossalai)", after)
    assert not re.search(r"(?m)^(from|import) (booster_setup|colossalai)|import deepspeed", after)


def test_the_data_loader_is_its_own_iterator():
    loop = f"next(engine.training_dataloader)\n    {LOOP}"
    support = ast.parse(migrated(WAY, script(loop, passed="training_data=rows, "))["booster_setup.py"])
    (loader,) = (each for each in support.body if getattr(each, "name", "") == "EngineLoader")
    assert {"__iter__", "__next__"} <= {getattr(each, "name", "") for each in loader.body}
    assert "self.dataloader = " in ast.unparse(loader)
    assert "return EngineLoader(" in ast.unparse(support)


@pytest.mark.parametrize(("comment", "gap"), [("# A note.\n\n", "\n"), ("# Of the class.\n", "\n\n")])
def test_the_gap_below_a_new_import_is_the_one_that_ruff_wants(comment, gap):
    text = script(before=f"\n{comment}class Data: ...", source="args.config")
    after = migrated(WAY, {"a/train.py": text, "b/train.py": text})["a/train.py"]
    assert f"import initialize\n{gap}{comment}" in after
