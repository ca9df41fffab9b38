"""What a train script's own argument may change, as far as its name tells."""

from __future__ import annotations

import re

from cfgx.base.patterns import lazy_pattern
from cfgx.schemas.parts import Part
from cfgx.translator.reading import Setting

_MODEL_NAMES = lazy_pattern(
    r"(?:base_|pretrained_)?model(?:_(?:name_or_path|name|path|id|type|size))?|config_name"
)
_STARTS = lazy_pattern(r"resume|(?:^|_)load(?:_|$)|continue_training")
_DATA = lazy_pattern(r"data|corpus|tokeniz|template|packing|(?:train|input)_(?:file|dir|path)")
# A script's own argument of such a name changes what is reported, the speed, or what the Plan holds.
_HARMLESS = lazy_pattern(
    r"(?:^|_)(?:log(?:s|ging|ger|dir)?|save\w*|out(?:put)?_?(?:dir|path|file)|output$|eval\w*|valid\w*|val|test"
    r"|report\w*|print|plot|verbose|debug|profil\w+|wandb|tensorboard|tb|swanlab|project|(?:run|exp|job)_name"
    r"|cache|workers|proc|port|addr|host|(?:hf|auth|hub)_token|trust|local_rank|world_size|gpus?|nodes?|backend"
    r"|flash|attn_implementation|liger|fused|compile|seed|batch(?!_norm)|bs|mbs|micro\w*|accum\w*|gas|plugin"
    r"|zero\d?(?!_init)|offload|placement|shard\w*|[tpdse]p|parallel(?!_(?:res|attn|block))|checkpointing"
    r"|(?:grad|gradient)_(?:checkpoint|ckpt)|deepspeed|ds|dtype|(?:checkpoint|ckpt)_(?:interval|freq|dir))(?:_|$)"
)


def part_of(name: str) -> Part | None:
    """The part that a script's own argument may change. One that tells nothing counts as the recipe's."""
    if _MODEL_NAMES.fullmatch(name):
        return "model"
    if _STARTS.search(name) and "bit" not in name:
        return "state"
    if _HARMLESS.search(name.lower()) and not re.search(r"dropout|lora", name):
        return None
    return "data" if _DATA.search(name) else "recipe"


def is_place(name: str) -> bool:
    """Whether the argument says where something is, so that another value may still mean the same."""
    return "shuffle" not in name and bool(re.search(r"path|file|dir|folder|(?:model|data|datasets?)$", name))


def names_data(name: str) -> bool:
    """Whether an argument about the data says which data it is, by its place or by its name on a hub."""
    return name in ("dataset_name", "dataset_mixture") or (is_place(name) and "template" not in name)


def is_about_data(setting: Setting) -> bool:
    """Whether it chooses the samples, and the Plan has no key for it."""
    if setting.is_own and setting.role == "outside":
        return part_of(setting.name.lstrip("-").replace("-", "_")) == "data"
    return setting.role == "data"
