"""Values are followed on every branch and across files, and no further."""

import pytest

from cfgx.codemods.engine.nodes import attribute_of
from cfgx.codemods.engine.project import Project
from cfgx.job.scanning import scan
from tests.codemods.helpers import lay_out

OTHER = "def use(thing):\n    thing.hit\n\ndef same(thing):\n    return thing\n"


@pytest.mark.parametrize(
    "text",
    [
        "x = other()\nx.miss\nx = make()\nx.hit\nx = 1\nx.miss\n",
        "if a:\n    x = make()\nelse:\n    x = other()\n    x.miss\nx.hit\n",
        "x = None\nfor _ in a:\n    x.hit\n    x = make()\n",
        "def f():\n    return 1, make()\nx, y = f()\nx.miss\ny.hit\n",
        "x = make()\ndef f(x):\n    x.miss\ndef g():\n    x.hit\n[x.miss for x in a]\n",
        "def f():\n    global x\n    x = make()\ndef g():\n    x.hit\n",
        "from other import use as run\nrun(thing=make())\n",
        "import other\nx, y = other.same(make()), other.same(1)\nx.hit\ny.miss\n",
        "state = {'a': make(), 'b': 1}\nstate['a'].hit\nstate['b'].miss\n",
        "class A:\n    def f(self):\n        self.x = make()\nclass B:\n    def g(self):\n"
        "        self.x.miss\nclass C(A):\n    def g(self):\n        self.x.hit\n",
        "class A:\n    def __init__(self, x):\n        x.hit\nkind = A if a else b\nkind(make())\n",
    ],
)
def test_a_value_reaches_its_uses_and_no_others(tmp_path, text):
    lay_out(tmp_path, {"a.py": text, "other.py": OTHER})
    project = Project(str(tmp_path), scan(str(tmp_path)))
    (call,) = project.module(str(tmp_path / "a.py")).calls["make"]
    reached = [each for use in project.flow.uses(call) if (each := attribute_of(use))]
    assert [each.attr for each in reached] == ["hit"]
    assert call in [origin.node for origin in project.flow.origins(reached[0].value)]


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": "from deepspeed import *\ninitialize(model=m)\n"},
        {"train.py": "from math import *\nfrom deepspeed import *\ninitialize(model=sqrt(m))\n"},
        {
            "train.py": "from common import *\ndeepspeed.initialize(model=m)\n",
            "common.py": "import deepspeed\n",
        },
        {"train.py": "from common import *\ninitialize(model=m)\n", "common.py": "from deepspeed import *\n"},
        {"train.py": "import deepspeed\nstart = deepspeed.initialize\nstart(model=m)\n"},
        {"train.py": "import deepspeed\nbackend = deepspeed\nbackend.initialize(model=m)\n"},
        {"train.py": "import importlib\nds = importlib.import_module('deepspeed')\nds.initialize(model=m)\n"},
        {
            "train.py": "from common import pick\npick()(model=m)\n",
            "common.py": "import deepspeed\ndef pick():\n    return deepspeed.initialize\n",
        },
    ],
)
def test_a_call_is_found_under_any_name(files):
    found = Project(".", files, texts=files).calling("deepspeed.initialize")
    assert {module.path: [call.keywords[0].arg for call in calls] for module, calls in found.items()} == {
        "train.py": ["model"]
    }
