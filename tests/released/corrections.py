"""Values that a release read wrongly from a folder that it wrote. The stored files never change."""

# These jobs leave Megatron's fused GELU on, and that kernel computes the tanh form.
_CORRECTED = {
    ("0.1.0", "odd-curve--megatron"): {"model.activation": "gelu-tanh"},
    ("0.1.0", "ramp-coupled--megatron"): {"model.activation": "gelu-tanh"},
}


def right_plan(folder, stored):
    return stored["plan"] | _CORRECTED.get((folder.parents[1].name, folder.name), {})
