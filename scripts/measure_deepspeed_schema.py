"""Compares the DeepSpeed JSON Schema with the real DeepSpeedConfig on the given configs.

    python scripts/measure_deepspeed_schema.py FRAMEWORK_PYTHON FILE...

A file counts as accepted if DeepSpeedConfig takes it on some rank count: as it is, or without its "auto"
values and with a batch size. Each accepted file is then spoilt key by key, to count the slips flagged.
"""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

WORLD_SIZES = [*range(1, 17), 32, 64, 128, 256, 512, 1024]


def without_auto(value):
    if not isinstance(value, dict):
        return value
    return {key: without_auto(item) for key, item in value.items() if item != "auto"}


def judge():
    """Runs in the frameworks' interpreter."""
    configs = json.load(sys.stdin)
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from deepspeed import comm
    from deepspeed.runtime.config import DeepSpeedConfig

    comm.get_rank = lambda: 0

    def refusal(config):
        for size in WORLD_SIZES:
            mpu = SimpleNamespace(get_data_parallel_world_size=lambda size=size: size)
            try:
                DeepSpeedConfig(copy.deepcopy(config), mpu)
                return None
            except Exception as error:
                said = " ".join(str(error).split())[:150]
        return said

    filled = {"train_micro_batch_size_per_gpu": 1}
    verdicts = {}
    for path, config in configs.items():
        plain = without_auto(config)
        # A caller supplies the batch where the file has none.
        completed = plain if "train_batch_size" in plain else filled | plain
        verdicts[path] = [refusal(config), refusal(completed)]
    json.dump(verdicts, results)
    results.close()


def spoilt(config):
    """Each copy of the config with one key misspelt or one value mistyped."""
    for key, value in config.items():
        middle = len(key) // 2
        slip = key[:middle] + key[middle + 1 :]
        yield "misspelt", key, {slip if name == key else name: item for name, item in config.items()}
        if isinstance(value, dict):
            yield from ((kind, f"{key}.{name}", config | {key: inner}) for kind, name, inner in spoilt(value))
        elif isinstance(value, bool | int | float):
            yield "mistyped", key, config | {key: "several"}


def main(python, *paths):
    from jsonschema import Draft202012Validator

    from cfgx.reference.json_schemas import json_schema

    configs = {}
    for path in paths:
        try:
            configs[path] = json.loads(Path(path).read_text())
        except ValueError:
            continue
    environment = os.environ | {"DS_ACCELERATOR": "cpu"}
    answer = subprocess.run(
        [python, __file__],
        input=json.dumps(configs),
        capture_output=True,
        text=True,
        env=environment,
        check=True,
    )
    verdicts = json.loads(answer.stdout)
    validator = Draft202012Validator(json_schema("deepspeed"))
    accepted = [path for path, refusals in verdicts.items() if None in refusals]
    as_they_are = sum(refusals[0] is None for refusals in verdicts.values())
    print(f"{len(configs)} strict JSON; DeepSpeed takes {as_they_are} as they are, {len(accepted)} completed")
    for path, config in configs.items():
        errors = [f"{error.json_path}: {error.message[:100]}" for error in validator.iter_errors(config)]
        if errors:
            print("FALSE ALARM" if path in accepted else "both refuse", path, *errors, sep="\n    ")
        elif path not in accepted:
            print("only DeepSpeed refuses", path, verdicts[path][1], sep="\n    ")
    print(
        f"the schema takes {sum(validator.is_valid(configs[path]) for path in accepted)} of {len(accepted)}"
    )
    slips = {(kind, key): bad for path in accepted for kind, key, bad in spoilt(configs[path])}
    for wanted in ("misspelt", "mistyped"):
        tried = {key: bad for (kind, key), bad in slips.items() if kind == wanted}
        missed = [key for key, bad in tried.items() if validator.is_valid(bad)]
        print(f"{wanted}: {len(tried) - len(missed)} of {len(tried)} distinct keys flagged; missed:", *missed)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else judge()
