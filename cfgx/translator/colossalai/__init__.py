"""ColossalAI's Booster interface, and the wrappers that came before it."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cfgx.job.job import Job

_WRAPS = (
    r"\b(?:Booster|zero_(?:model|optim)_wrapper|GeminiDDP|ZeroDDP|(?:LowLevel)?ZeroOptimizer"
    r"|Gemini(?:Adam)?Optimizer|(?:Gemini|LowLevelZero|(?:Moe)?HybridParallel|TorchDDP|TorchFSDP)Plugin)\s*\("
    r"|\.boost\s*\(|^\s*from\s+colossalai\.booster\b"
)
_WORDS = ("Booster", ".boost", "zero_", "Gemini", "Zero", "Plugin")
"""Each match of the pattern above holds one of these, which are far quicker to search for."""
_MIGRATED = (
    r"(?m)^\s*from [\w.]*booster_setup(?:_\d+)? import (?:\([^)]*|.*)\b(?:initialize|add_config_arguments)\b"
)
"""A DeepSpeed script on the engine that the codemod writes. It keeps its config and its flags."""
_ENGINE = r"\bcolossalai(?:\.legacy)?\.initialize\s*\("
_CONFIG = r"^(?:parallel|fp16|zero)\s*=\s*(?:dict\(|\{)"


def detect(job: Job) -> int:
    if job.kind == "python":
        return score(job.source.text)
    best = 0
    for launch in job.launches:
        script = job.script(launch)
        if script is not None:
            best = max(best, min(score(script.text), 90))
        elif launch.launcher == "colossalai":
            best = max(best, 40)
    return best


@lru_cache(maxsize=16)  # every launch of a script asks again
def score(text: str) -> int:
    """How surely a Python file trains through a Booster or a ZeRO wrapper."""
    if "booster_setup" in text and "load_config" not in text and re.search(_MIGRATED, text):
        return 90
    if ("colossalai" not in text and ".boost" not in text) or not any(word in text for word in _WORDS):
        return 0
    code = re.sub(r"(?m)^\s*#.*", "", text)
    if re.search(r"\bBooster\s*\(", code) and "colossalai" in code:
        return 95
    if re.search(_ENGINE, code) or re.search(_CONFIG, code, re.MULTILINE):
        return 0
    if re.search(_WRAPS, code, re.MULTILINE):
        return 85 if "colossalai" in code else 30
    return 0
