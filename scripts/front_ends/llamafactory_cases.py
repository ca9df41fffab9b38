"""LLaMA-Factory jobs for the tests: one for each default that differs, and for each refusal."""

import json

from scripts.front_ends.case import Case

_JOB = {
    "model_name_or_path": "acme/base-7b",
    "do_train": True,
    "dataset": "tickets",
    "template": "default",
    "output_dir": "out",
    "bf16": True,
}
_V1_JOB = {"model": "acme/base-7b", "train_dataset": "tickets.yaml", "dist_config": {"name": "fsdp2"}}
_AUTO = dict.fromkeys(
    ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"), "auto"
)
_FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
_ONE = {"CUDA_VISIBLE_DEVICES": "0"}
_TRAIN = ("llamafactory-cli", "train", "job.yaml")


def _case(name, *words, on=_FOUR, command=_TRAIN, job=_JOB, zero=None, **keys):
    files = {}
    if zero is not None:
        keys["deepspeed"] = "ds.json"
        files["ds.json"] = json.dumps(
            _AUTO | {"bf16": {"enabled": "auto"}, "zero_optimization": {"stage": zero}}
        )
    files["job.yaml"] = "".join(f"{key}: {json.dumps(value)}\n" for key, value in (job | keys).items())
    return Case(name, [*command, *words], files, on)


_FLAGS = "--model_name_or_path acme/base-7b --do_train --dataset tickets --output_dir out --template default"
_FULL = {"finetuning_type": "full"}
_GENERATES = {"predict_with_generate": True, "val_size": 0.1}
_V1 = {"job": _V1_JOB, "on": _FOUR | {"USE_V1": "1"}}

CASES = [
    _case("defaults"),
    _case("full", zero=2, max_steps=100, warmup_ratio=0.1, lr_scheduler_type="cosine", **_FULL),
    _case("qlora", quantization_bit=4, lora_rank=64, lora_target="v_proj, q_proj"),
    _case("freeze", finetuning_type="freeze", lora_rank=64),
    _case("dpo", stage="dpo", pref_loss="orpo"),
    _case("reward", stage="rm"),
    _case("packed", packing=True, cutoff_len=4096),
    _case("packed-text", stage="pt", packing=True),
    _case("text", stage="pt"),
    _case("no-recompute", disable_gradient_checkpointing=True),
    _case("trainers-recompute", disable_gradient_checkpointing=True, gradient_checkpointing=True),
    _case("recompute-not-off", gradient_checkpointing=False),
    _case("pure-bf16", bf16=False, pure_bf16=True, **_FULL),
    _case("stable-then-decay", lr_scheduler_type="warmup_stable_decay", max_steps=100, warmup_steps=10),
    _case("overrides", "learning_rate=1e-5", "deepspeed=null", "lora_rank=16", "bf16=false", zero=3),
    _case("flags", *_FLAGS.split(), "--lora_rank", "4", "--no_use_reentrant_gc", command=("lmf", "train")),
    _case("two-nodes", on=_FOUR | {"NNODES": "2", "NPROC_PER_NODE": "3"}),
    _case("one-gpu-ignores-nodes", on=_ONE | {"NNODES": "2"}),
    _case("one-gpu-forced", on=_ONE | {"NNODES": "2", "FORCE_TORCHRUN": "1"}, zero=2),
    _case("ray", on=_FOUR | {"USE_RAY": "1"}, ray_num_workers=6, zero=2),
    _case("extra-key-allowed", on=_FOUR | {"ALLOW_EXTRA_ARGS": "1"}, owner="me"),
    _case("generates", zero=2, **_GENERATES),
    _case("badam", use_badam=True, zero=3, **_FULL),
    _case("galore", use_galore=True, galore_layerwise=True, on=_ONE, **_FULL),
    _case("streams", streaming=True, max_steps=10, val_size=100),
    _case("blend", dataset="a,b", interleave_probs="0.5,0.5", mix_strategy="interleave_under"),
    _case("v1", **_V1),
    _case("v1-lora", "peft_config.r=4", peft_config={"name": "lora"}, global_batch_size=32, cp_size=2, **_V1),
    # It refuses the rest.
    _case("one-gpu-deepspeed", on=_ONE, zero=2),
    _case(
        "deepspeed-launcher",
        command=("deepspeed", "--num_gpus", "4", "src/train.py", "job.yaml"),
        on={},
        stage="sft",
    ),
    _case("flag-after-file", "--learning_rate", "1e-5"),
    _case("extra-key", owner="me"),
    _case("no-model", model_name_or_path=None),
    _case("no-dataset", dataset=None),
    _case("bad-method", finetuning_type="qlora"),
    _case("zero3-generates", zero=3, **_GENERATES),
    _case("zero3-pure-bf16", zero=3, pure_bf16=True),
    _case("zero3-pissa", zero=3, pissa_init=True),
    _case("zero3-unsloth", zero=3, use_unsloth=True),
    _case("zero2-badam", use_badam=True, zero=2, **_FULL),
    _case("ratio-badam", use_badam=True, badam_mode="ratio", zero=3, **_FULL),
    _case("deepspeed-galore", use_galore=True, zero=2, **_FULL),
    _case("layerwise-galore", use_galore=True, galore_layerwise=True, **_FULL),
    _case("layerwise-apollo", use_apollo=True, apollo_layerwise=True, **_FULL),
    _case("lora-galore", use_galore=True),
    _case("galore-apollo", use_galore=True, use_apollo=True, **_FULL),
    _case("full-quantized", quantization_bit=4, **_FULL),
    _case("full-adapter", adapter_name_or_path="old", **_FULL),
    _case("full-dora", use_dora=True, **_FULL),
    _case("full-loraplus", loraplus_lr_ratio=16, **_FULL),
    _case("full-llama-pro", use_llama_pro=True, **_FULL),
    _case("quantized-resized", quantization_bit=4, resize_vocab=True),
    _case("quantized-pissa", quantization_bit=4, pissa_init=True),
    _case("quantized-fp8", quantization_bit=4, fp8=True),
    _case("quantized-new-adapter", quantization_bit=4, adapter_name_or_path="old", create_new_adapter=True),
    _case("quantized-device-map", quantization_bit=4, quantization_device_map="auto"),
    _case("dpo-generates", stage="dpo", **_GENERATES),
    _case("dpo-pissa", stage="dpo", pissa_init=True),
    _case("dpo-smoothing", stage="dpo", pref_loss="ipo", dpo_label_smoothing=0.1),
    _case("text-neat-packing", stage="pt", neat_packing=True),
    _case("text-masks-history", stage="pt", mask_history=True),
    _case("history-and-prompt", mask_history=True, train_on_prompt=True),
    _case("ppo-no-reward", stage="ppo"),
    _case("ppo-full-lora-reward", stage="ppo", reward_model="reward", **_FULL),
    _case("reward-best-model", stage="rm", load_best_model_at_end=True, eval_strategy="steps", val_size=0.1),
    _case("predicts-without-generating", do_predict=True, val_size=0.1),
    _case("generates-accuracy", compute_accuracy=True, **_GENERATES),
    _case("evaluates-nothing", eval_strategy="steps"),
    _case("two-validation-sets", eval_dataset="held", val_size=0.1),
    _case("streams-epochs", streaming=True),
    _case("streams-share", streaming=True, max_steps=10, val_size=0.1),
    _case("streams-max-samples", streaming=True, max_steps=10, max_samples=10),
    _case("blend-concat", dataset="a,b", interleave_probs="0.5,0.5"),
    _case("blend-too-short", dataset="a,b,c", interleave_probs="0.5,0.5", mix_strategy="interleave_under"),
    _case("vllm", infer_backend="vllm"),
]
