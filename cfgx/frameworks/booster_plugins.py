"""The one choice of Booster's plugin, for `convert` and `codemod`. It is also copied into repositories."""


def data_parallel_plugin(stage: int, half: bool, offloads: bool, suits_gemini: bool) -> str:
    """The plugin for a ZeRO stage. `half` says that the weights are in 16 bits."""
    if stage == 3 and half and suits_gemini:
        return "GeminiPlugin"
    if stage or offloads:
        return "LowLevelZeroPlugin"
    return "HybridParallelPlugin" if half else "TorchDDPPlugin"
