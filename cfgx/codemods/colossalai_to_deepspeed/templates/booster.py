"""The Booster's calls, on a DeepSpeed engine."""

import os

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from packaging.version import Version

from .checkpoints import load_model, save_model
from .models import AutocastWrapper, GeminiDDP, ModelWrapper, Replica, broadcast_buffers, half_dtype
from .optimizer import OptimizerWrapper
from .ranks import get_current_device, not_migrated


class FP16TorchMixedPrecision:
    """The settings of autocast's loss scale."""

    def __init__(self, init_scale=2.0**16, growth_factor=2.0, backoff_factor=0.5, growth_interval=2000):
        self.settings = (init_scale, growth_factor, backoff_factor, growth_interval)


def optimizer_for_zero(optimizer, config):
    """A second optimizer on the same groups, less the frozen ones, which DeepSpeed cannot take."""
    groups = [group for group in optimizer.param_groups if any(p.requires_grad for p in group["params"])]
    if "offload_optimizer" in config["zero_optimization"] and isinstance(optimizer, FusedAdam):
        return DeepSpeedCPUAdam(groups, adamw_mode=bool(optimizer.adam_w_mode))
    twin = object.__new__(type(optimizer))
    vars(twin).update(vars(optimizer), param_groups=groups)
    vars(twin).pop("step", None)  # a scheduler's wrapper, which would step the first
    return twin


def start_engine(model, optimizer, config):
    """An engine for which every backward call is complete, so that only `step` ends an accumulation."""
    if Version(deepspeed.__version__).release < (0, 20, 3):
        raise RuntimeError("this needs DeepSpeed 0.20.3 or later, for several backward calls in one step")
    os.environ.setdefault("LOCAL_RANK", str(get_current_device().index or 0))
    config = {
        **config,
        "train_micro_batch_size_per_gpu": 1,  # it only counts samples
        "data_types": {"keep_in_fp32_modules": []},
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }
    zero = config["zero_optimization"]
    if optimizer is None:
        kept = {key: value for key, value in zero.items() if key != "offload_optimizer"}
        config["zero_optimization"] = kept if zero["stage"] == 3 else {"stage": 0}
        return deepspeed.initialize(model=model, config=config)[0]
    groups = list(optimizer.param_groups)
    trained = optimizer_for_zero(optimizer, config) if zero["stage"] else optimizer
    engine = deepspeed.initialize(model=model, optimizer=trained, config=config)[0]
    optimizer.param_groups = groups  # DeepSpeed drops empty groups, which the scheduler has counted
    optimizer._opt_called = True  # or the scheduler would warn that this one is never stepped
    if "fp16" in config:
        engine.optimizer.loss_scaler.raise_error_at_min_scale = False
    return engine


def add_adapters(model, optimizer):
    """LoRA's weights join the group of the weight that they adapt, if the optimizer lacks them."""
    groups = {id(each): group for group in optimizer.param_groups for each in group["params"]}
    for layer in model.modules():
        if hasattr(layer, "lora_A") and (group := groups.get(id(layer.base_layer.weight))):
            adapters = (*layer.lora_A.parameters(), *layer.lora_B.parameters())
            group["params"] += [each for each in adapters if id(each) not in groups]


def engine_of(model):
    """Or the model itself, if it has none."""
    return (model.engine or model.unwrap()) if isinstance(model, ModelWrapper) else model


class Booster:
    """ColossalAI's Booster, on DeepSpeed. The engine of a boosted model or optimizer is its `.engine`."""

    def __init__(self, device=None, mixed_precision=None, plugin=None):
        self.plugin = plugin or not_migrated("A Booster without a plugin")
        is_plain = plugin.is_ddp and not hasattr(plugin, "precision")  # the others choose their own
        self.mixed_precision = mixed_precision if is_plain else None
        if self.mixed_precision == "fp16":
            self.mixed_precision = FP16TorchMixedPrecision()
        elif isinstance(self.mixed_precision, str):
            not_migrated(f"mixed_precision={mixed_precision!r}")
        self.has_lora = False

    def boost(self, model, optimizer=None, criterion=None, dataloader=None, lr_scheduler=None):
        plugin, config, dtype = self.plugin, self.plugin.config, half_dtype(self.plugin.config)
        model = (model.unwrap() if isinstance(model, ModelWrapper) else model).to(dtype)
        if plugin.is_ddp:
            model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
        if self.has_lora and optimizer and hasattr(plugin, "stage"):
            add_adapters(model, optimizer)
        if self.mixed_precision:
            autocast = {"enabled": True, "dtype": "float16", "lower_precision_safe_modules": []}
            config = {**config, "torch_autocast": autocast}
        engine = start_engine(model, optimizer, config)
        replica = Replica(model) if plugin.is_ddp else None
        if replica and plugin.broadcast_buffers:
            broadcast_buffers(replica)
        wrapper = ModelWrapper if plugin.zero_grad_discards else GeminiDDP
        outputs = torch.float32 if plugin.force_outputs_fp32 else None
        model = wrapper(replica or model, engine, dtype if plugin.cast_inputs else None, outputs)
        if self.mixed_precision:
            scaler = torch.amp.GradScaler(engine.device.type, *self.mixed_precision.settings)
            engine.torch_autocast_z0_gradscaler = scaler
            model = AutocastWrapper(model, engine)
            criterion = None if criterion is None else AutocastWrapper(criterion)
        optimizer = optimizer and OptimizerWrapper(optimizer, engine, plugin, replica)
        return model, optimizer, criterion, dataloader, lr_scheduler

    def backward(self, loss, optimizer):
        optimizer.backward(loss)

    def no_sync(self, model=None, optimizer=None):
        return optimizer.no_sync() if optimizer else model.module.no_sync()

    def execute_pipeline(self, *_args, **_options):
        not_migrated("Pipeline parallelism")

    def save_model(self, model, checkpoint, *args, **options):
        save_model(engine_of(model), checkpoint, *args, **options)

    def load_model(self, model, checkpoint, *args, **options):
        load_model(engine_of(model), checkpoint, *args, **options)

    def save_optimizer(self, optimizer, checkpoint, shard=False, *_layout, **_options):
        optimizer.save(checkpoint, shard)

    def load_optimizer(self, optimizer, checkpoint, *_layout, **_options):
        optimizer.load(checkpoint)

    def save_lr_scheduler(self, lr_scheduler, checkpoint):
        if dist.get_rank() == 0:
            torch.save(lr_scheduler.state_dict(), checkpoint)

    def load_lr_scheduler(self, lr_scheduler, checkpoint):
        state = torch.load(checkpoint, weights_only=False)
        if hasattr(lr_scheduler, "lr_lambdas") and "lr_lambdas" not in state:  # ColossalAI's class wrote it
            later = state["after_scheduler_dict"]["last_epoch"] if state.get("finished") else 0
            lr_scheduler.last_epoch = state["last_epoch"] + later - 1
            lr_scheduler.step()
        else:
            lr_scheduler.load_state_dict(state)

    def enable_lora(
        self, model, pretrained_dir=None, lora_config=None, bnb_quantization_config=None, quantize=False
    ):
        import peft

        if quantize or bnb_quantization_config:
            not_migrated("LoRA on a quantized model")
        self.has_lora = True
        if pretrained_dir is None:
            return peft.get_peft_model(model, lora_config)
        return peft.PeftModel.from_pretrained(model, pretrained_dir, is_trainable=True)

    def save_lora_as_pretrained(self, model, checkpoint, use_safetensors=False):
        if dist.get_rank() == 0:
            weights = {
                name: each.clone()
                for name, each in model.unwrap().state_dict().items()
                if "lora_" in name or "modules_to_save" in name
            }
            model.unwrap().save_pretrained(checkpoint, safe_serialization=use_safetensors, state_dict=weights)
