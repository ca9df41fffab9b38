"""A train script is read with its launcher's variables, its env file and its working folder."""

import pytest

from tests.jobs import read, values

SCRIPT = """import argparse, json, os, deepspeed, dotenv, fire, mine
parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
parser.add_argument("--local_rank", type=int, default=-1)
parser.add_argument("--accumulation", type=int, default=1)
args = parser.parse_args()
config = {{"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 1}}
{}
config = {}
deepspeed.initialize(args=args, model=model, optimizer=optimizer, config=config)
mine.evaluate(args)
"""
TORCHRUN, DEEPSPEED = "torchrun --nnodes 2 --nproc_per_node 4 train.py", "deepspeed --num_gpus 4 train.py"
KEY = "batch.accumulation"


def accumulation(line, before, config, files=None):
    reading = read({"run.sh": f"{line}\n", "train.py": SCRIPT.format(before, config), **(files or {})})
    return values(reading, [KEY])[KEY]


def computed(line, expression, before="", files=None):
    return accumulation(line, before, f"config | {{'gradient_accumulation_steps': {expression}}}", files)


@pytest.mark.parametrize(
    ("line", "expression", "expected"),
    [
        (TORCHRUN, "2 if int(os.environ.get('RANK', -1)) != -1 else 16", 2),
        (TORCHRUN, "2 if int(os.getenv('LOCAL_RANK', '-1')) >= 0 else 16", 2),
        (TORCHRUN, "2 if 'RANK' in os.environ and os.getenv('LOCAL_RANK') else 16", 2),
        (TORCHRUN, "2 if os.getenv('RANK') is not None else 16", 2),
        (TORCHRUN, "2 if int(os.getenv('RANK', 0)) == 0 else 16", "?"),
        (TORCHRUN, "16 // int(os.getenv('LOCAL_WORLD_SIZE', 1))", 4),
        (TORCHRUN, "2 if args.local_rank != -1 else 16", 16),
        (DEEPSPEED, "2 if args.local_rank != -1 else 16", 2),
        (DEEPSPEED, "16 // int(os.getenv('LOCAL_SIZE', 1))", 4),
        (DEEPSPEED, "16 // int(os.getenv('LOCAL_WORLD_SIZE', 1))", "?"),
        ("srun -n 4 python train.py", "2 if int(os.getenv('RANK', -1)) != -1 else 16", "?"),
        ("srun -n 4 python train.py", "16 // int(os.getenv('SLURM_NTASKS', 1))", 4),
        (f"{TORCHRUN} --accum 3", "args.accumulation", 3),
    ],
)
def test_the_launcher_sets_variables_and_flags(line, expression, expected):
    assert computed(line, expression) == expected


@pytest.mark.parametrize(
    ("prefix", "call", "text", "expected"),
    [
        ("", "load_dotenv()", "# a comment\nexport N=3 # three\n", 3),
        ("", "load_dotenv()", "M='2'\nN=\"${M}${UNSET:-0}\"\n", 20),
        ("", "load_dotenv()", "M=2\n", 1),
        ("N=5 ", "load_dotenv()", "N=3\n", 5),
        ("N=5 ", "load_dotenv('.env', override=True)", "N=3\n", 3),
        ("", "load_dotenv('absent.env')", "N=3\n", "?"),
        ("N=5 ", "load_dotenv('absent.env')", "N=3\n", 5),
        ("N=5 ", "load_dotenv('absent.env', override=True)", "N=3\n", "?"),
    ],
)
def test_an_env_file_is_loaded(prefix, call, text, expected):
    assert computed(prefix + TORCHRUN, "int(os.getenv('N', 1))", f"dotenv.{call}", {".env": text}) == expected


@pytest.mark.parametrize(("runner", "expected"), [("fire.Fire", 3), ("mine.run", "?")])
def test_a_function_gets_its_flags(runner, expected):
    script = f"""import deepspeed, fire, mine
def main(steps=1):
    config = {{"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": steps}}
    deepspeed.initialize(model=model, optimizer=optimizer, config=config)
{runner}(main)
"""
    assert values(read({"run.sh": f"{TORCHRUN} --steps 3\n", "train.py": script}), [KEY]) == {KEY: expected}


def config(steps):
    return f'{{"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": {steps}}}'


NAMED = f"{TORCHRUN} --deepspeed_config ds.json"
LOADED = "c = json.load(open(args.deepspeed_config))"


@pytest.mark.parametrize(
    ("line", "before", "passed", "expected"),
    [
        (NAMED, "", "None", 2),
        ("cd sub\ntorchrun ../train.py", "", "'ds.json'", 3),
        ("cd sub\ntorchrun ../train.py", "", "json.load(open('ds.json'))", 3),
        (f"echo '{config(5)}' > ds.json\n{NAMED}", LOADED, "c", 5),
        (
            f"echo '{config(5)}' > ds.json\n{NAMED}",
            f"{LOADED}\nc['gradient_accumulation_steps'] *= 2",
            "c",
            10,
        ),
        (NAMED, "json.dump(mine.config, open(args.deepspeed_config, 'w'))", "None", "?"),
        (NAMED, f"{LOADED}\nmine.tune(c)", "c", "?"),
        (NAMED, LOADED, "mine.tuned(c)", "?"),
        (TORCHRUN, "del config['gradient_accumulation_steps']\nmine.tune(config)", "config", "?"),
    ],
)
def test_the_config_is_the_one_that_the_engine_gets(line, before, passed, expected):
    assert accumulation(line, before, passed, {"ds.json": config(2), "sub/ds.json": config(3)}) == expected


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ("{**mine.base, 'train_batch_size': 8}", "schedule.decay"),
        ("{**mine.base, 'train_batch_size': 8}", "sharding.stage"),
        ("config | {'optimizer': {'type': 'AdamW', 'params': {**mine.params}}}", "optimizer.weight_decay"),
    ],
)
def test_a_section_with_unknown_keys_has_no_defaults(config, key):
    script = SCRIPT.format("optimizer = None", config)
    assert values(read({"run.sh": TORCHRUN, "train.py": script}), [key]) == {key: "?"}
