"""Compare `cfgx memory` with the peaks that Megatron-LM's functional tests recorded on H100s.

    python -m scripts.compare_memory CHECKOUT [--half fitted|held-back] [--each]

It prints the table of docs/memory.md. Work on the estimate with `--half fitted` only, so that the other half
stays a fair test. Nothing in the checkout is executed.
"""

from __future__ import annotations

import argparse
import json
import shlex
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from cfgx.base.files import Files
from cfgx.memory.estimating import Estimate, estimate
from cfgx.memory.hardware import Hardware
from cfgx.translator.read import read_job

HALVES = ("fitted", "held-back")
PEAK = "mem-max-allocated-bytes"
GOLDEN = "golden_values_dev_dgx_h100.json"
GPT_FOLDERS = ("gpt", "moe", "mixtral")
# Tests that agree in these are near-duplicates, and go to the same half.
SHAPE = {
    "--num-layers": 0,
    "--hidden-size": 0,
    "--num-experts": 0,
    "--tensor-model-parallel-size": 1,
    "--pipeline-model-parallel-size": 1,
    "--context-parallel-size": 1,
}


class Recorded(NamedTuple):
    """One functional test, and the peak of its last rank, which is the one that logs."""

    name: str
    flags: dict[str, Any]
    nodes: int
    gpus: int
    peak: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(self.flags.get(flag, default)) for flag, default in SHAPE.items())

    def estimate(self) -> Estimate:
        words = ["torchrun", f"--nnodes={self.nodes}", f"--nproc_per_node={self.gpus}", "pretrain_gpt.py"]
        for flag, value in self.flags.items():
            words += [flag, *_words(value)]
        files = Files({"run.sh": shlex.join(words)}, disk=False)
        return estimate(read_job("run.sh", files, dialect="megatron"), Hardware())

    def error(self) -> float:
        return self.estimate().stages[-1].gpu.total / self.peak - 1


def _words(value: Any) -> list[str]:
    if isinstance(value, list):
        return [str(each) for each in value]
    text = "" if value is True else str(value).strip("'\"")
    return text[1:-1].split() if text.startswith("[") and text.endswith("]") else [text] * bool(text)


def _machines(checkout: Path) -> dict[str, tuple[int, int]]:
    """The nodes, and the GPUs of each, on which the recipes run a test."""
    found = {}
    for path in sorted(checkout.glob("tests/test_utils/recipes/h100/*.yaml")):
        recipe = yaml.safe_load(path.read_text())
        for product in recipe.get("products") or ():
            for name in product.get("test_case", ()):
                found[name] = (recipe["spec"].get("nodes", 1), recipe["spec"]["gpus"])
    return found


def recorded(checkout: Path) -> tuple[list[Recorded], Counter[str]]:
    """The tests that can be compared, and how many with a peak cannot, by reason."""
    machines, tests, left_out = _machines(checkout), [], Counter[str]()
    for path in sorted(checkout.glob(f"tests/functional_tests/test_cases/*/*/{GOLDEN}")):
        text, name = path.read_text(), path.parent.name
        if PEAK not in text:
            continue
        if "inference" in name or "grpo" in name:
            left_out["inference or reinforcement learning"] += 1
        elif path.parent.parent.name not in GPT_FOLDERS:
            left_out["not a GPT"] += 1
        elif name not in machines:
            left_out["in no recipe, so the number of ranks is not known"] += 1
        else:
            config = yaml.safe_load(path.with_name("model_config.yaml").read_text())
            nodes, gpus = machines[name]
            gpus = config.get("MODEL_ENV_VARS", {}).get("MODEL_ARGS", {}).get("GPUS_PER_NODE", gpus)
            peaks = [each for each in json.loads(text)[PEAK]["values"].values() if not isinstance(each, str)]
            tests.append(Recorded(name, config["MODEL_ARGS"], nodes, gpus, round(max(peaks))))
    return tests, left_out


def halves(tests: list[Recorded]) -> dict[str, list[Recorded]]:
    """Each group of one shape, largest first, goes to the half that has fewer tests."""
    groups = defaultdict(list)
    for test in tests:
        groups[test.shape].append(test)
    dealt: dict[str, list[Recorded]] = {half: [] for half in HALVES}
    for shape in sorted(groups, key=lambda shape: (-len(groups[shape]), shape)):
        min(dealt.values(), key=len).extend(groups[shape])
    return dealt


def table_row(half: str, tests: list[Recorded], errors: list[float]) -> str:
    sizes = [abs(error) for error in errors]
    cells = (
        half,
        len(tests),
        len({test.shape for test in tests}),
        f"{statistics.median(errors):+.1%}",
        f"{statistics.median(sizes):.1%}",
        sum(size <= 0.1 for size in sizes),
        f"{min(errors):+.1%} to {max(errors):+.1%}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--each", action="store_true", help="also print every test's peak and error")
    args = parser.parse_args()
    tests, left_out = recorded(args.checkout)
    if not tests:
        parser.error(f"{args.checkout} has no functional test with a peak; give a checkout of Megatron-LM")
    print("| Half | Tests | Shapes | Median error | Median size of error | Within 10% | Range |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for half, own in halves(tests).items():
        if args.half in (None, half):
            errors = [test.error() for test in own]
            print(table_row(half, own, errors))
            for test, error in zip(own, errors, strict=True) if args.each else ():
                print(f"  {test.peak / 1e9:6.2f} GB {error:+6.1%}  {test.name}")
    for reason, count in left_out.items():
        print(f"Left out: {count}, {reason}")


if __name__ == "__main__":
    main()
