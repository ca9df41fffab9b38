"""Texts shaped by each syntax's grammar. `«name»` stands for one of that name's forms; the first two end."""

from __future__ import annotations

import re
from random import Random

from scripts.fuzzing.cases import Case


def _forms(text: str) -> list[str]:
    return [form.strip().replace("⏎", "\n") for form in re.split("[¦\n]", text) if form.strip()]


_FORMS = {
    "name": _forms("a ¦ b ¦ c ¦ N"),
    "number": _forms("2 ¦ 0 ¦ -1 ¦ 1 ¦ 64 ¦ 08 ¦ 1e308 ¦ 0.5 ¦ 99999999999999999999 ¦ -9223372036854775808"),
    "sum": _forms("""«number» ¦ «name» ¦ $«name» ¦ «sum»/«sum» ¦ «sum»%«sum» ¦ «sum»**«sum» ¦ «sum»<<«sum»
        («sum») ¦ «name»++ ¦ «name»[«sum»]=«sum» ¦ «sum»?«sum»:«sum» ¦ «number»#z ¦ «sum»^«sum» ¦ «word»"""),
    "word": _forms(r"""«number» ¦ $«name» ¦ '' ¦ ² ¦ "«word» «word»" ¦ «word»«word» ¦ $((«sum»))
        $(«command»)
        ${«name»:-«word»} ¦ ${«name»:«sum»:«sum»} ¦ ${«name»//«word»/«word»} ¦ ${«name»##«word»} ¦ ${!«name»}
        ${#«name»[@]} ¦ "${«name»[@]}" ¦ ${«name»[«sum»]} ¦ ${«name»^^} ¦ ${«name»@Q} ¦ "$@" ¦ ${@:«sum»} ¦ $1
        {«word»,«word»} ¦ {«number»..«number»..«number»} ¦ $'\x\U99999999\ud800\777' ¦ [z-a] ¦ [[:x:]]
        * ¦ @(a|b)
        %«number»d ¦ %.«number»f ¦ %*s ¦ '\1' ¦ '(' ¦ `«command»` ¦ <(«command») ¦ ~ ¦ -«name» ¦ $«name»"""),
    "command": _forms(r"""«name»=«word» ¦ echo «word» ¦ «name»=(«word» [«sum»]=«word») ¦ «name»[«sum»]+=«word»
        «command»; «command» ¦ «command» && «command» ¦ «command» | «command» ¦ ( «command» ) ¦ ((«sum»))
        if [ «word» -lt «word» ]; then «command»; else «command»; fi ¦ [[ «word» =~ «word» ]]
        test «word» «word»
        for «name» in «word» «word»; do «command»; done ¦ for ((«sum»;«sum»;«sum»)); do «command»; done
        while read «word» «name»; do «command»; done <<< «word» ¦ case «word» in «word») «command»;; esac
        f() { «command»; }; f «word» ¦ eval «word» ¦ source «word» ¦ bash -c «word» ¦ shift «word»
        break «word»
        return «word» ¦ set -- «word» ¦ unset «word» ¦ declare -A «name» ¦ local -n «name»=«word» ¦ let «word»
        declare -i «name»=«word» ¦ export «word» ¦ getopts «word» «name» ¦ printf «word» «word» ¦ IFS=«word»
        printf -v «word» «word» ¦ seq «word» «word» «word» ¦ expr «word» / «word»
        echo "scale=«sum»;«sum»" | bc
        echo «word» | sed "s/«word»/«word»/g" ¦ echo «word» | cut -d «word» -f «word»
        echo a | tr «word» «word»
        awk "BEGIN {printf \"«word»\", «sum»}" ¦ python -c "print(«value»)" ¦ cat > «word» <<E⏎«word»⏎E⏎:
        basename «word» «word» ¦ cd «word» ¦ mapfile «word» ¦ head -n «word»
        srun -N «word» -n «word» python t.py
        deepspeed --include «word» --num_gpus «word» t.py ¦ torchrun --nnodes «word»:«word» t.py «word»
        ⏎#SBATCH --gres=gpu:«word» --nodes=«word»⏎: ¦ env «word» «word» t.py ¦ «word» «word»"""),
    "value": _forms(r"""«number» ¦ «name» ¦ None ¦ 'a b' ¦ b'x' ¦ 1j ¦ ... ¦ '\ud800' ¦ float('nan')
        g() ¦ «name»
        [«value», *«value»] ¦ («value», «value») ¦ {«value»: «value»} ¦ {«value»} ¦ {**«value»} ¦ [«value»]
        («value» + «value») ¦ («value» * «value») ¦ («value» % «value») ¦ («value» ** «value»)
        («value» // «value»)
        («value» < «value») ¦ («value» in «value») ¦ («value» or «value») ¦ («value» | «value») ¦ (-«value»)
        («value» if «value» else «value») ¦ «value»[«value»] ¦ «name»[«value»:«value»:«value»]
        («name» := «value»)
        [«value» for «name» in «value» if «value»] ¦ (lambda a=«value», *b: «value»)(«value»)
        f'{«name»!r:{«name»}}'
        «function»(«value») ¦ «function»(«value», «value») ¦ «function»() ¦ «function»(*«value», key=«value»)
        («value»).«method»(«value») ¦ «name».«method»() ¦ «name».«method»(«value», «value»)
        «name».«method»"""),
    "function": """int float str list dict tuple set len max min sum round range sorted zip enumerate map
        getattr setattr isinstance abs pow divmod eval type vars reversed next iter any open super
        math.log math.ceil
        math.factorial os.getenv os.path.join json.loads json.dumps copy.deepcopy functools.partial a C
        argparse.Namespace p.add_argument p.parse_args p.set_defaults""".split(),  # noqa: SIM905
    "method": """append get pop update split join format items extend insert setdefault replace index sort
        copy add remove strip zfill x __dict__""".split(),  # noqa: SIM905
    "statement": _forms("""«name» = «value» ¦ «value» ¦ «name» += «value» ¦ a, *b = «value»
        del «name»[«value»]
        «name»[«value»] = «value» ¦ «name».x = «value» ¦ if «value»: «name» = «value»⏎else: «name» = «value»
        for «name» in «value»: «name» = «value» ¦ while «value»: «name».«method»(«value») ¦ assert «value»
        def «name»(a, b=«value», **c): return «value» ¦ class C(«value»): x: int = «value»
        try: «value»⏎except «value»: «value» ¦ with «value» as «name»: «value» ¦ from .. import «name»
        match «value»:⏎ case [a, *b] | {1: a, **b} if «value»: pass
        p.add_argument('--x', type=«value», nargs=«value»)
        @dataclasses.dataclass⏎class C: x: int = «value» ¦ class C(enum.Enum): x = «value»"""),
    "json": _forms(r"""«number» ¦ "auto" ¦ null ¦ NaN ¦ text⏎ ¦ "\ud800\u12" ¦ [«json», «json»,]
        {«pair», «pair»}
        {«pair»⏎«pair»} ¦ /* c */ «json» ¦ # c⏎«json» ¦ 'a' ¦ ${N} ¦ {{ «name» }} ¦ true ¦ «json» «json»"""),
    "pair": _forms('"stage": «json» ¦ enabled: «json» ¦ "«section»": «json» ¦ «json»: «json»'),
    "section": _forms("fp16 ¦ zero_optimization ¦ optimizer ¦ scheduler ¦ params ¦ type ¦ train_batch_size"),
    "yaml": _forms("""«number» ¦ ~ ¦ .nan ¦ .inf ¦ 0x ¦ 1:2:3 ¦ 2001-13-45 ¦ [«yaml», «yaml»]
        {«key»: «yaml»} ¦ *a
        &a «yaml» ¦ !!int «yaml» ¦ !!float «yaml» ¦ !!bool «yaml» ¦ !x «yaml» ¦ ${«key»} ¦ |⏎  «yaml»
        yes"""),
    "key": _forms("""num_processes ¦ deepspeed_config ¦ fsdp_config ¦ zero_stage ¦ << ¦ «yaml»
        mixed_precision
        num_machines ¦ fsdp_version ¦ model_parallel ¦ language_model ¦ micro_batch_size ¦ MODEL_ARGS"""),
}
_PYTHON_HEAD = """import argparse, copy, dataclasses, enum, functools, json, math, os
p, a, b, c, N = argparse.ArgumentParser(), [1, 2], {'x': 1}, 'text', 4
"""
_TEXTS = (
    (
        "run.sh",
        "«command»\n" * 4 + "torchrun --nproc_per_node «word» pretrain_gpt.py --micro-batch-size «word»\n",
    ),
    (
        "config.py",
        _PYTHON_HEAD + "«statement»\n" * 4 + "BATCH_SIZE = a\nparallel = dict(pipeline=b, tensor=c)\n",
    ),
    ("ds.json", '{"train_micro_batch_size_per_gpu": 1, "«section»": «json», «pair»}'),
    ("job.yaml", "«key»: &a «yaml»\ndistributed_type: DEEPSPEED\n«key»: «yaml»\n«key»:\n  «key»: «yaml»\n"),
)


def generated(random: Random) -> Case:
    name, text = random.choices(_TEXTS, weights=(4, 4, 1, 1))[0]
    return Case(name, {name: _expand(random, text, random.randint(1, 3))})


def _expand(random: Random, text: str, depth: int) -> str:
    def form(match: re.Match[str]) -> str:
        forms = _FORMS[match[1]]
        ends = depth <= 0 and any("«" in each for each in forms)
        return _expand(random, random.choice(forms[:2] if ends else forms), depth - 1)

    return re.sub("«(\\w+)»", form, text)
