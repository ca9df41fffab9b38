"""One job, as the reference loop, a DeepSpeed config and a generated module each state it."""

from pathlib import Path

ADAM = {"lr": 3e-4, "betas": [0.9, 0.95], "eps": 1e-8, "weight_decay": 0.01}
COSINE = {"call": "transformers.get_cosine_schedule_with_warmup", "args": [2000, 20000]}
SCRIPT = {"world_size": 16, "no_decay": {"vectors": True}, "scheduler": COSINE, "steps": 20000}

REFERENCE = SCRIPT | {
    "driver": "reference",
    "optimizer": {"call": "torch.optim.AdamW", "kwargs": ADAM},
    "micro_batch": 4,
    "accumulation": 4,
    "clip": 1.0,
    "recompute": True,
}
BF16, FP16, CPU = {"bf16": {"enabled": True}}, {"fp16": {"enabled": True}}, {"device": "cpu"}


def zero(stage, **more):
    return {"zero_optimization": {"stage": stage, **more}}


def deepspeed(config=None, **script):
    base = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 4,
        "gradient_clipping": 1.0,
        "optimizer": {"type": "AdamW", "params": ADAM},
    }
    return {"driver": "deepspeed", "config": base | (config or {}), "recompute": True, **SCRIPT, **script}


def module(folder, *edits):
    """A copy of deepspeed_job/ with each (old, new) of `edits` replaced."""
    texts = {path.name: path.read_text() for path in Path(__file__).with_name("deepspeed_job").glob("*.*")}
    for old, new in edits:
        (name,) = (name for name, text in texts.items() if text.count(old) == 1)
        texts[name] = texts[name].replace(old, new)
    folder.mkdir(exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text)
    return {"driver": "deepspeed", "world_size": 16, "module": str(folder / "train_setup.py")}


def in_train_step(code):
    """An edit that makes `train_step` begin with one line of `code`."""
    return "    engine, total =", f"    import os, time; {code}\n    engine, total ="
