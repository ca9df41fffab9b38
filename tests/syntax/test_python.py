"""What the evaluator records, what it leaves unknown, and where it stops."""

import textwrap

import pytest

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python import evaluate
from cfgx.syntax.python.values import (
    Call,
    Carried,
    Comprehension,
    Item,
    Parameter,
    Symbol,
    alternatives,
    in_words,
    render,
    settle,
)


def read(text, files=None, **options):
    return evaluate(Source("project/train.py", textwrap.dedent(text)), Files(files, disk=False), **options)


def guards(call):
    return [(render(test), taken) for test, taken in call.guards]


def test_imported_names_are_qualified_and_keys_have_positions():
    run = read("""\
        from torch.optim import AdamW as A
        import torch.nn as nn
        from colossalai.amp import *
        config = dict(
            type=A,
            mode=AMP_TYPE.NAIVE)
        config["loss"] = nn.MSELoss
    """)
    config = run.names["config"]
    assert [value.name for value in config.values()] == [
        "torch.optim.AdamW",
        "colossalai.amp.AMP_TYPE.NAIVE",
        "torch.nn.MSELoss",
    ]
    assert [config.where(key).line for key in config] == [5, 6, 7]


def test_a_call_keeps_its_arguments_as_they_were():
    run = read("""
        import lib
        config = {"a": 1}
        engine, optimizer, *_ = lib.initialize(3, config=config, **{"b": 2})
        config["a"] = 2
        lib.other(*lib.rest, **lib.options)
    """)
    first, second = run.calls
    assert (first.name, first.argument(0, "x"), first.kwargs) == (
        "lib.initialize",
        3,
        {"config": {"a": 1}, "b": 2},
    )
    assert first.argument(1, "absent", "default") == "default"
    assert run.names["optimizer"] == Item(first, 1)
    assert isinstance(second.argument(0, "x"), Unknown)
    assert isinstance(second.argument(None, "x", 1), Unknown)


def test_a_training_loop_is_read_once_with_its_guards_and_counters():
    run = read("""
        import lib
        seen = {"steps": 0}
        for epoch in range(3):
            for step, batch in enumerate(lib.loader):
                with lib.autocast:
                    loss = lib.model(batch)
                loss /= 4
                loss.backward()
                if (step + 1) % 4 != 0:
                    continue
                lib.optimizer.step()
                seen["steps"] += 1
                if seen["steps"] == 100:
                    lib.save()
        lib.finish()
    """)
    model, backward, step, save, finish = run.calls
    assert model.contexts == (Symbol("lib.autocast"),)
    assert (backward.owner.op, backward.owner.operands) == ("/", (model, 4))
    assert [loop.count for loop in step.loops] == [3, None]
    assert guards(step) == [("((<each of enumerate(lib.loader)>[0] + 1) % 4) != 0", False)]
    assert isinstance(save.guards[-1].test.operands[0].operands[0], Carried)
    assert (finish.guards, finish.loops) == ((), ())
    assert isinstance(settle(run.names["seen"])["steps"], Unknown)


@pytest.mark.parametrize("count", [1, 4, 10**6])
def test_a_range_loop_with_calls_keeps_its_count(count):
    (call,) = read(f"import lib\nfor _ in range({count}):\n lib.step()").calls
    assert call.loops[0].count == count


def test_a_while_loop_with_calls_is_read_once():
    (call,) = read("import lib\nn = 0\nwhile n < 10:\n lib.step()\n n += 2").calls
    counter, bound = call.loops[0].iterable.operands
    assert (counter.initial, render(counter.next), bound) == (0, "n + 2", 10)


@pytest.mark.parametrize(
    "body",
    [
        "kept = [p for n, p in model.named() if not any(word in n for word in ['bias', 'norm'])]",
        "kept = []\nfor n, p in model.named():\n if any(w in n for w in ['bias', 'norm']):\n  continue\n"
        " kept.append(p)",
    ],
)
def test_a_filter_keeps_its_conditions(body):
    kept = (
        read(f"from lib import model, use\n{body}\nuse([{{'params': kept}}])").calls[-1].args[0][0]["params"]
    )
    assert isinstance(kept, Comprehension)
    assert (kept.iterable.name, kept.element.key) == ("lib.model.named", 1)
    (condition,) = kept.conditions
    assert condition.op == "not"
    assert [test.operands[0] for test in condition.operands[0].operands[0]] == ["bias", "norm"]


@pytest.mark.parametrize(
    "text",
    [
        "r = 1\nif lib.x:\n r = 2",
        "d = {'a': 1}\nd.update(lib.x)\nr = d['a']",
        "d = {'a': 1}\nd[lib.key] = 2\nr = d.get('a')",
        "r = {**lib.x}.get('a', 3)",
        "def f(a=1): return a\nr = f(**lib.x)",
        "def f(a=1): return a\nr = f(*lib.x)",
        "a = []\nfor x in lib.x:\n a.append(x)\nr = len(a)",
        "a = []\nr = 0\nfor x in lib.x:\n if len(a) == 3:\n  r = 1\n a.append(x)",
        "a = [1]\nif lib.x:\n a.append(2)\nr = a[-1]",
        "d = {}\nfor x in lib.x:\n d['a'] = 1\nr = d.get('a', 2)",
        "d = {}\nr = 0\nfor x in lib.x:\n if 'a' in d:\n  r = 1\n d['a'] = 1",
        "r = 0\nfor x in lib.x:\n r = 5",
        "r = 0\nfor i in range(3):\n r += 1\n lib.step()",
        "def f():\n for x in lib.x:\n  return 1\n return 2\nr = f()",
        "def f(x): return f(x.next) if x else 0\nr = f(lib.x)",
        "def f():\n yield 1\nr = list(f())",
        "a = [1]\nr = 0\nif lib.x not in a:\n a.append(2)\n if lib.x in a:\n  r = 1",
        "a = set()\nif lib.x not in a:\n a.add(lib.x)\nr = len(a)",
        "r = 1 / 0",
        "r = hasattr(lib.x, 'y')",
        "r = '{0.__class__}'.format(1)",
    ],
)
def test_what_cannot_be_known_is_not_guessed(text):
    assert isinstance(settle(read("import lib\n" + text).names["r"]), Unknown)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if lib.x:\n r = 1\nelse:\n raise ValueError", 1),
        ("r = 1\nif lib.x:\n r = 2\n exit(1)", 1),
        ("a = 1 if lib.x else 2\nr = 1\nif lib.x:\n r = a", 1),
        ("r = 1\nif lib.x and False:\n r = 2", 1),
        ("r = 1 if lib.Model() is not None else 2", 1),
        ("r = (lib.half == lib.float16, lib.float16 == lib.bfloat16)", (True, False)),
        ("lib.config.size = 3\nr = lib.config.size", 3),
        ("try:\n import apex\n r = 1\nexcept ImportError:\n r = 2", 1),
        ("r = {**lib.x, 'a': 1}['a']", 1),
        ("r = 1\nexit()\nr = 2", 1),
    ],
)
def test_what_an_unknown_does_not_touch_stays_known(text, expected):
    assert read("import lib\n" + text).names["r"] == expected


PLUGINS = """
    import argparse, os, lib
    parser = argparse.ArgumentParser()
    parser.add_argument("--plugin", required=True)
    parser.add_argument("--lr", type=float, default=0.1)
    args = parser.parse_args()
    if args.plugin == "a":
        plugin = lib.A()
    elif args.plugin == "b":
        plugin = lib.B()
    else:
        raise ValueError
    SIZE = 4
    total = SIZE * int(os.environ["RANKS"])
    seed = int(os.getenv("SEED", 7))
"""


def test_an_unknown_names_the_inputs_that_settle_it():
    names = read(PLUGINS).names
    assert [call.name for call in alternatives(names["plugin"])] == ["lib.A", "lib.B"]
    assert (settle(names["plugin"]).inputs, names["total"].inputs, names["seed"]) == (
        ("plugin",),
        ("RANKS",),
        7,
    )


def test_given_values_come_before_the_launch_line_and_the_environment():
    given = {"plugin": "b", "SIZE": "8", "RANKS": "2", "other": "1"}
    run = read(PLUGINS, argv=["--plugin", "a"], given=given, environment={"RANKS": "9", "SEED": "1"})
    assert (run.names["plugin"].name, run.names["total"], run.names["seed"]) == ("lib.B", 16, 1)
    assert run.used == {"plugin", "SIZE", "RANKS"}
    assert run.arguments[0].attributes.where("lr") == Position("project/train.py", 5)


def test_an_unknown_word_of_the_launch_line_affects_only_its_argument():
    word = Unknown("unset", None, ("LR",))
    assert read(PLUGINS, argv=["--lr", word, "--plugin", "a"]).arguments[0].attributes == {
        "plugin": "a",
        "lr": word,
    }


@pytest.mark.parametrize("made", ["lib.get_parser()", "lib.add_arguments(argparse.ArgumentParser())"])
def test_a_library_parser_takes_flags_that_the_script_does_not_declare(made):
    run = read(
        f"import argparse, lib\np = {made}\np.add_argument('--n', default=1)\na = p.parse_args()\n"
        "r = a.n, a.config, a.from_torch, a.port",
        argv=["--config", "c.py", "--from_torch"],
    )
    assert run.names["r"][:3] == (1, "c.py", True)
    assert run.names["r"][3].inputs == ("port",)


def test_a_script_that_would_stop_is_reported_and_read_on():
    run = read("data = None\nif data is None:\n raise ValueError\nr = 1")
    assert [(f.code, f.position.line) for f in run.findings] == [("python-stops", 3)]
    assert run.names["r"] == 1


def test_project_modules_are_read_only_when_used_and_libraries_never():
    files = {
        "project/utils/__init__.py": "from .config import *",
        "project/utils/config.py": "STAGE = 2\ndef make(n):\n return {'stage': STAGE, 'n': n}",
        "project/unused.py": "X = 1",
        "common.py": "SIZE = 3",
        "project/torch.py": "x = 1",
        "project/broken.py": "def (",
        "project/endless.py": "def f():\n while True: pass",
    }
    text = "import common, torch, unused, broken, endless\nfrom utils import make\n"
    run = read(text + "r = make(common.SIZE), torch.x, broken.x, endless.f()", files, libraries={"torch"})
    config, library, broken, endless = run.names["r"]
    assert config == {"stage": 2, "n": 3}
    assert config.where("stage") == Position("project/utils/config.py", 3)
    assert (library, broken, type(endless)) == (Symbol("torch.x"), Symbol("broken.x"), Call)
    assert "project/unused.py" not in run.paths


@pytest.mark.parametrize(
    "load",
    [
        "json.load(open('ds.json'))",
        "json.load(open(os.path.join(os.path.dirname(os.path.abspath(__file__)), 'ds.json')))",
        "json.loads((Path(__file__).resolve().parent / 'ds.json').read_text())",
        "yaml.safe_load(open('project/ds.json', 'r'))",
    ],
)
def test_a_loaded_file_keeps_its_own_positions(load):
    run = read(
        f"import json, os, yaml\nfrom pathlib import Path\nr = {load}", {"project/ds.json": '{\n"a": 1}'}
    )
    assert (run.names["r"], run.names["r"].where("a")) == ({"a": 1}, Position("project/ds.json", 2))


def test_known_values_replace_library_names_and_calls():
    config = Table()
    config["SIZE"] = 4
    run = read(
        "from lib import gpc, dist\nr = gpc.config.SIZE * dist.size(), getattr(gpc.config, 'X', 1)",
        known={"lib.gpc.config": config, "lib.dist.size()": 8},
    )
    assert run.names["r"] == (32, 1)


def test_entries_are_called_and_train_step_receives_the_state():
    run = read(
        "def setup(model): return {'model': model}\ndef train_step(state, batches): state['model'].step()",
        entries=("setup", "train_step", "main"),
    )
    assert isinstance(run.calls[0].owner, Parameter)
    assert run.calls[0].owner is run.results["setup"]["model"]


def test_a_method_that_nobody_calls_can_be_reached():
    run = read("""
        import lib
        class Trainer(lib.Base):
            def __init__(self, size=4):
                self.config = {"size": size}
            def prepare(self):
                lib.initialize(self.config, self.model)
    """)
    assert not run.calls
    run.reach("lib.initialize")
    (call,) = run.find("initialize")
    assert call.args[0] == {"size": 4}


@pytest.mark.parametrize(
    "text",
    [
        "10 ** 10 ** 10",
        "1 << 10 ** 12",
        "'x' * 10 ** 12",
        "[0] * 10 ** 12",
        "f'{1:1000000000000}'",
        "'%1000000000000d' % 1",
        "'{:.1000000000f}'.format(1.0)",
        "'a'.ljust(10 ** 12)",
        "s = 'ab'\nwhile True: s += s",
        "s = [1]\nwhile True: s += s",
        "n = 3\nwhile True: n *= n",
        "while True: pass",
        "def f(): return f()\nf()",
        "def f(n): return n and f(n - 1) + f(n - 1) + 1\nf(30)",
        "a = [1]\n" + "a = [a, a]\n" * 60 + "str(a)",
        "a = []\na.append(a)\nstr(a)",
        "[0 for a in range(999) for b in range(999) for c in range(999)]",
        "x = " + "1 + " * 50_000 + "1",
        "x = " + "-" * 50_000 + "1",
        "s = 'eval(s)'\neval(s)",
    ],
    ids=lambda text: text[:30],
)
def test_code_past_a_limit_is_refused(text):
    with pytest.raises(CfgxError) as raised:
        read(text)
    assert (raised.value.finding.code, raised.value.finding.position.path) == (
        "python-limit",
        "project/train.py",
    )


def test_a_costly_function_in_a_training_loop_loses_only_itself():
    run = read("""
        import lib
        def metric():
            while True: pass
        def epoch():
            metric()
            lib.step()
        for batch in lib.loader:
            epoch()
    """)
    assert [call.name for call in run.calls] == ["metric", "lib.step"]
    assert [finding.code for finding in run.findings] == ["python-not-followed"]


def test_a_syntax_error_has_its_line_and_cause():
    with pytest.raises(CfgxError, match=r"project/train.py:2: .*never closed"):
        read("a = 1\nb = dict(")


def test_nothing_is_executed(tmp_path):
    target = str(tmp_path / "written")
    run = read(f"import os\nopen({target!r}, 'w').write('x')\neval('os.mkdir')({target!r})")
    assert [call.method for call in run.calls] == ["open", "write", "mkdir"]
    assert not list(tmp_path.iterdir())


def test_a_value_too_long_to_read_is_left_out_of_messages():
    assert in_words([1, 2], "a list") == "`[1, 2]`"
    assert in_words("x" * 500, "a text") == "a text"
