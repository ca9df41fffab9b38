"""Stored folders are recognised whatever today's templates become, and edited ones never are."""

import ast
import json
import shutil

import pytest

from cfgx.codegen import versions
from cfgx.codegen.template import MAIN, defined_name
from cfgx.codegen.written_files import is_own_code, is_own_file
from cfgx.translator.dialects import parse_target
from scripts.freeze_release import RELEASED, describe_folder
from scripts.freeze_templates import freeze
from tests.released.corrections import right_plan
from tests.translator.random_jobs import megatron_job
from tests.translator.test_provenance import written

WRITTEN = RELEASED / "0.1.0" / "written"
STORED = json.loads(WRITTEN.with_suffix(".json").read_text())
WITH_CODE = [name for name in STORED if any((WRITTEN / name).glob("*.py"))]


def changed(text):
    """Other code in every function, every inline expression and every top-level statement."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        is_function = isinstance(node, ast.FunctionDef)
        if is_function and "inline" in map(ast.unparse, node.decorator_list):
            for each in ast.walk(node):
                if isinstance(each, ast.Return):
                    each.value = ast.BoolOp(ast.Or(), [each.value, ast.Constant(0)])
        elif is_function or defined_name(node) == MAIN:
            node.body.append(ast.Pass())
    for node in tree.body:
        if defined_name(node).isupper():
            node.value = ast.BoolOp(ast.Or(), [node.value, ast.Constant(0)])
    return ast.unparse(tree)


@pytest.fixture(scope="module")
def later_folder(tmp_path_factory):
    folder = shutil.copytree(versions.TODAY.folder, tmp_path_factory.mktemp("later") / "templates")
    for path in folder.rglob("*.py"):
        path.write_text(changed(path.read_text()))
    return folder


@pytest.fixture
def later_templates(later_folder, monkeypatch):
    monkeypatch.setattr(versions.TODAY, "folder", later_folder)
    monkeypatch.setattr(versions.TODAY, "facts", lambda: {"llama_renamings": ['("other", "names")']})


def is_recognised(name, edits=None):
    """`edits` gives, for a file, a piece of its text and what replaces it."""
    texts = {path.name: path.read_text() for path in (WRITTEN / name).glob("*.py")}
    for file, (old, new) in (edits or {}).items():
        assert old in texts[file]
        texts[file] = texts[file].replace(old, new, 1)
    entry = "entry.py" if "entry.py" in texts else "train_setup.py"
    return is_own_code(parse_target(STORED[name]["dialect"])[0].folder, entry, texts.get)


@pytest.mark.usefixtures("later_templates")
@pytest.mark.parametrize("name", WITH_CODE)
def test_a_stored_folder_reads_the_same_after_every_template_has_changed(name):
    found, stored = describe_folder(WRITTEN / name, STORED[name]["dialect"]), STORED[name]

    assert {key: found["plan"].get(key) for key in stored["plan"]} == right_plan(WRITTEN / name, stored)
    assert set(found["unknown"]) >= set(stored["unknown"])
    assert found["unedited"]


@pytest.mark.usefixtures("later_templates")
def test_it_is_the_frozen_copy_that_recognises_them(monkeypatch, tmp_path):
    monkeypatch.setattr(versions, "RELEASED", tmp_path)

    assert [name for name in WITH_CODE if is_recognised(name)] == []


def test_a_newly_frozen_format_is_recognised(monkeypatch, tmp_path, later_folder):
    files = written(megatron_job, 0, "deepspeed").files
    monkeypatch.setattr(versions, "RELEASED", tmp_path)
    freeze(versions.TODAY, tmp_path / "2")
    monkeypatch.setattr(versions.TODAY, "folder", later_folder)

    assert versions.released_formats() == [2]
    assert is_own_code("deepspeed", "train_setup.py", files.get)
    assert is_own_file("job/train", files["train.py"])


BOOSTER, GPC, DEEPSPEED = "names--colossalai", "static-zero--colossalai-gpc", "names--deepspeed"
MEGATRON, TRAINER = "named-groups--megatron", "names--huggingface"
SETUP, CONSTANT, STEP = "train_setup.py", "WORLD_SIZE = ", "def train_step(state, batches):"
PRECISION = "precision=PRECISION"
EDITS = {
    "a statement": (BOOSTER, SETUP, CONSTANT, f"print(1)\n{CONSTANT}"),
    "a statement in a function": (BOOSTER, SETUP, "    model.train()", "    model.train(); print(1)"),
    "a statement less": (BOOSTER, SETUP, "    model.train()\n", ""),
    "a function": (BOOSTER, SETUP, STEP, f"def mine():\n    pass\n{STEP}"),
    "a function twice": (BOOSTER, SETUP, STEP, f"{STEP}\n    pass\n{STEP}"),
    "a function renamed": (BOOSTER, SETUP, "def train_step(", "def my_step("),
    "an import": (BOOSTER, SETUP, "import colossalai\n", "import colossalai\nimport mine\n"),
    "an import of the template that is not used": (BOOSTER, SETUP, CONSTANT, f"import math, os\n{CONSTANT}"),
    "an import from elsewhere": (BOOSTER, SETUP, "from types import", "from mine import"),
    "an import under another's name": (BOOSTER, SETUP, "import colossalai\n", "import mine as colossalai\n"),
    "a star import": (BOOSTER, SETUP, CONSTANT, f"from types import *\n{CONSTANT}"),
    "a decorator": (BOOSTER, SETUP, STEP, f"@print\n{STEP}"),
    "a default argument": (BOOSTER, SETUP, STEP, "def train_step(state, batches=print(1)):"),
    "an annotation": (BOOSTER, SETUP, STEP, "def train_step(state, batches) -> print(1):"),
    "a call in a hole": (BOOSTER, SETUP, "lr=LEARNING_RATE", "lr=print(1)"),
    "a lambda in a hole": (BOOSTER, SETUP, "lr=LEARNING_RATE", "lr=lambda: 1"),
    "a function in a hole": (BOOSTER, SETUP, "lr=LEARNING_RATE", "lr=torch.load"),
    "another optimizer argument": (BOOSTER, SETUP, "lr=LEARNING_RATE", "maximize=True, lr=LEARNING_RATE"),
    "an unknown plugin argument": (BOOSTER, SETUP, PRECISION, f"mine=1, {PRECISION}"),
    "a computed plugin argument": (BOOSTER, SETUP, PRECISION, f"verbose=ACCUMULATION == 4, {PRECISION}"),
    "a spread in a hole": (BOOSTER, SETUP, "lr=LEARNING_RATE", "**MINE"),
    "a template's own mark": (BOOSTER, SETUP, "lr=LEARNING_RATE", "lr=Hole.hyperparameters"),
    "a call in a constant": (BOOSTER, SETUP, CONSTANT, f"A = dict(a=print(1))\n{CONSTANT}"),
    "an f-string": (BOOSTER, SETUP, CONSTANT, f'f"{{print(1)}}"\n{CONSTANT}'),
    "a second target": (BOOSTER, SETUP, CONSTANT, f"{CONSTANT}dist.get_rank = "),
    "a lower-case constant": (BOOSTER, SETUP, CONSTANT, f"mine = 1\n{CONSTANT}"),
    "another encoding": (BOOSTER, SETUP, '"""', '# coding: utf-7\n"""'),
    "a syntax error": (BOOSTER, SETUP, STEP, "def ("),
    "a call in an input": ("unknowns--deepspeed", SETUP, 'os.environ["', 'os.environ[input() + "'),
    "another JSON file": (DEEPSPEED, SETUP, '"ds_config.json"', '"mine.json"'),
    "another config": (GPC, SETUP, 'Path(__file__).parent / "config.py"', '"mine.py"'),
    "a second config": (GPC, SETUP, CONSTANT, f'CONFIG = "mine.py"\n{CONSTANT}'),
    "a statement in the config": (GPC, "config.py", "BATCH_SIZE = ", "print(1)\nBATCH_SIZE = "),
    "a call in the config": (GPC, "config.py", "TensorShardStrategy()", "print()"),
    "a builtin replaced in the config": (GPC, "config.py", "BATCH_SIZE = ", "dict = 1\nBATCH_SIZE = "),
    "an import in patch()": (MEGATRON, "entry.py", "def patch():\n", "def patch():\n    import mine\n"),
    "other weight names": (MEGATRON, "entry.py", '"lm_head"', '"head"'),
    "a method": (TRAINER, "entry.py", "Trainer):\n", "Trainer):\n    def mine(self): pass\n"),
    "a base class": (TRAINER, "entry.py", "(transformers.Trainer)", "(transformers.Trainer, print())"),
}


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_folder_is_not_recognised(edit, is_later, request):
    if is_later:
        request.getfixturevalue("later_templates")
    name, file, old, new = EDITS[edit]

    assert not is_recognised(name, {file: (old, new)})


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        (BOOSTER, SETUP, CONSTANT, f"# A remark.\n{CONSTANT}2 * "),
        (BOOSTER, SETUP, "lr=LEARNING_RATE", "lr=1e-3"),
        (BOOSTER, SETUP, PRECISION, f"verbose=True, {PRECISION}"),
        (BOOSTER, SETUP, "Start the runtime", "Starts the runtime"),
        (GPC, "config.py", "BATCH_SIZE = ", "cudnn_benchmark = True\nBATCH_SIZE = "),
    ],
)
def test_values_and_comments_may_change(name, file, old, new):
    assert is_recognised(name, {file: (old, new)})
