"""Every direction at full size: the real target accepts the output, and the real schedulers agree."""

import pytest

from tests.conversions.features import (
    BF16,
    FP16,
    FSDP,
    FULL_RECOMPUTE,
    MEGATRON_OFFLOAD,
    gemini,
    hybrid,
    low_level,
)
from tests.conversions.running import changed, convert, pair, reasons
from tests.conversions.sources import (
    CHECKPOINTED_MODEL,
    CLIP,
    DIRECTIONS,
    NAIVE,
    before_the_move,
    booster,
    deepspeed,
    gpc,
    gpc_parallel,
    gpc_zero,
    megatron,
    section,
    zero,
)

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]


def sizes(tensor=1, pipeline=1):
    return f"--tensor-model-parallel-size {tensor} --pipeline-model-parallel-size {pipeline}"


def batch(total, micro=1):
    return f"--micro-batch-size {micro} --global-batch-size {total}"


def scheduler(kind, **params):
    return {"scheduler": section(kind, **params)}


def torch_schedule(call):
    return {"clients": f"optimizer = torch.optim.AdamW(groups, lr=1e-4)\nscheduler = {call}"} | {
        "arguments": "optimizer=optimizer, lr_scheduler=scheduler"
    }


LARGE = "--num-layers 64 --hidden-size 8192 --num-attention-heads 64"
INTERLEAVED = "--num-layers-per-virtual-pipeline-stage 2"
EXPERTS = "--num-experts 8 --moe-router-topk 2 --expert-model-parallel-size 8"
NO_SECTIONS = {"optimizer": None, "scheduler": None}

JOBS = {
    "megatron": {
        "1024-ranks-interleaved-cosine": megatron(
            f"--fp16 {sizes(8, 16)} {INTERLEAVED} --sequence-parallel --use-distributed-optimizer",
            world=1024,
            model=LARGE,
            batch=batch(1536),
            schedule="--train-iters 20000 --lr-decay-style cosine --lr-warmup-fraction 0.013 --min-lr 3e-5",
        ),
        "context-samples-linear": megatron(
            f"--bf16 {sizes(4, 2)} --context-parallel-size 4 {FULL_RECOMPUTE}",
            world=256,
            batch=batch(512, 2),
            schedule="--train-samples 1500000 --lr-decay-samples 1200001 --lr-warmup-samples 30000",
        ),
        "experts-wsd": megatron(
            f"--bf16 {EXPERTS} --use-distributed-optimizer",
            world=64,
            batch=batch(256),
            schedule="--train-iters 3000 --lr-decay-style WSD --lr-wsd-decay-iters 500 --lr-warmup-iters 99",
        ),
        "ramp-up": megatron(
            f"--fp16 {sizes(2, 2)} --rampup-batch-size 64 64 60000",
            world=64,
            batch=batch(256, 2),
            schedule="--train-samples 600000 --lr-decay-style cosine --lr-warmup-samples 20000",
        ),
        "ramp-up-by-tokens": megatron(
            '--fp16 --step-batch-size-schedule "0:128 100M:256 400M:512"',
            world=64,
            batch="--micro-batch-size 2",
        ),
        "fsdp-inverse-square-root": megatron(
            f"--bf16 {FSDP} optim_grads_params",
            world=512,
            batch=batch(2048, 2),
            schedule="--train-iters 4000 --lr-decay-style inverse-square-root --lr-warmup-iters 100",
        ),
        "offload-constant": megatron(
            f"--bf16 {sizes(8)} {MEGATRON_OFFLOAD} --recompute-activations",
            world=128,
            batch=batch(64, 4),
            schedule="--train-iters 900 --lr-decay-style constant --lr-warmup-iters 9 --lr-warmup-init 1e-6",
        ),
    },
    "deepspeed": {
        "1024-ranks-offloads-log-warm-up": deepspeed(
            FP16, zero(3, "offload_optimizer", "offload_param"), world=1024, model=CHECKPOINTED_MODEL
        ),
        "16-stages-cosine": deepspeed(
            FP16,
            zero(1),
            {"gradient_accumulation_steps": 32},
            scheduler("WarmupCosineLR", warmup_type="linear", warmup_num_steps=200, total_num_steps=9000),
            world=512,
            stages=16,
            steps=10000,
        ),
        "autotp-warm-up-alone": deepspeed(
            BF16,
            zero(1),
            {"tensor_parallel": {"autotp_size": 8}},
            scheduler("WarmupLR", warmup_min_lr=1e-5, warmup_max_lr=3e-4, warmup_num_steps=100),
            world=128,
        ),
        "one-cycle": deepspeed(
            zero(2),
            scheduler(
                "OneCycle",
                cycle_min_lr=1e-5,
                cycle_max_lr=1e-3,
                cycle_first_step_size=600,
                cycle_momentum=False,
            ),
            world=64,
        ),
        "client-polynomial": deepspeed(
            FP16,
            zero(2),
            NO_SECTIONS,
            world=256,
            **torch_schedule(
                "transformers.get_polynomial_decay_schedule_with_warmup(optimizer, 50, 1000, 1e-6, 2)"
            ),
        ),
    },
    "colossalai": {
        "1024-ranks-cosine": hybrid(
            'tp_size=8, pp_size=16, zero_stage=1, precision="fp16", num_microbatches=32, '
            'enable_sequence_parallelism=True, sequence_parallelism_mode="split_gather"',
            world=1024,
            batch=64,
            steps=20000,
        ),
        "interleaved-flat": hybrid(
            'tp_size=2, pp_size=4, precision="bf16", microbatch_size=2, '
            'pp_style="interleaved", num_model_chunks=2',
            world=64,
            batch=16,
            scheduler="lr_scheduler.FlatAnnealingWarmupLR(optimizer, STEPS, warmup_steps=20, pct_start=0.5)",
        ),
        "context-polynomial": hybrid(
            'tp_size=1, pp_size=1, sp_size=4, zero_stage=1, precision="fp16", '
            'enable_sequence_parallelism=True, sequence_parallelism_mode="all_to_all"',
            world=128,
            scheduler="lr_scheduler.PolynomialWarmupLR(optimizer, STEPS, 20, end_lr=1e-5, power=2)",
        ),
        "gemini-milestones": gemini(
            'precision="fp16", offload_optim_frac=1.0',
            world=256,
            scheduler="lr_scheduler.MultiStepWarmupLR(optimizer, STEPS, 20, milestones=[400, 900])",
        ),
        "zero-2-exponential": low_level(
            'stage=2, precision="fp16"',
            world=512,
            scheduler="torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)",
        ),
        "sgd-stairs": booster(
            world=64,
            optimizer="torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)",
            scheduler="torch.optim.lr_scheduler.StepLR(optimizer, 300, 0.5)",
        ),
    },
    "colossalai-gpc": {
        "1024-ranks-linear": gpc(
            NAIVE, CLIP, gpc_parallel(8, 16), "NUM_MICRO_BATCHES = 32", world=1024, batch=64, steps=20000
        ),
        # The interleaved schedule of later releases fails on an import.
        "interleaved-cosine": before_the_move(
            gpc(
                NAIVE,
                CLIP,
                gpc_parallel(2, 4),
                "NUM_MICRO_BATCHES = 8",
                "model = dict(num_chunks=2)",
                world=64,
                batch=16,
                scheduler="lr_scheduler.CosineAnnealingWarmupLR(optimizer, STEPS, warmup_steps=50)",
            )
        ),
        "accumulation-coupled-decay": gpc(
            NAIVE,
            "gradient_accumulation = 8",
            world=128,
            optimizer="torch.optim.Adam",
            scheduler="lr_scheduler.CosineAnnealingLR(optimizer, STEPS, eta_min=1e-5)",
        ),
        "zero-flat": gpc_zero(
            "cpu",
            world=256,
            scheduler="lr_scheduler.FlatAnnealingLR(optimizer, STEPS)",
        ),
    },
}
CASES = [(source, target, name) for source, target in DIRECTIONS for name in JOBS[source]]


@pytest.mark.parametrize(("source", "target", "name"), CASES)
def test_the_target_accepts_it_and_has_its_schedule(conversions, tmp_path, source, target, name):
    conversion = convert(JOBS[source][name], target, tmp_path)
    plan, sides = conversion.source.plan, pair(conversion)
    (verdict,) = conversions.verify_at_full_size([sides])
    # A gpc.config has bf16 only under `zero`, which takes no model parallelism.
    split = plan.parallel.tensor * plan.parallel.pipeline > 1
    lacks_bf16 = target == "colossalai-gpc" and plan.precision.dtype == "bf16" and split
    expected = ["precision.dtype"] if lacks_bf16 else []
    assert conversion.source.dialect == source
    assert [each.setting for each in verdict.differences if each.effect == "fails"] == expected
    assert f"the schedules agree over {plan.run.steps:,} steps" in verdict.checked, reasons(verdict)
    assert [(facts.world, facts.global_batch) for facts in conversions.facts(sides)] == [
        (plan.parallel.world, plan.batch.global_)
    ] * 2
    admitted = [key for key in changed(conversion) if key != "precision.weights"]  # it shares the dtype's row
    assert admitted == expected
