"""The evaluator against Python itself, on snippets of our own."""

import argparse
import itertools
import random
import textwrap

import pytest

from cfgx.base.files import Files, Source
from cfgx.base.values import Unknown
from cfgx.syntax.python import evaluate
from cfgx.syntax.python.operators import ARITHMETIC, COMPARISONS
from cfgx.syntax.python.values import MISSING, Choice, Operation, Symbol, settle

SNIPPETS = [
    "r = (7 // 2, 7 % -2, 2 ** 10, 2 ** -1, -3 / 2, 1 << 4, ~5, 6 & 3 | 8 ^ 1, 1e9, 1_000)",
    "r = (1 < 2 < 3, 1 < 2 > 3, 0 or 'a', 1 and [], not (), None is None, 2 not in [1], 'a' in 'cat')",
    "n = 4\nr = f'{n:03d}-{n / 3:.2f}-{n!r:>{n}}' + '%d %s' % (n, 'x') + '{}{k}'.format(1, k=2)",
    "r = ('a,b '.strip().split(','), '-'.join(str(i) for i in range(3)), 'Ab'.lower().zfill(4), 'abc'[::-1])",
    "r = (int('12'), float('1e-4'), round(2.567, 1), abs(-2), divmod(7, 2), pow(2, 3), bool('False'))",
    "import math\nfrom math import ceil as up\nr = (up(2.1), math.cos(math.pi), math.prod([2, 3]))",
    "r = (max(1, 2), min([3, 1]), sum([1, 2], 3), sorted('bca', reverse=True), max(['a', 'bb'], key=len))",
    "r = (list(zip('ab', range(5))), list(enumerate('ab', 1)), list(reversed([1, 2])), any([0, 1]), all([]))",
    "r = (list(map(int, '1 2'.split())), list(filter(lambda x: x > 1, [1, 2])), {1, 2} | {3}, len({1: 2}))",
    "d = dict(a=1)\nd.update({'b': 2}, c=3)\n"
    "d.setdefault('a', 9)\ndel d['b']\nr = (d.pop('c'), {**d} | {1: 2})",
    "a = {'x': {'y': 1}}\nb = a\nb['x']['y'] += 1\nr = a",
    "import copy\na = {'x': [1]}\nb, c = copy.deepcopy(a), copy.copy(a)\na['x'].append(2)\nr = (b, c)",
    "a = [3, 1]\nb = a\na += [2]\na.sort()\na.insert(0, 9)\na.remove(2)\n"
    "a[1] = 7\nr = (b, a.pop(), a.index(7))",
    "a, (b, *c), d = 1, (2, 3, 4), 5\nr = [a, b, *c, d]",
    "r = ({k: v * 2 for k, v in {'a': 1, 'b': 2}.items() if v > 1}, [i * j for i in (1, 2) for j in (3, 4)])",
    "r = 0\nfor i in range(10):\n if i == 2: continue\n if i == 5: break\n r += i\nelse:\n r = -1",
    "r = 50257\nwhile r % 128:\n r += 1\nelse:\n r += 0.5",
    "def f(a, /, b=2, *c, d=4, **e): return a, b, c, d, e\nr = (f(1), f(*[1, 2, 3], **{'d': 5, 'z': 6}))",
    "def f(n): return 1 if n < 2 else n * f(n - 1)\nr = f(10)",
    "def f():\n n = 0\n def g():\n  nonlocal n\n  global r\n  n += 1\n  r = n\n g(); g()\nf()",
    "from functools import partial\nr = partial(lambda a, b, c: (a, b, c), 1, c=3)(2)",
    "try:\n X\nexcept NameError:\n X = 3\nelse:\n X = 4\nfinally:\n r = X",
    "def f(): raise KeyError('k')\ntry:\n r = 1\n f()\n r = 2\nexcept ValueError:\n r = 3\n"
    "except LookupError:\n r += 10",
    "try:\n r = int('x')\nexcept Exception:\n r = 'bad'",
    "def f(d):\n try:\n  return 1\n finally:\n  d['a'] = 2\nd = {}\nr = (f(d), d)",
    "def f(d):\n try:\n  return d['k']\n except KeyError:\n  return 5\nr = (f({}), f({'k': 1}))",
    """
    class A:
        k = 2
        def __init__(self, x): self.x = x
        @property
        def twice(self): return self.x * self.k
        @classmethod
        def make(cls): return cls(1)
        @staticmethod
        def one(): return 1
    class B(A):
        def __init__(self, x): super().__init__(x + 1)
    r = (B(2).twice, B.make().x, A.one(), isinstance(B(1), A), hasattr(B(1), 'y'), getattr(A(1), 'y', 7))
    """,
    """
    from dataclasses import asdict, dataclass, field, replace
    @dataclass
    class C:
        a: int
        b: float = 0.5
        c: list = field(default_factory=list)
        def __post_init__(self): self.b *= 2
    r = asdict(C(1, c=[2])), C(3).c
    """,
    "from enum import Enum\nclass M(Enum):\n A = 'a'\n B = 'b'\nr = (M('b') == M.B, M.A is M.B, M.A.value)",
    "from types import SimpleNamespace as N\nn = N(a=1)\nn.b = 2\nsetattr(n, 'c', 3)\nr = vars(n)",
    "match 'b':\n case 'a': r = 1\n case 'b' | 'c': r = 2\n case _: r = 3",
    "r = [y := 3, y + 1, eval('y * 2'), isinstance(1, (str, int)), type(1.0) == float]",
    "import json, os.path\n"
    "r = (json.loads('{\"a\": [1, null]}'), os.path.join('a', 'b'), os.path.splitext('a.b'))",
    "from pathlib import Path\nr = str((Path('a/b.py').parent / 'c').with_suffix('.json'))",
]


def read(text, **options):
    return evaluate(Source("job.py", text), Files(disk=False), **options)


@pytest.mark.parametrize("text", SNIPPETS)
def test_a_snippet_gives_what_python_gives(text):
    text = textwrap.dedent(text)
    names = {"__name__": "__main__"}
    exec(text, names)
    assert repr(settle(read(text).names["r"])) == repr(names["r"])


def resolved(value, switches):
    """A symbolic value, once the switches that it depends on are set."""
    if isinstance(value, Symbol) and value is not MISSING:
        return switches[value.name.removeprefix("library.")]
    if isinstance(value, Choice):
        return resolved(value.alternatives[not resolved(value.condition, switches)], switches)
    if isinstance(value, Operation):
        operands = (resolved(operand, switches) for operand in value.operands)
        logic = {"and": all, "or": any, "not": lambda x: not next(x)}
        return (
            logic[value.op](operands)
            if value.op in logic
            else (ARITHMETIC | COMPARISONS)[value.op](*operands)
        )
    if isinstance(value, dict):
        return {key: item for key in value if (item := resolved(value[key], switches)) is not MISSING}
    if isinstance(value, list | tuple):
        return [item for part in value if (item := resolved(part, switches)) is not MISSING]
    return value


def block(rng, depth, in_loop=False):
    simple = ["x += 1", "x = x * 2", "d['a'] = x", "d['b'] = d.get('b', 0) + 1", "d.pop('a', 0)"]
    simple += ["log.append(x)", "d = {'c': x}", "return x", "raise KeyError"]
    simple += ["break", "continue"] if in_loop else []
    compound = ["if {t}:\n{a}", "if {t}:\n{a}\nelse:\n{b}", "for _ in (1, 2):\n{a}"]
    compound += ["try:\n{a}\nexcept KeyError:\n{b}", "try:\n{a}\nfinally:\n x += 5\n log.append(0)"]
    lines = []
    for _ in range(rng.randint(1, 3)):
        if depth and rng.random() < 0.6:
            form = rng.choice(compound)
            test = rng.choice(["p", "not q", "s", "p and q", "q or s", "x > 1", "p or x > 2"])
            a, b = (block(rng, depth - 1, in_loop or form.startswith("for")) for _ in "ab")
            lines.append(form.format(t=test, a=a, b=b))
        else:
            lines.append(rng.choice(simple))
    return textwrap.indent("\n".join(lines), " ")


@pytest.mark.parametrize("seed", range(200))
def test_merged_branches_hold_what_python_computes_for_every_setting(seed):
    body = block(random.Random(seed), 3)
    text = (
        f"x, d, log = 1, {{}}, []\ndef f():\n global x, d\n{body}\n"
        "try:\n y = f()\nexcept KeyError:\n y = 'raised'\nr = [x, d, log, y]"
    )
    merged = read("from library import p, q, s\n" + text).names["r"]
    for values in itertools.product((False, True), repeat=3):
        switches = dict(zip("pqs", values, strict=True))
        names = dict(switches)
        exec(text, names)
        assert resolved(merged, switches) == names["r"], text


PARSER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("-b", "--batch-size", type=int, default="8")
parser.add_argument("--lr", type=float, default=1e-3, dest="rate")
parser.add_argument("--plugin", choices=["ddp", "zero"], default="ddp")
parser.add_argument("--betas", type=float, nargs=2, default=[0.9, 0.95])
parser.add_argument("--tags", nargs="*")
parser.add_argument("--maybe", nargs="?", const=3, type=int)
parser.add_argument("--extra", action="append")
parser.add_argument("-v", action="count", default=0)
parser.add_argument("--flag", type=bool, default=False)
parser.add_argument("--word", type=lambda text: text.lower() == "true", default=True)
parser.add_argument("--amp", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--hidden", default=argparse.SUPPRESS)
parser.add_argument("model", nargs="?", default="small")
group = parser.add_argument_group("more").add_mutually_exclusive_group()
group.add_argument("--fp16", action="store_true")
group.add_argument("--no-bias", action="store_false", dest="bias")
parser.set_defaults(plugin="zero", seed=1)
"""


@pytest.mark.parametrize(
    "line",
    [
        "",
        "large -b 4 --lr=-1e-4 --plugin ddp --fp16",
        "-b16 --betas 0.8 0.9 large --no-bias",
        "--batch 2 --batch-size -3 --plug=zero --no-amp",
        "--tags a b --maybe --extra x --extra y -v -v",
        "--flag False --word False --maybe 5 --hidden h --tags",
        "large --other 3 --batch_size=2",
    ],
)
def test_arguments_are_parsed_as_argparse_does(line):
    names = {"argparse": argparse}
    exec(PARSER, names)
    expected, extra = names["parser"].parse_known_args(line.split())
    run = read(PARSER + "args, rest = parser.parse_known_args()", argv=line.split())
    assert not any(isinstance(value, Unknown) for value in run.names["args"].attributes.values())
    assert run.names["args"].attributes == vars(expected)
    assert run.names["rest"] == run.unrecognised == extra
