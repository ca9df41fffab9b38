"""The small jobs on the rules' pages. They differ only in their last line."""

from __future__ import annotations

from cfgx.checks.rule import Example

_LINES = (
    ("--num-layers 12", "--hidden-size 768", "--num-attention-heads 12"),
    ("--seq-length 1024", "--max-position-embeddings 1024"),
    ("--mock-data", "--tokenizer-type NullTokenizer", "--vocab-size 32000"),
    ("--micro-batch-size 2", "--global-batch-size 64", "--bf16"),
    ("--train-iters 10000", "--lr 3e-4", "--lr-decay-style cosine"),
)
_EXPORT = "export CUDA_DEVICE_MAX_CONNECTIONS=1\n"
_TORCHRUN = "torchrun --nproc_per_node 8"


def script(flags: str, without: str = "", start: str = _TORCHRUN) -> str:
    left_out = {*flags.split(), *without.split()}
    lines = [" ".join(flag for flag in line if flag.partition(" ")[0] not in left_out) for line in _LINES]
    export = _EXPORT if start == _TORCHRUN and ("--tensor-model" in flags or "--context" in flags) else ""
    return export + " \\\n  ".join(filter(None, [f"{start} pretrain_gpt.py", *lines, flags])) + "\n"


def example(bad: str, good: str, *, without: str = "", release: str = "0.21.0") -> Example:
    return Example("train.sh", script(bad, without), script(good, without), f"megatron@{release}")


def deepspeed_example(bad: str, good: str, config: str, good_config: str | None = None) -> Example:
    def job(flags: str, more: str) -> str:
        text = f'{{"train_micro_batch_size_per_gpu": 2, "bf16": {{"enabled": true}},\n {more}}}'
        flags = f"--data-path corpus --deepspeed --deepspeed_config ds.json {flags}".strip()
        return f"cat > ds.json <<EOF\n{text}\nEOF\n" + script(
            flags, "--mock-data --bf16" if "--fp16" in flags else "--mock-data", "deepspeed --num_gpus 8"
        )

    return Example("train.sh", job(bad, config), job(good, good_config or config), "megatron@mds")
