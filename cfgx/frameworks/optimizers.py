"""The optimizer classes of PyTorch, Apex, DeepSpeed, ColossalAI and Transformers, and what each computes."""

import re
from functools import cache
from typing import NamedTuple

from cfgx.schemas.keys import Key, schema


class OptimizerClass(NamedTuple):
    """What one library's class computes, and where the key tables hold its arguments."""

    algorithm: str
    """As `optimizer.name` of the Plan."""
    table: str
    owner: str
    """The class in that key table that has the same arguments."""
    decoupled: bool | tuple[str, ...] = False
    """Whether weight decay is decoupled, or the spellings of the argument that says so, the latest first."""
    own_defaults: tuple[tuple[str, float], ...] = ()
    """Where its defaults differ from those of `owner`."""
    adds_eps_before_bias_correction: bool = False
    ignores_unknown_keywords: bool = False
    speed_keywords: tuple[str, ...] = ()
    """Keywords that `owner` lacks, and that have no bearing on the result."""

    def arguments(self) -> list[Key]:
        """Those of the latest release, with their defaults. The positional ones come first, in order."""
        own = dict(self.own_defaults)
        keys = schema(self.table).arguments(self.owner)
        return [key._replace(default=own.get(key.dest, key.default)) for key in keys]


_FUSED_ADAM = OptimizerClass("adam", "torch", "deepspeed.ops.adam.FusedAdam", ("adam_w_mode",))
_FUSED_SGD = OptimizerClass("sgd", "colossalai", "FusedSGD")
_FUSED_LAMB = OptimizerClass("lamb", "colossalai", "FusedLAMB", ("adam_w_mode",))
CLASSES = {
    ("torch", "Adam"): OptimizerClass("adam", "torch", "torch.optim.Adam", ("decoupled_weight_decay",)),
    ("torch", "AdamW"): OptimizerClass("adam", "torch", "torch.optim.AdamW", True),
    ("torch", "SGD"): OptimizerClass("sgd", "torch", "torch.optim.SGD"),
    ("torch", "Adagrad"): OptimizerClass("adagrad", "torch", "torch.optim.Adagrad"),
    ("apex", "FusedAdam"): _FUSED_ADAM._replace(speed_keywords=("capturable", "master_weights")),
    ("apex", "FusedSGD"): _FUSED_SGD._replace(speed_keywords=("materialize_master_grads", "set_grad_none")),
    ("apex", "FusedLAMB"): _FUSED_LAMB,
    ("deepspeed", "FusedAdam"): _FUSED_ADAM,
    ("deepspeed", "DeepSpeedCPUAdam"): OptimizerClass(
        "adam", "torch", "deepspeed.ops.adam.DeepSpeedCPUAdam", ("adamw_mode",)
    ),
    ("deepspeed", "DeepSpeedCPUAdagrad"): OptimizerClass(
        "adagrad", "torch", "deepspeed.ops.adagrad.DeepSpeedCPUAdagrad"
    ),
    ("deepspeed", "FusedLamb"): OptimizerClass("lamb", "torch", "deepspeed.ops.lamb.FusedLamb", True),
    ("deepspeed", "FusedLion"): OptimizerClass("lion", "torch", "deepspeed.ops.lion.FusedLion", True),
    ("deepspeed", "DeepSpeedCPULion"): OptimizerClass(
        "lion", "torch", "deepspeed.ops.lion.DeepSpeedCPULion", True
    ),
    ("colossalai", "HybridAdam"): OptimizerClass(
        "adam", "colossalai", "HybridAdam", ("adamw_mode",), ignores_unknown_keywords=True
    ),
    ("colossalai", "CPUAdam"): OptimizerClass("adam", "colossalai", "CPUAdam", ("adamw_mode",)),
    ("colossalai", "FusedAdam"): OptimizerClass(
        "adam", "colossalai", "FusedAdam", ("adamw_mode", "adam_w_mode")
    ),
    ("colossalai", "FusedSGD"): _FUSED_SGD,
    ("colossalai", "FusedLAMB"): _FUSED_LAMB,
    ("colossalai", "Lamb"): OptimizerClass("lamb", "colossalai", "Lamb", True),
    ("transformers", "AdamW"): OptimizerClass(
        "adam",
        "torch",
        "torch.optim.AdamW",
        True,
        own_defaults=(("eps", 1e-6), ("weight_decay", 0.0)),
        adds_eps_before_bias_correction=True,
    ),
}
"""By package and class name, since each class can be imported from several modules."""

_ELEMENTWISE = frozenset(
    {"adadelta", "adagrad", "adam", "adamax", "asgd", "lion", "nadam", "radam", "rmsprop", "rprop", "sgd"}
)
_WHOLE_TENSOR_WORDS = "lamb|lars|muon|adafactor|shampoo|soap|galore|novograd|came|lbfgs"


def listed_class(qualified_name: str) -> OptimizerClass | None:
    """The row of `CLASSES` for a name such as `torch.optim.AdamW`."""
    return CLASSES.get((qualified_name.partition(".")[0], qualified_name.rpartition(".")[2]))


def optimizer_class(qualified_name: str) -> OptimizerClass:
    """What any class computes. For one that is not listed, the algorithm goes by the class's own name."""
    if listed := listed_class(qualified_name):
        return listed
    package, name = qualified_name.partition(".")[0], qualified_name.rpartition(".")[2]
    if package == "colossalai":
        return OptimizerClass(name.lower(), "colossalai", name)
    if package == "torch":
        return OptimizerClass(name.lower(), "torch", f"torch.optim.{name}")
    # A project's own `AdamW` need not be Adam, so it must not pass for the Plan's `adam` or `sgd`.
    return OptimizerClass(qualified_name, "torch", qualified_name)


@cache
def common_arguments(algorithm: str) -> frozenset[str]:
    """The arguments that every listed class of the algorithm takes, under the same name."""
    names = [
        {key.dest for key in each.arguments()} for each in CLASSES.values() if each.algorithm == algorithm
    ]
    return frozenset(set.intersection(*names) if names else ())


def is_elementwise(algorithm: str) -> bool:
    """Whether it is known to update each weight by itself, so that ZeRO's flat shards change nothing."""
    return algorithm in _ELEMENTWISE


def is_named_like_whole_tensor_optimizer(class_name: str) -> bool:
    """Whether a class of any library is named after an algorithm that needs whole tensors, as LAMB does.

    This is not the opposite of `is_elementwise`: a class that cfgx has never heard of is neither.
    """
    return re.search(_WHOLE_TENSOR_WORDS, class_name, re.IGNORECASE) is not None
