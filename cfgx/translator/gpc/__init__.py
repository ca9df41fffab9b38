"""ColossalAI's legacy engine: a gpc.config, the launch that names it, and the script that it configures."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import Word

_ENGINE = (
    r"\b(?:colossalai(?:\.legacy)?|legacy)\.initialize\s*\("
    r"|^\s*from\s+colossalai(?:\.legacy)?(?:\.initialize)?\s+import\s.*\binitialize\b"
)
_SECTION = r"^(?:parallel|fp16|zero)\s*(?::[^=\n]+)?=\s*(?:dict\(|\{)"
_SECTION_STARTS = ("\nparallel", "\nfp16", "\nzero")
_LIBRARY_KEY = r"^(?:clip_grad_norm|gradient_accumulation|gradient_handler|NUM_MICRO_BATCHES)\s*="
_CONVENTION = r"^(?:\w*BATCH_SIZE|NUM_EPOCHS|TRAIN_ITERS)\s*=|^CONFIG\s*=\s*dict\("
_NESTED = r"\bAMP_TYPE\b|\bparallel[\"']?\s*[=:]\s*(?:dict\(|\{)\s*[\"']?(?:tensor|pipeline|data)\b"
_PROGRAM = r"^(?:def|class|async def) \w|__main__"
_JSON = (
    r'"method"\s*:\s*"colossalai"|"parallel"\s*:\s*\{\s*"(?:tensor|pipeline|data)"|"tensor_placement_policy"'
)
_CONFIG_FLAGS = ("--config", "--config-file", "--config-path", "--cfg")


def detect(job: Job) -> int:
    if job.kind == "python":
        return 95 if uses_engine(job.source.text) else config_score(job.source.text)
    if job.kind == "json":
        return 92 if re.search(_JSON, job.source.text) else 0
    return max((launch_score(job, launch) for launch in job.launches), default=0)


@lru_cache(maxsize=16)  # every launch of a script asks again
def uses_engine(text: str) -> bool:
    if "colossalai" not in text or not re.search(r"initialize\b", text):
        return False
    return bool(re.search(_ENGINE, _code(text), re.MULTILINE))


def config_score(text: str) -> int:
    """How surely a Python file is a gpc.config. It stays below the train script that it configures."""
    # Every Python file of a repository comes here, and a plain search is far quicker than a pattern.
    if ("\ndef " in text or "\nclass " in text) and not any(name in f"\n{text}" for name in _SECTION_STARTS):
        return 0
    code = _code(text)
    if re.search(_PROGRAM, code, re.MULTILINE):
        return 55 if "colossalai" in code and re.search(_SECTION, code, re.MULTILINE) else 0
    if re.search(f"{_SECTION}|{_NESTED}", code, re.MULTILINE):
        return 75
    if not re.search(f"{_LIBRARY_KEY}|{_CONVENTION}", code, re.MULTILINE):
        return 0
    # Any project may keep a BATCH_SIZE in a file of constants.
    return 50 if re.search(f"{_LIBRARY_KEY}|colossalai|titans", code, re.MULTILINE) else 40


def launch_score(job: Job, launch: Launch) -> int:
    script = job.script(launch)
    if script is not None and uses_engine(script.text):
        return 92
    word = config_word(launch)
    if word is None or (script is not None and "colossalai" not in script.text):
        return 0
    path = job.shell.locate(word, launch.folder)
    config = job.files.read(path) if path and path.endswith(".py") else None
    if config is not None:
        return 80 if config_score(config.text) else 0
    if word.shown.endswith(".py"):
        return 60 if launch.launcher == "colossalai" or script is not None else 30
    return 0


def config_word(launch: Launch) -> Word | None:
    """The argument that names the launch's config."""
    return launch.argument(*_CONFIG_FLAGS)


def _code(text: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", text)
