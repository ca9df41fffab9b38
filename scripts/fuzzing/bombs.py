"""Small texts that stand for huge work, and large ones that tempt a reader into quadratic time."""

from __future__ import annotations

from scripts.fuzzing.cases import Case

_LAUNCH = "torchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 1 --bf16 --lr 1e-4 --train-iters 9"
_JSON = '{"train_batch_size": 8, "optimizer": {"type": "Adam", "params": {"lr": 1, "betas": %s}}}'
_GPC = (
    "BATCH_SIZE = 4\nparallel = dict(pipeline=1, tensor=dict(size=1, mode=a))\nfp16 = dict(mode=a)\nb = a\n"
)
_DEEPSPEED = "import deepspeed\ndeepspeed.initialize(model=f(a), config={'train_batch_size': 8, 'fp16': a})\n"
_BOOSTER = """from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin
from torch.optim import AdamW
Booster(plugin=GeminiPlugin(precision=a, max_norm=a)).boost(a, AdamW(a, lr=a))
"""
_PRIME = 2**61 - 1

_SHELL = {
    "doubling": "a=x; while :; do a=$a$a; done",
    "braces": "echo " + "{a,b}" * 40,
    "nested braces": "echo " + "{a," * 5000 + "}" * 5000,
    "open braces": "echo " + "{" * 100_000,
    "nesting": "$(" * 5000,
    "power": "a=$((9 ** 9 ** 18)); b=$(echo '9^9^9^9' | bc); c=$(python -c 'print(9**9**9**9)')",
    "scale": "a=$(echo 'scale=999999999; 1/3' | bc); b=$(awk 'BEGIN {printf \"%.999999999f\", 1}')",
    "width": "printf '%999999999999d' 1",
    "digits": f"a={'9' * 9000}; shift $a; [ $a -gt 1 ]; expr $a + 1; seq $a $a; echo ${{b:$a}}",
    "positional": "echo ${" + "9" * 9000 + "}",
    "regex": f"[[ {'a' * 60}b =~ ^(a+)+$ ]]; [[ {'a' * 900} =~ a*a*a*a*a*a*b ]]; [[ a =~ a{{9999999999}} ]]",
    "glob": f"case {'a' * 900} in {'*a' * 40}b) ;; esac; case {'a' * 90} in +(+(a))b) ;; esac",
    "sed": f"echo {'a' * 90} | sed -E 's/(a|aa)*b//'; ",
    "growing sed": "a=aa; while :; do a=$(echo $a | sed 's/a/&&&&/g'); done",
    "recursion": "f() { f; f; }; f",
    "cycle": "source run.sh; bash run.sh",
    "branches": "".join(f'if [ -d {n} ]; then a="$a --x{n}"; else a="$a$a"; fi\n' for n in range(200)),
    "spaces": "echo" + " " * 300_000 + "a",
    "blank lines": "\n \t" * 30_000,
    "long word": "a" * 300_000,
    "launches": f"for a in {{1..900}}; do {_LAUNCH} --seed $a; done",
}
_FLAGS = {
    "flags": " ".join(f"--no-such-flag-{n} 1" for n in range(500)),
    "prime batch": f"--global-batch-size {_PRIME}",
    "prime layers": f"--num-layers {_PRIME} --pipeline-model-parallel-size 2 --num-attention-heads {_PRIME}",
    "ramp": f"--global-batch-size {8 * 10**15} --rampup-batch-size 8 8 {10**17}",
    "expression": "--num-layers 2 --num-experts 2 --moe-layer-freq '[1]*9**9**9'",
    "layout": "--num-layers 2 --pipeline-model-parallel-layout '((t*999999)*999999)*999999'",
}
_VALUES = {
    "shared lists": "a = [1]\n" + "a = [a, a]\n" * 39,
    "shared tuples": "a = (1,)\n" + "a = (a, a)\n" * 39,
    "shared dicts": "a = {}\n" + "a = {'a': a, 'b': a}\n" * 39,
    "shared calls": "a = f()\n" + "a = f(a, a) + a\n" * 60,
    "own list": "a = []\na.append(a)\n",
    "own dict": "a = {}\na['enabled'] = a\n",
    "deep list": "a = 1\n" + "a = [a]\n" * 1500,
    "deep attribute": "a = f()\n" + "a = a.b\n" * 1500,
    "long range": "a = range(10 ** 30)\n",
}
_PYTHON = {
    "doubling": "a = 'ab'\nwhile True: a += a\n",
    "power": "a = 9 ** 9 ** 9 ** 9\n",
    "functions": "import math\na = pow(9, 9 ** 20), math.factorial(9 ** 9)\n",
    "rounding": "a = round(1, -9 ** 20)\n",
    "summing": "a = sum(range(9 ** 18))\n",
    "hashing": _VALUES["shared tuples"] + "a = {a: 1}\n",
    "comparing": _VALUES["shared lists"] + _VALUES["shared lists"].replace("a", "b") + "a = a == b\n",
    "many strings": "s = 'x' * 999_000\na = [s + str(n) for n in range(1999)]\n",
    "searching": "s = [0] * 99_000\na = [1 in s for n in range(1999) for m in range(9)]\n",
    "recursion": "def f(n): return f(n) + f(n)\na = f(1)\n",
    "cycle": "from config import *\nimport config\na = config.a\n",
    "nesting": "a = " + "[" * 5000,
    "chain": "a = f" + ".b()" * 400 + "\n",
    "else if": "if f(): a = 0\n" + "".join(f"elif f({n}): a = {n}\n" for n in range(400)),
}
_HJSON = {
    "nesting": "[" * 100_000,
    "digits": "9" * 100_000,
    "comments": "/* " * 100_000,
    "spaces": "a" + " " * 300_000 + "b\n",
    "holes": "${" * 100_000,
    "quotes": "'''" + " \n" * 100_000,
}
_YAML = {
    "aliases": "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    "merges": "a0: &a0 {x: 1}\n"
    + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
    "long aliases": f"a: &a {'x' * 400_000}\nnum_processes: [{'*a, ' * 20_000}]\n",
    "cycle": "a: &a [*a]\n",
    "nesting": "a: " + "[" * 100_000,
}

BOMBS = {
    **{f"shell: {k}": Case("run.sh", {"run.sh": f"{v}\n{_LAUNCH}\n"}) for k, v in _SHELL.items()},
    **{f"flags: {k}": Case("run.sh", {"run.sh": f"{_LAUNCH} {v}\n"}) for k, v in _FLAGS.items()},
    **{f"python: {k}": Case("config.py", {"config.py": v + _GPC}) for k, v in _PYTHON.items()},
    **{
        f"{dialect}: {k}": Case("train.py", {"train.py": v + code}, dialect, 8)
        for dialect, code in (("colossalai-gpc", _GPC), ("deepspeed", _DEEPSPEED), ("colossalai", _BOOSTER))
        for k, v in _VALUES.items()
    },
    **{f"json: {k}": Case("ds.json", {"ds.json": _JSON % v}, "deepspeed", 8) for k, v in _HJSON.items()},
    **{f"yaml: {k}": Case("a.yaml", {"a.yaml": v + "\ndistributed_type: FSDP\n"}) for k, v in _YAML.items()},
}
