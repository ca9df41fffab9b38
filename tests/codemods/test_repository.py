"""What a codemod does and says about the rest of the repository."""

from textwrap import indent

import pytest

from cfgx import codemod
from cfgx.codemods.engine.applying import apply
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project
from cfgx.codemods.migrations import _plan
from tests.codemods.helpers import lay_out, migrated

WAY = "deepspeed->colossalai"
JOB = """import deepspeed
import torch

model = torch.nn.Linear(2, 2)
config = {"train_batch_size": 8, "optimizer": {"type": "Adam"}, "zero_optimization": {"stage": 2}}
engine, _, _, _ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
for batch in torch.randn(4, 8, 2):
    engine.backward(engine(batch).sum())
    engine.step()
"""
INFERS = "import deepspeed\n\ndeepspeed.init_inference(None)\n"
NEW = "colossalai==0.5.0"


def said(result, code):
    return [(f.position.path.rpartition("/")[2], f.position.line) for f in result.findings if f.code == code]


@pytest.mark.parametrize(
    ("name", "before", "alone", "beside"),
    [
        ("requirements.txt", "a\ndeepspeed>=0.9,<1\n", f"a\n{NEW}\n", f"a\n{NEW}\ndeepspeed>=0.9,<1\n"),
        ("requirements/train.txt", "deepspeed", NEW, f"{NEW}\ndeepspeed"),
        ("requirements.txt", "deepspeed-mii\ncolossalai\ndeepspeed\n", "deepspeed-mii\ncolossalai\n", None),
        (
            "environment.yml",
            "pip:\n  - deepspeed\n",
            f"pip:\n  - {NEW}\n",
            f"pip:\n  - {NEW}\n  - deepspeed\n",
        ),
        (
            "pyproject.toml",
            'keywords = ["deepspeed"]\ndependencies = [\n  "deepspeed",\n]\n',
            f'keywords = ["deepspeed"]\ndependencies = [\n  "{NEW}",\n]\n',
            f'keywords = ["deepspeed"]\ndependencies = [\n  "{NEW}",\n  "deepspeed",\n]\n',
        ),
        (
            "setup.py",
            "dict(install_requires=['a[b]', 'deepspeed>=0.9'])\n",
            f"dict(install_requires=['a[b]', '{NEW}'])\n",
            f"dict(install_requires=['a[b]', '{NEW}', 'deepspeed>=0.9'])\n",
        ),
    ],
)
def test_requirements_keep_the_source_only_while_it_is_needed(name, before, alone, beside):
    files = {"job/train.py": JOB, name: before, "other/requirements.txt": "deepspeed\n"}
    after = migrated(WAY, files)
    assert (after[name], after["other/requirements.txt"]) == (alone, "deepspeed\n")
    assert migrated(WAY, files | {"other/serve.py": INFERS})[name] == (beside or before)


@pytest.mark.parametrize(
    ("pins", "count"),
    [
        ("torch==2.8.0\ntransformers==4.56.1", 2),
        ("torch==2.1.2\ntransformers==4.21.1\npeft==0.14.0", 3),
        ("torch==2.2\ntransformers==4.51.3\npeft", 0),
    ],
)
def test_a_pin_that_the_target_does_not_install_beside_is_named(tmp_path, pins, count):
    lay_out(tmp_path, {"train.py": JOB, "requirements.txt": f"deepspeed\n{pins}\n"})
    assert len(said(codemod(tmp_path, "deepspeed", "colossalai"), "pin")) == count


def test_stale_commands_and_files_with_no_job_are_listed(tmp_path):
    readme = (
        "We use deepspeed in train.py.\n\n    pip install torch deepspeed\n"
        "    deepspeed --num_gpus 2 \\\n      train.py\n    deepspeed tools/serve.py\n"
    )
    lay_out(tmp_path, {"train.py": JOB, "README.md": readme, "tools/serve.py": INFERS})
    result = codemod(tmp_path, "deepspeed", "colossalai")
    assert said(result, "stale-command") == [("README.md", 3), ("README.md", 4)]
    assert said(result, "no-job-found") == [("serve.py", 1)] and result.ok


def test_only_a_link_to_code_outside_is_a_finding(tmp_path):
    lay_out(tmp_path, {"away/train.py": JOB, "data/a.bin": "", "repo/own.py": ""})
    for name, target in {
        "code": "../away",
        "t.py": "../away/train.py",
        "data": "../data",
        "o.py": "own.py",
    }.items():
        (tmp_path / "repo" / name).symlink_to(target)
    result = codemod(tmp_path / "repo", "deepspeed", "colossalai")
    assert said(result, "link-skipped") == [("code", 0), ("t.py", 0)] and not result.files


@pytest.mark.parametrize("path", ["sft", "."])
def test_a_package_beside_the_path_is_read_and_never_written(tmp_path, monkeypatch, path):
    helper = "from deepspeed.ops.adam import FusedAdam\n\ndef adam(p):\n    return FusedAdam(p)\n"
    job = "from common.parts import adam\n" + JOB.replace(
        "model_parameters=model.parameters()", "optimizer=adam(model.parameters())"
    )
    lay_out(tmp_path, {"pyproject.toml": "", "common/parts.py": helper, "sft/train.py": job})
    monkeypatch.chdir(tmp_path if path == "sft" else tmp_path / "sft")
    result = codemod(path, "deepspeed", "colossalai", write=True)
    assert (result.left, len(result.files), said(result, "outside-path")[0][0]) == (1, 1, "train.py")
    assert (tmp_path / "common/parts.py").read_text() == helper
    assert codemod(tmp_path, "deepspeed", "colossalai").migrated == 1


def test_star_imports_go_only_when_nothing_needs_them():
    common = "import os\nimport deepspeed\n"
    job = JOB.replace("import deepspeed", "from common import *") + "print(os.sep)\n"
    after = migrated(WAY, {"train.py": job, "common.py": common})
    assert after["common.py"] == "import os\n" and "deepspeed." not in after["train.py"]
    starred = JOB.replace("import deepspeed", "from deepspeed import *").replace("deepspeed.init", "init")
    assert "from deepspeed" not in migrated(WAY, starred)["train.py"]


def test_a_guard_goes_with_its_import():
    guarded = "try:\n    import deepspeed\nexcept ImportError:\n    deepspeed = None\n"
    after = migrated(WAY, JOB.replace("import deepspeed\nimport torch\n", f"import torch\n\n{guarded}"))
    assert "deepspeed" not in after["train.py"] and "except" not in after["train.py"]


def test_a_job_that_only_its_launcher_shows_is_a_finding(tmp_path):
    lay_out(
        tmp_path, {"train.py": "import transformers\n", "run.sh": "deepspeed train.py --deepspeed ds.json\n"}
    )
    assert said(codemod(tmp_path, "deepspeed", "colossalai"), "no-job-found") == [("run.sh", 0)]


def planned(files, plan):
    project = Project(".", files, texts=files)
    rewritten, findings = apply(project, _plan(plan, project))
    return {file.path: file.after.decode() for file in rewritten}, findings


def test_a_cause_gets_one_todo_in_a_file():
    def plan(project):
        (module,) = project.mentioning("old")
        change = CodeChange(project, module.tree.body[0])
        for call in reversed(module.calls["old"]):
            change.block(call, "config", "it cannot move", "Port it.")
        yield change

    after, (finding,) = planned({"a.py": "old()\nold()\nold()\n"}, plan)
    assert after["a.py"] == "# TODO(cfgx) config: it cannot move. Port it.\nold()\nold()\nold()\n"
    assert finding.hint == "Port it. The same at lines 2, 3."


def test_an_import_that_the_release_lacks_is_never_written():
    def plan(project):
        (call,) = project.module("a.py").calls["old"]
        change = CodeChange(project, call)
        change.edit_call(call, change.symbol(call, "colossalai.legacy.utils.device"))
        yield change

    after, (finding,) = planned({"a.py": "old()\n"}, plan)
    assert "has no colossalai.legacy.utils.device" in finding.message and after["a.py"].endswith("\nold()\n")


def test_a_crash_leaves_that_file_and_the_jobs_that_import_it():
    def plan(project):
        for module in project.mentioning("old"):
            for call in module.calls["old"]:
                change = CodeChange(project, call)
                change.replace(call, str(1 // len(call.args)))
                yield change

    files = {"bad.py": "old()\n", "good.py": "old(1)\n", "user.py": "import bad\nold(1)\n"}
    after, findings = planned(files, plan)
    assert (
        after.keys() == {"good.py", "user.py"} and after["good.py"] == "1\n" and "old(1)" in after["user.py"]
    )
    assert [f.position.path for f in findings] == ["bad.py", "user.py"]
    assert "ZeroDivisionError" in findings[0].message


@pytest.mark.parametrize(
    ("code", "shell"),
    [
        ('sys.path.append("../lib")', ""),
        ('sys.path.insert(\n    0, os.path.join(HERE, "..", "lib")\n)', ""),
        ('LIB = ROOT / "lib"\nsys.path.insert(0, str(LIB))', ""),
        ("", "export PYTHONPATH=$PWD/lib:$PYTHONPATH"),
    ],
)
def test_a_folder_that_is_added_to_the_import_path_is_part_of_the_job(code, shell):
    ranks = "import deepspeed.comm as dist\nrank = dist.get_rank\n"
    job = f"import sys\n{code}\nimport ranks\n{JOB}"
    after = migrated(
        WAY, {"bin/train.py": job, "lib/ranks.py": ranks, "old/ranks.py": ranks, "env.sh": shell}
    )
    assert "import torch.distributed as dist" in after["lib/ranks.py"] and after["old/ranks.py"] == ranks


@pytest.mark.parametrize(
    ("line", "is_rewritten", "is_stale"),
    [
        ("deepspeed /home/me/repo/tool/train.py", True, False),
        ("deepspeed train.py", True, False),
        ("pip install deepspeed\ndeepspeed tool/train.py", True, True),
        ("# deepspeed train.py\ndeepspeed serve.py", False, False),
    ],
)
def test_a_launch_of_a_migrated_script_is_rewritten_or_listed(tmp_path, line, is_rewritten, is_stale):
    lay_out(tmp_path / "repo", {"tool/train.py": JOB, "run.sh": f"{line}\n"})
    result = codemod(tmp_path / "repo", "deepspeed", "colossalai", write=True)
    assert ("torchrun" in (tmp_path / "repo/run.sh").read_text()) == is_rewritten
    assert said(result, "stale-command") == [("run.sh", 1)] * is_stale


@pytest.mark.parametrize(
    ("text", "count"), [('{"train_batch_size": 8, // all ranks\n}', 0), ("{\ntrain_batch_size: 8\n}", 1)]
)
def test_a_config_that_needs_hjson_is_a_warning(tmp_path, text, count):
    lay_out(tmp_path, {"train.py": JOB.replace("config=config", 'config="ds.json"'), "ds.json": text})
    assert len(said(codemod(tmp_path, "deepspeed", "colossalai"), "config")) == count


SETS = 'os.environ["HF_HOME"] = "/data"\n'
INSIDE = "def main():\n" + indent(JOB, "    ")


@pytest.mark.parametrize(
    ("text", "is_set_first"),
    [
        (f"def helper(): ...\n{SETS}{JOB}", True),
        (f"{SETS}{INSIDE}", True),
        (f"if offline:\n    {SETS}{INSIDE}", True),
        (JOB.replace("model =", f"{SETS}model ="), False),
    ],
)
def test_the_environment_is_still_set_before_the_framework_is_imported(text, is_set_first):
    after = migrated(WAY, f"import os\n{text}")["train.py"]
    assert (after.index(SETS) < after.index("from booster_setup")) == is_set_first
