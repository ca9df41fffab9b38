"""`python -m scripts.gpu_run.memory DEVICE FOLDER`: the jobs of measure_memory that fit one rank."""

import sys
from pathlib import Path

from cfgx.runtime import environment
from scripts import measure_memory
from scripts.measure_memory_engines.cases import ACTIVATIONS, STATES, Case

from .slices import pending, save


def on_one_rank(case: Case, device: str) -> Case | None:
    arguments = case.run.get("arguments", {})
    split = arguments.get("tp_size", 1) * arguments.get("pp_size", 1) > 1
    if split or any(flag.endswith("-parallel-size") for flag in case.run.get("flags", ())):
        return None
    return case._replace(run=case.run | {"world": 1, "device": device})


def measure(python: Path, case: Case) -> dict:
    record = {"engine": case.engine, "job": case.name, "device": case.run["device"]}
    try:
        (ranks,) = measure_memory.run(python, case.engine, [case.run])
    except RuntimeError as error:
        print(error)
        return record | {"error": str(error).strip().splitlines()[-1]}
    pairs = measure_memory.compare(case, ranks)
    worst = max(abs(pairs[key].error) for key in measure_memory.MOMENTS) if "saved" not in pairs else 0
    figures = {key: str(pair) for key, pair in pairs.items()}
    if "allocator" in ranks[0]:
        figures["allocator"] = str(
            measure_memory.Pair(measure_memory.estimate_of(case).gpu, ranks[0]["allocator"])
        )
    too_far = f"the estimate is {worst:.1%} off" if worst > measure_memory.TOLERANCE else None
    return record | {"figures": figures, "error": too_far}


if __name__ == "__main__":
    device, folder = sys.argv[1], Path(sys.argv[2])
    for case in filter(None, (on_one_rank(each, device) for each in STATES + ACTIVATIONS)):
        if place := pending(folder, f"{case.engine} {case.name}"):
            save(place, measure(environment.install(), case))
