"""Whatever changes a value, the evaluator has Python's result or an unknown. The scripts really run."""

import itertools
import os
import sys
import textwrap
import types

import pytest

from cfgx.base.files import Files, Source
from cfgx.base.values import Unknown
from cfgx.syntax.python import evaluate
from cfgx.syntax.python.values import settle

# Python imports this module, and the evaluator never sees it.
HIDDEN = """
import functools
yes, no, key, section, name, code = True, False, 'lr', 'opt', 'LR', 'lr = 2'
overrides, variables, words, pairs = {'lr': 2}, {'LR': '2'}, ['--lr', '2'], [1]
def tune(d): d['lr'] = 2
def tune_all(d): d['opt']['lr'] = 2
def tune_object(o): o.lr = 2
def grow(items): items.append(2)
def run(f, *args): return f(*args)
def doubled(f): return lambda *args: 2 * f(*args)
def with_lr(f): return functools.partial(f, lr=2)
class Base:
    def __init__(self, d=None):
        if d: tune(d)
    def tune(self, d): tune(d)
    def tune_own(self): tune(self.d)
class Plain: pass
"""
ARGV = ["--batch", "4"]
PARSER = "p = argparse.ArgumentParser({})\np.add_argument('--lr', type=int, default=1)\n"
PARSER += "p.add_argument('--batch_size', type=int)\n"
PLAIN, FROM_FILE = PARSER.format(""), PARSER.format("fromfile_prefix_chars='@'")
LR, ENV = "\nr = p.parse_args().lr", "\nr = os.environ.get('LR', '1')"

FOLLOWED = [
    "os.environ.update(LR='2')" + ENV,
    "os.environ |= {'LR': '2'}" + ENV,
    "os.environ['LR'] = '2'\ndel os.environ['LR']" + ENV,
    "os.environ.pop('SET')\nr = os.getenv('SET', 'gone')",
    "env = os.environ\nenv['LR'] = '2'" + ENV,
    "import sets_variable" + ENV,
    PLAIN + "sys.argv += ['--lr', '2']" + LR,
    PLAIN + "sys.argv.extend(['--lr', '2'])" + LR,
    PLAIN + "sys.argv = [sys.argv[0], '--lr=2']" + LR,
    PLAIN + "sys.argv[2] = '9'\nr = p.parse_args(sys.argv[1:]).batch_size",
    PLAIN + "from sys import argv\nargv.insert(1, '--lr=2')" + LR,
    PLAIN + "r = p.parse_args().batch_size",
    PLAIN + "p.set_defaults(lr=3)\np.add_argument('--n')\np.set_defaults(n=1)" + LR,
    PLAIN + "p.set_defaults(n=1)\np.add_argument('--n', type=int)\nr = p.parse_args().n",
    PLAIN + "[p.add_argument(f, action='store_true') for f in ('-a', '-b')]\nr = p.parse_args(['-ab']).b",
    PARSER.format("conflict_handler='resolve'") + "p.add_argument('--lr', default=2)" + LR,
    PARSER.format("argument_default=7") + "r = p.parse_args([]).batch_size",
    FROM_FILE + "r = vars(p.parse_args(['@args.txt', '--batch_size', '3']))",
    "lr = 1\nexec('lr = 2')\nr = lr",
    "lr = 1\nexec(open('overrides.py').read())\nr = lr",
    "lr = 1\nlocals()['lr'] = 2\nvars().update(lr=lr + 1)\nr = lr",
    "try:\n r = ast.literal_eval('abc')\nexcept ValueError:\n r = 'text'",
    "def twice(f):\n @functools.wraps(f)\n def g(): return 2 * f()\n return g\n"
    "@twice\ndef f(): return 1\nr = f()",
    "@functools.lru_cache\ndef get(): return {'lr': 1}\nget()['lr'] = 2\nr = get()['lr']",
    "d = {'lr': 1}\nf = functools.partial(lambda c: c['lr'], d)\nd['lr'] = 2\nr = f()",
    "class C:\n @property\n def a(self): return self.b\n @a.setter\n def a(self, v): self.b = 2 * v\n"
    "c = C()\nc.a = 1\nr = c.a",
    "class C:\n def __setattr__(self, k, v): super().__setattr__(k, v * 2)\nc = C()\nc.a = 1\nr = c.a",
    "class C:\n def __getattr__(self, k): return 2\nr = getattr(C(), 'lr', 1)",
    "d = {}\nclass C:\n def __setitem__(self, k, v): d[k] = v\n def __getitem__(self, k): return 5\n"
    "c = C()\nc['a'] = 1\nr = (d, c['a'])",
    "d = {}\nclass C:\n def __enter__(self): d['a'] = 1\n def __exit__(self, *_): d['b'] = 2\n"
    "with C(): pass\nr = d",
    "class M(str, enum.Enum):\n A = 'a'\nr = M.A == 'a'",
    "class C:\n def __eq__(self, other): return True\nr = C() == 1",
    "a = b = {1}\na |= {2}\nc = d = [1]\nc *= 2\nr = (len(b), d)",
    "n = argparse.Namespace(a=1)\ndelattr(n, 'a')\nr = getattr(n, 'a', 2)",
    "d = dict(a=1, b=2)\ndel (d['a'], d['b'])\nr = d",
    "r = 1\nwith contextlib.suppress(KeyError):\n {}['a']\n r = 2",
    "@dataclasses.dataclass\nclass C:\n a: int\n def __post_init__(self): self.b = self.a\n"
    "r = dataclasses.replace(C(1), a=2).b",
    "a = map(int, '12')\nnext(a)\nr = list(a)",
    "os.chdir('sub')\nr = json.load(open('c.json'))['lr']",
    # What only reads, or changes something else, loses nothing.
    "d = {'lr': 1}\njson.dumps(d)\nlogging.getLogger().debug(d)\nr = d['lr']",
    "d = {'lr': 1, 'n': 1}\nclass M(hidden.Plain):\n def __init__(self, c):\n  self.lr = c['lr']\n"
    "  c['n'] = 2\nM(d)\nr = d['lr']",
    "d = {'a': {'lr': 1}, 'lr': 1}\nhidden.tune(d['a'])\nr = d['lr']",
    "json.dump({}, open('sub/c.json', 'w'))\nr = json.load(open('c.json'))['lr']",
]
NOT_FOLLOWED = [
    "import collections\nd = {'lr': 1}\ncollections.ChainMap(d, {})['lr'] = 2\nr = d['lr']",
    "from collections import ChainMap\nd = {'lr': 1}\nboth = ChainMap(d)\nboth.update(lr=2)\nr = d['lr']",
    "r = 1\nwith contextlib.suppress(KeyError):\n name = os.environ['ABSENT']\n r = 2",
    "r = 1\ntry:\n name = os.environ['ABSENT']\n r = 2\nexcept KeyError:\n pass",
    "os.environ.update(hidden.variables)" + ENV,
    "os.environ[hidden.name] = '2'" + ENV,
    "os.environ.clear()\nr = os.getenv('SET', 'gone')",
    "os.environ.clear()\nr = 'SET' in os.environ",
    "hidden.run(lambda: os.environ.update(LR='2'))" + ENV,
    "if hidden.no:\n os.environ.pop('SET')\nr = os.getenv('SET', 'gone')",
    "if hidden.yes:\n os.environ.pop('SET')\nr = os.getenv('SET', 'gone')",
    PLAIN + "sys.argv += hidden.words" + LR,
    PLAIN + "sys.argv = ['x'] + hidden.words" + LR,
    PLAIN + "sys.argv[1:] = ['--lr', '2']" + LR,
    PLAIN + "if hidden.yes:\n sys.argv += ['--lr', '2']" + LR,
    PLAIN + "r = p.parse_args(hidden.words).lr",
    PLAIN + "r = p.parse_args(shlex.split('--lr 2')).lr",
    PLAIN + "p.set_defaults(**hidden.overrides)" + LR,
    PLAIN + "if hidden.no:\n p.set_defaults(lr=2)" + LR,
    PLAIN + "for action in p._actions:\n action.default = 2" + LR,
    PLAIN + "hidden.run(id, p)\nr = p.parse_args().batch_size",
    PLAIN + "class A(argparse.Action):\n def __call__(self, p, n, *_): n.lr = 2\n"
    "p.add_argument('--x', action=A)\nr = p.parse_args(['--x', '1']).lr",
    PLAIN + "a = p.parse_args()\nhidden.tune_object(a)\nr = a.lr",
    PLAIN + "a = p.parse_args()\nhidden.tune(vars(a))\nr = a.lr",
    PLAIN + "a = p.parse_args()\na.__dict__ = hidden.overrides\nr = a.lr",
    PLAIN + "a = p.parse_args()\nfor k, v in hidden.overrides.items(): setattr(a, k, v)\nr = a.lr",
    "r = 1\ntry:\n hidden.tune(None)\nexcept TypeError:\n r = 2",
    "d = {'lr': 1}\ntry:\n os.environ['LR']\nexcept KeyError:\n d['lr'] = 2\nr = d['lr']",
    "r = 1\ntry:\n open('absent')\nexcept OSError:\n r = 2",
    "d = {'lr': 1}\no = hidden.Base()\no.d = d\no.tune_own()\nr = d['lr']",
    "lr = 1\nexec(hidden.code)\nr = lr",
    "lr = 1\nglobals().update(hidden.overrides)\nr = lr",
    "key = 1\nfrom hidden import *\nr = key",
    "lr = 1\ndef f():\n global lr\n lr = 2\nhidden.run(f)\nr = lr",
    "@hidden.doubled\ndef f(): return 1\nr = f()",
    "d = {}\n@hidden.with_lr\ndef f(lr=1): d['lr'] = lr\nf()\nr = d['lr']",
    "a = [1]\nhidden.grow(a)\nr = len(a)",
    "a = [1, 2]\nheapq.heappush(a, 0)\nr = a[0]",
    "d = {'lr': 1}\nd.popitem()\nr = d.get('lr', 2)",
    "d = {'lr': 1}\nhidden.no and d.update(lr=2)\nr = d['lr']",
    "class C:\n def __len__(self): return 0\nr = 1 if C() else 2",
    "r = 1\nmatch [2]:\n case [r]: pass",
    "json.dump({'lr': 2}, open('c.json', 'w'))\nr = json.load(open('c.json'))['lr']",
    "pathlib.Path('c.json').write_text('{\"lr\": 2}')\nr = json.load(open('./c.json'))['lr']",
    "shutil.copy('sub/c.json', 'c.json')\nr = json.load(open('c.json'))['lr']",
    "os.chdir(hidden.run(str, 'sub'))\nr = json.load(open('c.json'))['lr']",
]

# Each route leads to the inner dict as `d`, each change sets its `lr`, and each place runs the two.
ROUTES = [
    "d = config['opt']\n{}",
    "d = config.get(hidden.section)\n{}",
    "d = hidden.no or config['opt']\n{}",
    "d = {{}} if hidden.no else config['opt']\n{}",
    "config[hidden.key] = {{'lr': 0}}\nfor _, d in config.items(): {}",
    "for d in [config['opt'] for _ in hidden.pairs]: {}",
    "d = getattr(holder, hidden.section)\n{}",
    "d = dict(config)['opt']\n{}",
    "d = next(iter(config.values()))\n{}",
]
CHANGES = [
    "d['lr'] = 2",
    "d['lr'] += 1",
    "d[hidden.key] = 2",
    "d |= hidden.overrides",
    "d.update(lr=2)",
    "dict.update(d, lr=2)",
    "d.__setitem__('lr', 2)",
    "operator.setitem(d, 'lr', 2)",
    "hidden.tune(d=d)",
    "hidden.Base().tune(*[d])",
    "del d['lr']",
]
PLACES = [
    "{0}",
    "def f():\n{1}\n yield\nlist(f())",
    "def f(config):\n{1}\nhidden.run(f, config)",
    "async def f(config):\n{1}\nwith contextlib.suppress(StopIteration): f(config).send(None)",
    "def f(config):\n{1}\nclass M(hidden.Plain):\n def __init__(self, c): self.c = c\n"
    " def go(self): f(self.c)\nM(config).go()",
    "for _ in hidden.pairs:\n{1}",
]
FILES = {
    "args.txt": "--lr\n2\n--batch_size=9\n",
    "c.json": '{"lr": 1}',
    "sub/c.json": '{"lr": 3}',
    "overrides.py": "lr *= 3",
    "sets_variable.py": "import os\nos.environ['LR'] = '2'",
}
IMPORTS = (
    "import argparse, ast, contextlib, dataclasses, enum, functools, heapq, json, logging, operator, os\n"
    "import pathlib, shlex, shutil, sys, hidden\n"
)


@pytest.fixture
def read_and_run(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    hidden = types.ModuleType("hidden")
    exec(HIDDEN, vars(hidden))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "hidden", hidden)
    monkeypatch.setattr(sys, "argv", ["job.py", *ARGV])

    def both(text):
        run = evaluate(Source("job.py", IMPORTS + text), Files(), argv=ARGV, environment={"SET": "1"})
        read, names = settle(run.names["r"]), {"__name__": "__main__"}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {"SET": "1"})
            exec(IMPORTS + text, names)
        sys.modules.pop("sets_variable", None)
        return read, names["r"]

    return both


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", FOLLOWED)
def test_a_change_that_is_modelled_gives_what_python_gives(text, read_and_run):
    read, real = read_and_run(text)
    assert read == real


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", NOT_FOLLOWED)
def test_a_change_that_is_not_modelled_gives_an_unknown(text, read_and_run):
    read, _ = read_and_run(text)
    assert isinstance(read, Unknown)


@pytest.mark.parametrize("place", PLACES)
def test_no_route_to_a_dict_leaves_a_stale_value(place, read_and_run):
    stale = []
    for route, change in itertools.product(ROUTES, CHANGES):
        body = route.format(change)
        code = place.format(body, textwrap.indent(body, " "))
        text = "config = {'opt': {'lr': 1}}\ninner = config['opt']\n"
        text += f"holder = argparse.Namespace(**config)\n{code}\nr = inner.get('lr')"
        read, real = read_and_run(text)
        assert real != 1
        if not isinstance(read, Unknown) and read != real:
            stale.append(body)
    assert not stale
