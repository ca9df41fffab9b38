"""A checkpoint is a folder with model.pt in fp32, Booster's optimizer.pt, scheduler.pt and state.pt."""

import warnings
from pathlib import Path

import torch

EXPORT_SCRIPT = """# python zero_to_fp32.py CHECKPOINTS OUTPUT copies the newest fp32 weights.
import shutil
import sys
from pathlib import Path

saved, output = map(Path, sys.argv[1:])
output = output if output.suffix else output / "pytorch_model.bin"
output.parent.mkdir(parents=True, exist_ok=True)
shutil.copy(saved / (saved / "latest").read_text().strip() / "model.pt", output)
"""
COUNTERS = ("global_steps", "global_samples", "skipped_steps")


def load_file(path):
    return torch.load(path, map_location="cpu", weights_only=False)


def write_checkpoint(engine, folder, client_state, exclude_frozen):
    folder.mkdir(parents=True, exist_ok=True)
    state = {**{name: getattr(engine, name) for name in COUNTERS}, **client_state}
    files = {"model.pt": engine.fp32_state_dict(exclude_frozen), "state.pt": state}
    if engine.boosted:
        engine.boosted.booster.save_optimizer(engine.boosted.wrapper, str(folder / "optimizer.pt"))
        if engine.fp16_enabled():
            state["loss_scale"] = engine.boosted.loss_scale
    if hasattr(engine.lr_scheduler, "state_dict"):
        files["scheduler.pt"] = engine.lr_scheduler.state_dict()
    if engine.deepspeed_files:
        files["mp_rank_00_model_states.pt"] = {"module": engine.module_state_dict(exclude_frozen), **state}
    for name, content in files.items() if engine.global_rank == 0 else ():
        torch.save(content, folder / name)


def find_checkpoint(load_dir, tag=None):
    latest = Path(load_dir, "latest")
    if tag is None and latest.is_file():
        tag = latest.read_text().strip()
    if tag is not None and Path(load_dir, str(tag)).is_dir():
        return Path(load_dir, str(tag))
    if Path(load_dir, "model").is_dir() and Path(load_dir, "optimizer").is_dir():  # a converted one
        return Path(load_dir)
    warnings.warn(f"{load_dir} has no checkpoint {tag or 'named in a file `latest`'}", stacklevel=2)
    return None


def read_weights(folder):
    files = [*folder.glob("model.pt"), *folder.glob("model/*.bin")]
    if not files:
        raise RuntimeError(f"Booster cannot resume from {folder}; run `cfgx checkpoint convert` on it first")
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def read_checkpoint(engine, folder, strict, custom_load_fn, counters, optimizer, scheduler):
    path, old = folder / "model.pt", folder / "mp_rank_00_model_states.pt"
    state = load_file(folder / "state.pt") if (folder / "state.pt").exists() else {}
    if old.exists() and not (state or optimizer or scheduler):  # DeepSpeed's own, for its weights alone
        path, state = old, load_file(old)
    engine.load_weights(state.pop("module", None) or read_weights(folder), strict, custom_load_fn)
    if optimizer:
        saved = folder / "optimizer" if (folder / "optimizer").is_dir() else folder / "optimizer.pt"
        engine.boosted.booster.load_optimizer(engine.boosted.wrapper, str(saved))
        if "loss_scale" in state and engine.fp16_enabled():
            engine.boosted.scaling.grad_scaler.scale.fill_(state["loss_scale"])
    if scheduler:
        engine.lr_scheduler.load_state_dict(load_file(folder / "scheduler.pt"))
    if optimizer and not state:  # a converted checkpoint counts its steps only in the optimizer
        steps = max((int(each.get("step", 0)) for each in engine.optimizer.state.values()), default=0)
        state = {"global_steps": steps, "global_samples": steps * engine.train_batch_size()}
    for name in COUNTERS if counters else ():
        setattr(engine, name, state.get(name, 0))
    return str(path), state


def get_fp32_state_dict_from_zero_checkpoint(checkpoint_dir, tag=None, **_):
    folder = find_checkpoint(checkpoint_dir, tag)
    if folder is None:
        raise FileNotFoundError(f"{checkpoint_dir} has no checkpoint")
    return {
        name: each.float() if each.is_floating_point() else each
        for name, each in read_weights(folder).items()
    }


def load_state_dict_from_zero_checkpoint(model, checkpoint_dir, tag=None):
    model.cpu().load_state_dict(get_fp32_state_dict_from_zero_checkpoint(checkpoint_dir, tag), strict=False)
    return model


def convert_zero_checkpoint_to_fp32_state_dict(checkpoint_dir, output_dir=None, tag=None, output_file=None):
    """A path with an ending is the file to write, and any other its folder."""
    output = Path(output_file or output_dir)
    output = output if output_file or output.suffix else output / "pytorch_model.bin"
    output.parent.mkdir(parents=True, exist_ok=True)
    torch.save(get_fp32_state_dict_from_zero_checkpoint(checkpoint_dir, tag), output)
