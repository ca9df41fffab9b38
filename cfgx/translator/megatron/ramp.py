"""A growing batch, step by step as Megatron's calculators count it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cfgx.schemas.plan import samples_before

Ramp = tuple[tuple[int, int], ...]
MAX_SIZES = 5_000
_SUFFIXES = {"K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}


def linear_thresholds(rampup: Sequence[int], final: int) -> list[tuple[int, int]]:
    """(samples consumed, batch from then on) under `--rampup-batch-size START INCREMENT SAMPLES`."""
    start, increment, samples = rampup
    if min(start, increment) < 1 or samples < 0 or start > final or (final - start) % increment:
        raise ValueError(f"steps of {increment} do not lead from {start} to the global batch {final}")
    count = (final - start) // increment
    if count > MAX_SIZES:
        raise ValueError(f"the ramp has more than {MAX_SIZES:,} sizes")
    if not count or not samples:
        return [(0, final)]

    # Megatron divides in floating point, which can move a threshold by one sample.
    def level(consumed: int) -> int:
        return count if consumed > samples else int(consumed / (samples / count))

    return [(_reaching(level, n, n * samples // count), start + n * increment) for n in range(count + 1)]


def _reaching(level: Callable[[int], int], wanted: int, near: int) -> int:
    nearby = range(max(0, near - 1), near + 3)
    return next((consumed for consumed in nearby if level(consumed) >= wanted), near)


def scheduled_thresholds(text: str, sequence: int) -> list[tuple[int, int]]:
    """The same for `--step-batch-size-schedule`, whose thresholds count tokens."""
    entries = [entry.split(":", 1) for entry in text.replace(",", " ").split()]
    if not 0 < len(entries) <= MAX_SIZES or any(len(entry) != 2 for entry in entries):
        raise ValueError("it is not a list of TOKENS:BATCH")
    pairs = sorted((_amount(tokens) // sequence, _amount(size)) for tokens, size in entries)
    if pairs[0][0] != 0 or len(dict(pairs)) != len(pairs) or min(size for _, size in pairs) < 1:
        raise ValueError("thresholds must start at 0 and rise, and each batch must be positive")
    return pairs


def _amount(text: str) -> int:
    factor = _SUFFIXES.get(text[-1:].upper())
    return int(float(text[:-1]) * factor if factor else float(text))


def to_steps(thresholds: Sequence[tuple[int, int]]) -> Ramp:
    """(first optimizer step, batch) pairs. A size that one step leaps over is never used."""
    pairs = [(0, thresholds[0][1])]
    consumed = 0
    for threshold, size in thresholds[1:]:
        first, current = pairs[-1]
        steps = max(0, -((consumed - threshold) // current))
        consumed += steps * current
        if not steps:
            pairs.pop()
        pairs.append((first + steps, size))
    return tuple(pair for index, pair in enumerate(pairs) if not index or pair[1] != pairs[index - 1][1])


def steps_to_consume(ramp: Ramp, samples: int) -> int:
    """The fewest optimizer steps that consume at least `samples`."""
    consumed = 0
    for (first, size), (end, _) in zip(ramp, (*ramp[1:], (None, None)), strict=True):
        steps = max(0, -((consumed - samples) // size))
        if end is None or first + steps <= end:
            break
        consumed += (end - first) * size
    return first + steps


def samples_at(ramp: Ramp, iterations: float) -> float:
    """The samples of a number of iterations that need not be whole."""
    whole = max(0, int(iterations))
    before = samples_before(ramp, whole)
    return before + (iterations - whole) * (samples_before(ramp, whole + 1) - before)


def rampup_iterations(ramp: Ramp, ramp_samples: int, samples: int, *, stops_early: bool) -> int:
    """The iterations for `--train-samples` under `--rampup-batch-size`.

    Releases before 0.9 count the whole ramp even where the run is shorter, and take the excess off again.
    """
    steps = steps_to_consume(ramp, (min(ramp_samples, samples) if stops_early else ramp_samples) + 1)
    rest = (samples - samples_before(ramp, steps)) // ramp[-1][1]
    return max(0, steps + (max(0, rest) if stops_early else rest))
