"""Random Megatron jobs: a sound one with a handful of features, and then up to two slips.

A slip need not break the job, and features may clash by themselves; only the real Megatron says which.
"""

from __future__ import annotations

import shlex
from random import Random
from typing import Any

from scripts.differential.harness import Case, Suite

Flags = dict[str, Any]
TP, PP, CP, EP = (
    f"{kind}-parallel-size" for kind in ("tensor-model", "pipeline-model", "context", "expert-model")
)
PER_CHUNK, CHUNKS = "num-layers-per-virtual-pipeline-stage", "num-virtual-stages-per-pipeline-rank"
_NO_DROPOUT = "--hidden-dropout 0 --attention-dropout 0"

# Each line is a set of flags that work together.
FEATURES = f"""
--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear {_NO_DROPOUT}
--use-rotary-position-embeddings --rotary-base 500000 --no-position-embedding
--position-embedding-type rope --rotary-percent 0.5 --no-rope-fusion
--position-embedding-type rope --mtp-num-layers 1
--squared-relu --no-bias-gelu-fusion
--untie-embeddings-and-output-weights --init-method-std 0.01
--add-qkv-bias --qk-layernorm --norm-epsilon 1e-6
--apply-layernorm-1p --attention-softmax-in-fp32
--use-distributed-optimizer
--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather
--use-distributed-optimizer --use-precision-aware-optimizer --exp-avg-dtype bf16 --exp-avg-sq-dtype bf16
--use-distributed-optimizer --use-precision-aware-optimizer --optimizer-cpu-offload
--use-distributed-optimizer --fp8-format hybrid --fp8-param-gather
--fp8-format e4m3 --fp8-recipe tensorwise --first-last-layers-bf16
--fp8-format hybrid --fp8-amax-history-len 1024 --fp8-amax-compute-algo max
--recompute-granularity full --recompute-method uniform --recompute-num-layers 1
--recompute-granularity full --recompute-method block --recompute-num-layers 2
--recompute-granularity selective --recompute-modules core_attn mlp
--recompute-activations
--weight-decay 0.1 --clip-grad 1.0 --adam-beta1 0.9 --adam-beta2 0.95 --adam-eps 1e-8
--weight-decay-incr-style linear --start-weight-decay 0.01 --end-weight-decay 0.1
--save out --save-interval 500 --load out
--save out --save-interval 500 --save-retain-interval 2000 --ckpt-format torch_dist
--save out --save-interval 500 --async-save --use-persistent-ckpt-worker
--load base --finetune --no-load-optim --no-load-rng
--load out --override-opt_param-scheduler
--eval-iters 10 --eval-interval 1000 --log-interval 10 --log-throughput
--seed 42 --num-workers 4 --distributed-timeout-minutes 60
--use-flash-attn --use-mcore-models
--attention-backend fused --transformer-impl transformer_engine
--cross-entropy-loss-fusion --calculate-per-token-loss
--accumulate-allreduce-grads-in-fp32 --no-masked-softmax-fusion
--eod-mask-loss --reset-position-ids --dataloader-type cyclic
--manual-gc --manual-gc-interval 100 --empty-unused-memory-level 1
--make-vocab-size-divisible-by 64 --tensorboard-dir logs
--profile --profile-step-start 5 --profile-step-end 7
""".strip().splitlines()
EXPERT_FEATURES = """
--moe-router-topk 1 --moe-router-pre-softmax
--moe-router-score-function sigmoid --moe-router-enable-expert-bias
--moe-router-num-groups 4 --moe-router-group-topk 2
--moe-token-dispatcher-type alltoall --moe-shared-expert-intermediate-size 1024 --moe-shared-expert-overlap
--moe-expert-capacity-factor 1.25 --moe-pad-expert-input-to-capacity
--moe-token-dispatcher-type flex --moe-enable-deepep
--moe-aux-loss-coeff 0.01 --moe-router-load-balancing-type seq_aux_loss
--moe-ffn-hidden-size 1536 --moe-grouped-gemm --moe-permute-fusion
--multi-latent-attention --q-lora-rank 512 --kv-lora-rank 256 --position-embedding-type rope --rope-type yarn
""".strip().splitlines()
# Each is added to a job without regard to the rest.
ADDITIONS = f"""
--fp16, --bf16, --sequence-parallel, --tp-comm-overlap, --overlap-param-gather, --overlap-grad-reduce,
--optimizer-cpu-offload, --fp8-param-gather, --fp16-lm-cross-entropy, --fp32-residual-connection,
--use-torch-fsdp2, --use-megatron-fsdp, --ckpt-format fsdp_dtensor, --ckpt-format torch,
--ckpt-format torch_dcp, --recompute-granularity full, --recompute-granularity selective,
--recompute-activations, --recompute-method block, --recompute-num-layers 1, --distribute-saved-activations,
--moe-layer-recompute, --cpu-offloading-num-layers 2, --checkpoint-activations,
--activations-checkpoint-method uniform, --layernorm-epsilon 1e-5, --DDP-impl local, --data-impl mmap,
--batch-size 4, --warmup 0.01, --model-parallel-size 2, --no-query-key-layer-scaling, --use-legacy-models,
--no-async-tensor-model-parallel-allreduce, --zero-stage 1, --local_rank 0, --gradient-accumulation-steps 4,
--learning-rate 1e-4, --epochs 3, --rampup-batch-size 16 16 1000, --optimizer adamw, --optimizer sgd,
--optimizer muon, --normalization rmsnorm, --lr-decay-style WSD, --lr-decay-style polynomial,
--position-embedding-type alibi, --position-embedding-type mrope, --seed 0, --train-samples 100000,
--train-iters 10, --train-iters 1e4, --lr-decay-samples 50000, --lr-decay-iters 100,
--lr-warmup-samples 1000, --lr-warmup-iters 2000, --lr-warmup-fraction 0.1, --lr-warmup-fraction 1.0,
--min-lr 1e-2, --lr-warmup-init 1e-2, --lr-warmup-init 1e-7, --max-steps 500, --weight-decay -0.1,
--start-weight-decay 0.05, --weight-decay-incr-style cosine, --use-checkpoint-opt_param-scheduler,
--group-query-attention, --group-query-attention 8, --num-query-groups 3, --bf16 true, --kv-channels 128,
--no-position-embedding, --squared-relu, --swiglu, --multi-latent-attention, --rope-type yarn,
--mtp-num-layers 1, --rotary-interleaved, --rotary-base 1e6, --encoder-seq-length 512,
--encoder-num-layers 12, --{PER_CHUNK} 2, --{PER_CHUNK} 5, --{CHUNKS} 2, --no-overlap-p2p-communication,
--decoder-first-pipeline-num-layers 3, --decoder-last-pipeline-num-layers 2,
--account-for-embedding-in-pipeline-split, --account-for-loss-in-pipeline-split,
--defer-embedding-wgrad-compute, --{EP} 2, --moe-router-topk 1, --moe-router-enable-expert-bias,
--moe-ffn-hidden-size 1024, --moe-pad-expert-input-to-capacity, --moe-enable-deepep,
--moe-token-dispatcher-type allgather, --moe-router-group-topk 2, --moe-router-load-balancing-type sinkhorn,
--overlap-moe-expert-parallel-comm, --main-grads-dtype bf16, --exp-avg-dtype fp16, --grad-reduce-in-bf16,
--first-last-layers-bf16, --data-path corpus, --train-data-path corpus, --mock-data, --async-save,
--save out, --save-retain-interval 750, --eval-global-batch-size 20, --eval-micro-batch-size 3,
--decrease-batch-size-if-needed, --deterministic-mode, --cp-comm-type a2a+p2p,
--hierarchical-context-parallel-sizes 2 2, --use-checkpoint-args, --overlap-param-gather-with-optimizer-step,
--data-parallel-sharding-strategy optim, --load-main-params-from-ckpt
""".replace("\n", " ").split(", ")  # fmt: skip


def _parse(text: str) -> Flags:
    pairs = (piece.strip().partition(" ") for piece in f" {text}".split(" --")[1:])
    return {name: value or True for name, _, value in pairs}


def _sound_job(rng: Random) -> tuple[Flags, int]:
    tensor, stages, context = (
        rng.choice([1, 1, 2, 4, 8]),
        rng.choice([1, 1, 2, 4]),
        rng.choice([1, 1, 1, 2, 4]),
    )
    data, micro, heads = rng.choice([1, 2, 4, 8]), rng.choice([1, 2, 4]), rng.choice([16, 24, 32, 40, 64])
    length = rng.choice([512, 2048, 4096, 8192])
    flags: Flags = {
        "num-layers": stages * rng.choice([4, 6, 8]),
        "hidden-size": heads * rng.choice([64, 128]),
        "num-attention-heads": heads,
        "seq-length": length,
        "max-position-embeddings": length * rng.choice([1, 1, 2]),
        "micro-batch-size": micro,
        "global-batch-size": micro * data * stages * rng.choice([1, 2, 8]),
        **{
            name: size
            for name, size in ((TP, tensor), (PP, stages), (CP, context))
            if size > 1 or rng.random() < 0.5
        },
        **_parse(
            rng.choice(["--bf16", "--bf16", "--bf16", "--fp16", "--fp16 --initial-loss-scale 65536", ""])
        ),
        **_parse(rng.choice(["--mock-data", "--data-path corpus --split 98,2,0"])),
        **_parse("--tokenizer-type NullTokenizer --vocab-size 32000"),
        **_schedule(rng),
    }
    if tensor > 1:
        flags |= _parse(rng.choice(["", "--sequence-parallel", "--sequence-parallel --tp-comm-overlap"]))
    if stages > 1:
        flags |= _parse(rng.choice(["", "", *_cuts(flags["num-layers"], stages)]))
    if rng.random() < 0.25:
        flags |= {
            "num-experts": rng.choice([8, 16, 64]),
            EP: rng.choice([n for n in (1, 2, 4) if data % n == 0]),
        }
        flags |= _parse(
            " ".join(["--disable-bias-linear --sequence-parallel", *rng.sample(EXPERT_FEATURES, 2)])
        )
    if rng.random() < 0.35 and "multi-latent-attention" not in flags:
        flags |= {"group-query-attention": True, "num-query-groups": rng.choice([2, 4, 8])}
    for feature in rng.sample(FEATURES, rng.randint(2, 7)):
        flags |= _parse(feature)
    if stages == 1 and rng.random() < 0.15:
        own = "--use-megatron-fsdp --ckpt-format fsdp_dtensor --megatron-fsdp-main-grads-dtype fp32"
        torch = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights"
        flags |= _parse(rng.choice([own, torch]))
    if "train-iters" in flags and rng.random() < 0.08:
        batch = flags.pop("global-batch-size")
        flags["step-batch-size-schedule"] = shlex.quote(f"0:{batch} 1M:{batch * rng.choice([2, 3])}")
    return flags, tensor * stages * context * data


def _cuts(layers: int, stages: int) -> list[str]:
    share = layers // stages
    layout = shlex.quote("E" + "|".join([f"t*{share}"] * stages) + "L")
    return [
        f"--{PER_CHUNK} 2",
        f"--{CHUNKS} 2",
        f"--num-layers {layers - 1} --decoder-last-pipeline-num-layers {share - 1}",
        f"--num-layers {layers - 2} --account-for-embedding-in-pipeline-split "
        "--account-for-loss-in-pipeline-split",
        f"--pipeline-model-parallel-layout {layout}",
    ]


def _schedule(rng: Random) -> Flags:
    unit, scale = rng.choice([("iters", 1), ("iters", 1), ("samples", 1024)])
    run = rng.choice([1000, 5000, 100_000]) * scale
    style = rng.choice(["cosine", "cosine", "linear", "constant", "inverse-square-root", "WSD"])
    flags: Flags = {
        f"train-{unit}": run,
        "lr": rng.choice(["3e-4", "1e-4", "0.001"]),
        "lr-decay-style": style,
    }
    flags |= rng.choice([{}, {f"lr-warmup-{unit}": 100 * scale}, {"lr-warmup-fraction": 0.01}])
    flags |= rng.choice([{}, {f"lr-decay-{unit}": run * 9 // 10}])
    flags |= rng.choice([{}, {"min-lr": "1e-5"}])
    return flags | ({f"lr-wsd-decay-{unit}": run // 10} if style == "WSD" else {})


def _slip(rng: Random, flags: Flags, world: int) -> int:
    kind, name = rng.random(), rng.choice(list(flags))
    if kind < 0.45:
        flags |= _parse(rng.choice(ADDITIONS).strip())
    elif kind < 0.72:
        name = rng.choice([name for name, value in flags.items() if str(value).isdigit()])
        size = int(flags[name])
        flags[name] = rng.choice([size + 1, size + 2, size * 2, size * 3, size // 2 or 3, size * 3 // 4 or 5])
    elif kind < 0.88:
        del flags[rng.choice([name for name in flags if name not in ("tokenizer-type", "vocab-size")])]
    elif kind < 0.94:
        at = rng.randrange(1, len(name))
        spelling = rng.choice([name.replace("-", "_"), name[:at] + name[at + 1 :], name[:-1], name + "s"])
        flags[spelling] = flags.pop(name)
    else:
        return rng.choice([world * 2, world * 3, world + 2, world // 2 or 3])
    return world


def _fails_after_validation(flags: Flags, world: int) -> bool:
    """Whether the job fails only in its process groups, its model or its first step."""

    def size(name: str, default: int = 1) -> int:
        return int(flags[name]) if str(flags.get(name)).isdigit() else default

    tensor, stages, context, experts = size(TP), size(PP), size(CP), size("num-experts", 0)
    split = tensor > 1 and "sequence-parallel" in flags
    data = max(1, world // (tensor * stages * context))
    batch = size("global-batch-size", size("micro-batch-size") * data)
    batches, rest = divmod(batch, size("micro-batch-size") * data)
    interleaves = stages > 1 and any(name in flags for name in (PER_CHUNK, CHUNKS))
    ramps = "step-batch-size-schedule" in flags
    sharded = "use-distributed-optimizer" in flags or "use-megatron-fsdp" in flags
    return any(
        (
            interleaves and (ramps or (not rest and batches % stages)),
            interleaves and size("num-layers") % stages == 0 and size("num-layers") // stages % size(CHUNKS),
            CHUNKS in flags and size("num-layers") % stages,
            experts and tensor > 1 and not split,
            experts and world % (tensor * stages * size(EP)),
            experts and size("moe-router-topk") > experts,
            experts and size("moe-ffn-hidden-size", 0) % tensor,
            split and size("seq-length", 0) % (tensor * context),
            "use-precision-aware-optimizer" in flags and not sharded,
            size("hidden-dropout", 0) > 1 or size("attention-dropout", 0) > 1,
        )
    )


def generate(rng: Random) -> Case:
    flags, world = _sound_job(rng)
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        world = _slip(rng, flags, world)
    if _fails_after_validation(flags, world):
        return generate(rng)
    shards = "use-megatron-fsdp" in flags or "use-torch-fsdp2" in flags
    export = "export CUDA_DEVICE_MAX_CONNECTIONS=1\n" if rng.random() < (0.15 if shards else 0.9) else ""
    words = [f"--{name}" if value is True else f"--{name} {value}" for name, value in flags.items()]
    rng.shuffle(words)
    return Case(
        {"train.sh": f"{export}torchrun --nproc_per_node {world} pretrain_gpt.py {' '.join(words)}\n"}, world
    )


SUITE = Suite("megatron", generate, "megatron_oracle.py")
