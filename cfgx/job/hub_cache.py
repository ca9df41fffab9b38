"""A model's config.json in the local cache of the Hugging Face Hub. Nothing is downloaded."""

from __future__ import annotations

import os
import re

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"(?:\w[\w.-]*/)?\w[\w.-]*", name) is not None and not name.endswith(".json")


def cached_config(name: str | None, files: Files) -> str | None:
    """The path of the config of a model such as `Qwen/Qwen3-8B`, at its main branch."""
    if name is None or not is_hub_name(name):
        return None
    folder = os.path.join(_cache_folder(), "--".join(("models", *name.split("/"))))
    commit = files.read(os.path.join(folder, "refs", "main"))
    path = commit and os.path.join(folder, "snapshots", commit.text.strip(), "config.json")
    return path if path and files.is_file(path) else None


def named_config(name: str, files: Files) -> str:
    """For what `--model` names, where it is no file or folder."""
    path = cached_config(name, files)
    if path is None and files.disk and is_hub_name(name):
        message = "there is no such file or folder, and no such model in the Hugging Face cache"
        hint = f"Check the path. For a model on the Hub, run `hf download {name} config.json`."
        raise CfgxError("no-such-file", message, Position(name), hint)
    return path or name


def _cache_folder() -> str:
    given = os.environ.get
    home = given("HF_HOME") or os.path.join(given("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return os.path.expanduser(
        given("HF_HUB_CACHE") or given("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    )
