"""The object that the loop calls."""

import os
import weakref
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import torch
import torch.distributed as dist
from colossalai.utils import get_current_device
from torch.utils._pytree import tree_flatten, tree_map

from ..settings import parse_config, translate
from .checkpoints import EXPORT_SCRIPT, find_checkpoint, read_checkpoint, write_checkpoint
from .optimizer import BoostedOptimizer
from .ranks import broadcast_weights, get_local_rank


class EngineLoader(torch.utils.data.DataLoader):
    """Like DeepSpeed's, it is its own iterator: `iter` starts an epoch, and `next` gives a batch."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.data_sampler, self.len = self.sampler, len(self)
        self.dataloader = torch.utils.data.DataLoader(*args, **options)

    def __iter__(self):
        self.data = iter(self.dataloader)
        return self

    def __next__(self):
        return next(self.data)


def read_settings(config, release, gemini):
    """`config` is a DeepSpeed config, or the path of one."""
    if not isinstance(config, dict):
        text = Path(config).read_text(encoding="utf-8")
        try:
            config = parse_config(text)
        except ValueError:
            import hjson  # DeepSpeed also allows keys without quotes, and lines without commas

            config = hjson.loads(text)
    settings = translate(config, release, gemini)
    ranks = dist.get_world_size()
    micro, accumulation, whole = (settings["batch"][key] for key in ("micro", "accumulation", "global"))
    micro = micro or whole // (accumulation * ranks)
    accumulation = accumulation or whole // (micro * ranks)
    if whole not in (None, micro * accumulation * ranks):
        raise ValueError(f"a global batch of {whole} is not {micro} x {accumulation} x {ranks} ranks")
    return SimpleNamespace(
        **settings,
        config=config,
        release=release,
        micro_batch_size=int(micro),
        accumulation_steps=int(accumulation),
        precision=settings["plugin"]["params"]["precision"],
        max_norm=settings["plugin"]["params"]["max_norm"],
    )


def is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()


class BoosterEngine(torch.nn.Module):
    """A model with its optimizer and schedule. Call `backward` and `step` for every micro-batch."""

    gemini = False
    monitor = SimpleNamespace(enabled=False, write_events=lambda events: None)
    instances: ClassVar = weakref.WeakSet()
    running = None  # the engine whose backward() is under way

    def __init__(self, model, settings, collate_fn=None, deepspeed_files=False):
        super().__init__()
        self.module, self.settings, self.config = model, settings, settings.config
        self.collate_fn, self.deepspeed_files = collate_fn, deepspeed_files
        self.device, self.local_rank, self.global_rank = (
            get_current_device(),
            get_local_rank(),
            dist.get_rank(),
        )
        self.world_size = self.dp_world_size = dist.get_world_size()
        self.data_parallel_group, self.mp_world_size, self.mpu = dist.group.WORLD, 1, None
        self.micro_steps = self.global_steps = self.global_samples = self.skipped_steps = 0
        self.boosted = self.optimizer = self.basic_optimizer = None
        self.client_optimizer = self.client_lr_scheduler = self.training_data = None
        self.lr_scheduler = self.training_dataloader = self._boundary = None
        self._step_applied = self._no_sync = self._reduction_queued = False
        if settings.precision != "fp32":
            buffers = model.buffers() if settings.release < (0, 19, 2) else ()
            for tensor in filter(is_float, (*model.parameters(), *buffers)):
                tensor.data = tensor.data.to(torch.half if self.fp16_enabled() else torch.bfloat16)
        broadcast_weights(model.to(self.device))
        self.instances.add(self)

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            if hasattr(self._modules.get("module"), name):
                return getattr(self.module, name)
            raise AttributeError(f"neither the Booster engine nor its model has {name!r}") from None

    def boost(self, optimizer):
        self.boosted, self.basic_optimizer = (
            BoostedOptimizer(self.module, optimizer, self.settings),
            optimizer,
        )
        self.optimizer = optimizer if self.boosted.is_plain else self.boosted

    def forward(self, *inputs, **keywords):
        if self.fp16_enabled() and self.config["fp16"].get("auto_cast"):
            inputs = tree_map(lambda each: each.half() if is_float(each) else each, inputs)
        with self._autocast():
            outputs = self.module(*inputs, **keywords)
        if self.boosted and (self.settings.release >= (0, 18, 3) or self.settings.zero_stage >= 2):
            for output in filter(is_float, tree_flatten(outputs)[0]):
                if output.grad_fn is not None:
                    output.register_hook(self._follow_other_backward)
        return outputs

    def _autocast(self):
        """The config decides, even inside the script's own autocast."""
        if self.config.get("torch_autocast", {}).get("enabled"):
            return torch.autocast(self.device.type, torch.bfloat16)
        is_stopped = torch.is_autocast_enabled() and self.settings.release >= (0, 17, 6)
        return torch.autocast(self.device.type, enabled=False) if is_stopped else nullcontext()

    def _follow_other_backward(self, gradient):
        """A plain `loss.backward()` counts too, and so does another engine's loss that passes through."""
        if BoosterEngine.running is not self and not self._reduction_queued:
            self._reduction_queued = True
            torch.autograd.Variable._execution_engine.queue_callback(self._after_other_backward)
        if gradient is None or BoosterEngine.running is not None or self.settings.release < (0, 18, 3):
            return gradient
        return gradient / self.settings.accumulation_steps

    def _after_other_backward(self):
        self._reduction_queued = self.boosted.is_reduced = False
        if self.settings.zero_stage >= 2 or (self.is_gradient_accumulation_boundary() and not self._no_sync):
            self.boosted.reduce_gradients()

    def backward(self, loss, retain_graph=False, scale_wrt_gas=True, allreduce_gradients=True):
        if scale_wrt_gas:
            loss = loss / self.settings.accumulation_steps
        BoosterEngine.running = self  # type: ignore[assignment]
        try:
            self.boosted.backward(
                loss, retain_graph, self.is_gradient_accumulation_boundary() and not self._no_sync
            )
        finally:
            BoosterEngine.running = None
        return loss

    def step(self, lr_kwargs=None):
        """At the end of an accumulation: clip, update, zero the gradients and move the schedule."""
        self._step_applied = False
        if self.is_gradient_accumulation_boundary():
            self.boosted.step()
            self._step_applied = not self.boosted.overflow
            if self.boosted.overflow:
                self.skipped_steps += 1
            elif self.lr_scheduler is not None:
                try:
                    self.lr_scheduler.step(**(lr_kwargs or {}))
                except TypeError:  # a scheduler that counts samples
                    self.lr_scheduler.step(self.train_batch_size())
            self.global_steps += 1
            self.global_samples += self.train_batch_size()
        self.micro_steps += 1

    def is_gradient_accumulation_boundary(self):
        if self._boundary is not None:
            return self._boundary
        return (self.micro_steps + 1) % self.settings.accumulation_steps == 0

    def set_gradient_accumulation_boundary(self, is_boundary):
        self._boundary = is_boundary

    @contextmanager
    def no_sync(self):
        self._no_sync = True
        try:
            yield
        finally:
            self._no_sync = False

    def deepspeed_io(self, dataset, batch_size=None, route="train", pin_memory=True, **options):
        """A loader of this rank's share. Without `set_epoch`, every epoch has the same order."""
        sampler, workers = options.get("data_sampler"), options.get("num_local_io_workers")
        if sampler is None:
            sampler = torch.utils.data.DistributedSampler(dataset, shuffle=route == "train")
        return EngineLoader(
            dataset,
            batch_size or self.settings.micro_batch_size,
            sampler=sampler,
            num_workers=2 if workers is None else workers,
            collate_fn=options.get("collate_fn") or self.collate_fn,
            pin_memory=pin_memory,
            drop_last=self.config.get("dataloader_drop_last", False),
        )

    def module_state_dict(self, exclude_frozen_parameters=False):
        weights = self.module.state_dict()
        for name, weight in self.module.named_parameters():
            if exclude_frozen_parameters and not weight.requires_grad:
                weights.pop(name, None)
        return weights

    def fp32_state_dict(self, exclude_frozen_parameters=False):
        """With the fp32 copies of the trained weights; whole on the first rank. Every rank must call this."""
        weights = self.module_state_dict(exclude_frozen_parameters)
        for name, weight in self.module.named_parameters(remove_duplicate=False):
            if self.boosted and name in weights:
                whole = self.boosted.gather(self.boosted.master(weight), weight)
                weights[name] = whole.cpu() if self.global_rank == 0 else None
        return weights

    def load_weights(self, weights, strict, custom_load_fn=None):
        if custom_load_fn:
            custom_load_fn(src=weights, dst=self.module)
        else:
            self.module.load_state_dict(weights, strict=strict)
        for name, weight in self.module.named_parameters() if self.boosted else ():
            self.boosted.set_master(weight, weight.data if custom_load_fn else weights.get(name, weight.data))

    def _zero3_consolidated_16bit_state_dict(self, exclude_frozen_parameters=False):
        weights = self.module_state_dict(exclude_frozen_parameters)
        if self.global_rank != 0:
            return None
        return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}

    def save_16bit_model(self, save_dir, save_filename="pytorch_model.bin", exclude_frozen_parameters=False):
        weights = self.module_state_dict(exclude_frozen_parameters)
        if self.global_rank == 0:
            os.makedirs(save_dir, exist_ok=True)
            torch.save(weights, os.path.join(save_dir, save_filename))
        return True

    save_fp16_model = save_16bit_model

    def save_checkpoint(
        self, save_dir, tag=None, client_state=None, save_latest=True, exclude_frozen_parameters=False
    ):
        """Every rank must call this."""
        folder = Path(save_dir, f"global_step{self.global_steps}" if tag is None else str(tag))
        write_checkpoint(self, folder, client_state or {}, exclude_frozen_parameters)
        if self.global_rank == 0 and self.deepspeed_files:
            Path(save_dir, "zero_to_fp32.py").write_text(EXPORT_SCRIPT)
        if self.global_rank == 0 and save_latest:
            Path(save_dir, "latest").write_text(os.path.relpath(folder, save_dir))
        dist.barrier()
        return True

    def load_checkpoint(
        self,
        load_dir,
        tag=None,
        load_module_strict=True,
        load_optimizer_states=True,
        load_lr_scheduler_states=True,
        load_module_only=False,
        custom_load_fn=None,
    ):
        """Gives the checkpoint's path and the client state, or None twice where there is no checkpoint."""
        folder = find_checkpoint(load_dir, tag)
        if folder is None:
            return None, None
        wanted = {
            "counters": not load_module_only,
            "optimizer": load_optimizer_states and not load_module_only and self.boosted,
            "scheduler": load_lr_scheduler_states and not load_module_only and self.lr_scheduler,
        }
        return read_checkpoint(self, folder, load_module_strict, custom_load_fn, **wanted)

    def set_train_batch_size(self, train_batch_size):
        steps, rest = divmod(train_batch_size, self.settings.micro_batch_size * self.world_size)
        if rest:
            raise ValueError("the global batch must be a multiple of the micro batch times the ranks")
        self.settings.accumulation_steps = steps

    def train_batch_size(self):
        return self.settings.micro_batch_size * self.settings.accumulation_steps * self.world_size

    def train_micro_batch_size_per_gpu(self):
        return self.settings.micro_batch_size

    def gradient_accumulation_steps(self):
        return self.settings.accumulation_steps

    def optimizer_name(self):
        if self.client_optimizer:
            return type(self.client_optimizer).__name__
        name = self.config.get("optimizer", {}).get("type")
        return name.lower() if str(name).lower() in ("adam", "adamw", "adagrad") else name

    def optimizer_params(self):
        return self.config.get("optimizer", {}).get("params")

    def scheduler_name(self):
        return self.config.get("scheduler", {}).get("type")

    def scheduler_params(self):
        return self.config.get("scheduler", {}).get("params")

    def gradient_clipping(self):
        return self.settings.max_norm

    def get_lr(self):
        return [group["lr"] for group in self.optimizer.param_groups]

    def get_mom(self):
        return [group.get("betas", group.get("momentum")) for group in self.optimizer.param_groups]

    def get_global_grad_norm(self):
        return self.boosted._global_grad_norm

    def was_step_applied(self):
        return self._step_applied

    def fp16_enabled(self):
        return self.settings.precision == "fp16"

    def bfloat16_enabled(self):
        return self.settings.precision == "bf16"

    def zero_optimization(self):
        return self.settings.zero_stage > 0

    def zero_optimization_stage(self):
        return self.settings.zero_stage

    def zero_optimization_partition_gradients(self):
        return self.settings.zero_stage >= 2

    def zero_optimization_partition_weights(self):
        return self.settings.zero_stage == 3

    def zero_gather_16bit_weights_on_model_save(self):
        return True

    def steps_per_print(self):
        return self.config.get("steps_per_print", 10)

    def wall_clock_breakdown(self):
        return False

    def destroy(self):
        """Nothing is held that Python would not free."""

    empty_partition_cache = destroy
