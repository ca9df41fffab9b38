"""The changes that a run on a CPU cannot settle, and what the framework's source says of them.

A pattern matches the start of `CHANGE in BASE`, up to a space.
"""

import re

UNBUILT = {
    "kernel choice": (
        r"--attention-backend|--flash-attention-version|--transformer-impl|--rmsnorm-impl|--deterministic-mode"
        r"|--no-(bias-dropout|bias-swiglu|gradient-accumulation|masked-softmax|rope)-fusion"
        r"|--no-persist-layer-norm|--fused-residual-rmsnorm|--use-transformer-engine-op-fuser"
        r"|--moe-(permute|router)-fusion|--no-moe-grouped-gemm|--moe-use-grouped-tensor"
        r"|--use-grouped-gemm-for-shared-expert|--cuda-graph-impl|--enable-cuda-graph"
    ),
    "communication": (
        r"--(no-)?tp-comm-[\w-]+|--symmetric-ar-type|--attention-cp-layout|--moe-token-dispatcher-type"
        r"|--expert-(model|tensor)-parallel-[\w-]+|--overlap-dispatch-backward-with-experts-wgrad"
    ),
    "where the weights are made, from the same distribution": (
        r"--use-cpu-initialization|--init-model-with-meta-device"
    ),
    "rounding only": r"--apply-query-key-layer-scaling|--output-logit-dtype",
    "a norm's weight is stored less 1, and takes no weight decay": r"--apply-layernorm-1p",
    "tunes a feature that is off": (
        r"--fp8-(amax-compute-algo|amax-history-len|interval|margin|recipe)"
        r"|--window-attn-skip-freq \S+ in (gpt2|qwen3_moe|deepseek_v3|bert)"
    ),
    "latent attention has its own head sizes and rotation": (
        r"(--kv-channels \S+|--position-embedding-type none) in deepseek_v3"
    ),
    "Megatron stops as it builds the model": (
        r"--mtp-hsm|--mtp-hybrid-override-pattern|--position-embedding-type yarn in deepseek_v3"
    ),
    "logging, checks and storage": r"--config-logger-dir|--log-max-attention-logit|--test-mode|--enable-msc",
    "data: cfgx says that it takes --vocab-size for the tokenizer's size": r"--tokenizer-type",
}
"""By the reason, the changes that cannot be built on a CPU, or that a GPU's kernels read."""

EQUIVALENT = {
    "reorders the query and key weights, as tests/models/test_against_megatron.py shows": (
        r"--rotary-interleaved|rope_interleave"
    ),
}
"""By the reason, the changes that differ on weights of the same name, and still train the same."""


def reason_for(change: str, verdict: str) -> str | None:
    table = UNBUILT if verdict == "unbuilt" else EQUIVALENT
    return next((why for why, pattern in table.items() if re.match(f"(?:{pattern})(?: |$)", change)), None)
