"""`setup(model)` and `train_step(state, batches)`."""

from __future__ import annotations

from cfgx.schemas.releases import at_least
from cfgx.translator.colossalai.layout import DDP, GEMINI, Layout
from cfgx.translator.colossalai.plugin_code import Keywords
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.module import Module

_FUSED_NORM = '''
def count_fused_weights():
    """ColossalAI's gradient norm takes GPT-2's split QKV weights for copies, and so clips too little."""
    tests = (d_tensor.is_distributed_tensor, d_tensor.is_customized_distributed_tensor)
    hybrid_parallel_plugin.is_distributed_tensor = lambda p: any(test(p) for test in tests)
'''
_ROW_BIASES = '''
def sum_row_biases(model):
    """Over a split sequence, ColossalAI leaves the gradients of these biases unsummed in some models."""
    for layer in model.modules():
        if isinstance(layer, (Linear1D_Row, GPT2FusedLinearConv1D_Row)) and layer.bias is not None:
            layer.bias.partial_derived = True
'''
_DROPOUT = '''
def restore_dropout(model):
    """ColossalAI gives GPT-2's tensor ranks different masks for the same input, so their copies drift."""
    for layer in list(model.modules()):
        for name, child in layer.named_children():
            if isinstance(child, DropoutForParallelInput):
                setattr(layer, name, torch.nn.Dropout(child.p))
'''
_HOST_CLIPPING = '''
def apply_clipping(optimizer, args, kwargs):
    """Gemini clips by handing HybridAdam a divisor, which its bf16 update on the host ignores."""
    divisor = kwargs.pop("div_scale", -1)
    for group in optimizer.param_groups if divisor > 0 else []:
        for p in group["params"]:
            if p.grad is not None:
                p.grad.div_(divisor)
    return args, kwargs
'''
_RAMP_COUNT = "count = ACCUMULATION * global_batch(state.scheduler.last_epoch) // BATCH_RAMP[-1][1]"


def write_setup(module: Module, layout: Layout, autocast: Keywords) -> None:
    output = module.output
    module.imports("colossalai")
    module.imports("torch.distributed as dist")
    module.imports("colossalai.booster", "Booster")
    module.imports("types", "SimpleNamespace")
    launch = [] if at_least("colossalai", output.release, "0.3.8") else ["config={}"]
    launch += ["seed=SEED"] if "run.seed" in output.reading.origins else []
    lines = [
        '"""Start the runtime and boost `model`, a Hugging Face causal language model."""',
        f"colossalai.launch_from_torch({', '.join(launch)})",
        "if dist.get_world_size() != WORLD_SIZE:",
        '    raise RuntimeError(f"the global batch needs {WORLD_SIZE} ranks, not {dist.get_world_size()}")',
        *_mend_fused_norm(module, layout),
        "model.train()",
        "if RECOMPUTE:",
        "    model.gradient_checkpointing_enable()",
        "optimizer = build_optimizer(model)",
        "scheduler = build_scheduler(optimizer)",
    ]
    if _may_overflow(module):
        lines += [
            "# An fp16 overflow skips the update, so the schedule moves only with one that is applied.",
            "optimizer.register_step_post_hook(lambda *_: scheduler.step())",
        ]
    clips_bf16 = output.plan.precision.dtype == "bf16" and output.plan.optimizer.clip_norm != 0
    if layout.plugin == GEMINI and layout.offloads_optimizer and clips_bf16:
        module.block(_HOST_CLIPPING)
        lines.append("optimizer.register_step_pre_hook(apply_clipping)")
    if autocast:
        module.imports("colossalai.booster.mixed_precision", "FP16TorchMixedPrecision")
        lines += [
            f"fp16 = FP16TorchMixedPrecision({', '.join(f'{k}={v}' for k, v in autocast.items())})",
            'booster = Booster(plugin=build_plugin(), mixed_precision=fp16 if PRECISION == "fp16" else None)',
        ]
    else:
        lines.append("booster = Booster(plugin=build_plugin())")
    group = "booster.plugin.dp_group" if layout.hybrid else ""
    lines += [
        "model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)",
        *_mend_row_biases(module, layout),
        *_mend_dropout(module, layout),
        "return SimpleNamespace(",
        *(f"    {name}={name}," for name in ("booster", "model", "optimizer", "scheduler")),
        f"    data_rank=dist.get_rank({group}),",
        f"    data_size=dist.get_world_size({group}),",
        ")",
    ]
    _function(module, "setup(model)", lines)


def _mend_fused_norm(module: Module, layout: Layout) -> list[str]:
    output = module.output
    if layout.tensor == 1 or output.plan.optimizer.clip_norm == 0 or output.plan.model.activation == "swiglu":
        return []
    module.imports("colossalai.booster.plugin", "hybrid_parallel_plugin")
    module.imports("colossalai.tensor", "d_tensor")
    module.block(_FUSED_NORM)
    message = (
        "under tensor parallelism ColossalAI under-counts GPT-2's fused QKV weights in the gradient norm"
    )
    output.report("info", "fused-qkv-norm", message, "count_fused_weights() in train_setup.py corrects it.")
    return ["count_fused_weights()"]


def _mend_row_biases(module: Module, layout: Layout) -> list[str]:
    if not layout.sequence:
        return []
    module.imports("colossalai.shardformer.layer", "GPT2FusedLinearConv1D_Row", "Linear1D_Row")
    module.block(_ROW_BIASES)
    return ["sum_row_biases(model)"]


def _mend_dropout(module: Module, layout: Layout) -> list[str]:
    model = module.output.plan.model
    if layout.tensor == 1 or model.hidden_dropout == 0 or model.activation == "swiglu":
        return []
    module.imports("torch")
    module.imports("colossalai.shardformer.layer", "DropoutForParallelInput")
    module.block(_DROPOUT)
    return ["restore_dropout(model)"]


def write_train_step(module: Module, layout: Layout) -> None:
    ramp = bool(module.output.plan.batch.ramp)
    count = "count" if ramp else "ACCUMULATION"
    lines = [_RAMP_COUNT] if ramp else []
    if layout.pipeline > 1:
        doc = "The last stage returns the mean loss."
        lines += _pipeline(module, layout, count)
        result = 'None if result["loss"] is None else result["loss"].item()'
    else:
        doc = "Returns this rank's mean loss."
        lines += _accumulate(module, layout, count)
        result = "float(total)"
    lines.insert(0, f'"""One optimizer step, drawing micro-batches from `batches`. {doc}"""')
    _function(module, "train_step(state, batches)", [*lines, *_update(module, layout), f"return {result}"])


def _accumulate(module: Module, layout: Layout, count: str) -> list[str]:
    dtype = module.output.plan.precision.dtype
    module.imports("colossalai.utils", "get_current_device")
    weights = parts.write_label_weights(module, count, "device")
    work = [f"loss = state.model(**batch).loss{' * next(weights)' * bool(weights)} / {count}"]
    if layout.plugin == DDP and dtype == "bf16":
        module.imports("torch")
        work = [
            'with torch.autocast(device.type, torch.bfloat16, enabled=PRECISION == "bf16"):',
            *_indent(work),
        ]
    work.append("state.booster.backward(loss, state.optimizer)")
    # ZeRO-2 and Gemini reduce every micro-batch, and the fp16 autocast wrapper hides DDP's no_sync.
    if layout.accumulates and layout.stage < 2 and not (layout.plugin == DDP and dtype == "fp16"):
        module.imports("contextlib", "nullcontext")
        work = [
            f"last = index == {count} - 1",
            "with nullcontext() if last else state.booster.no_sync(state.model, state.optimizer):",
            *_indent(work),
        ]
        variable = "index"
    else:
        variable = "_"
    return [
        "batches, device, total = iter(batches), get_current_device(), 0.0",
        *weights,
        f"for {variable} in range({count}):",
        "    batch = {name: tensor.to(device) for name, tensor in next(batches).items()}",
        *_indent(work),
        "    total += loss.detach().float()",
    ]


def _pipeline(module: Module, layout: Layout, count: str) -> list[str]:
    module.imports("torch")
    module.imports("itertools", "islice")
    lines = [
        f"drawn = list(islice(batches, {count}))",
        "batch = {name: torch.cat([micro[name] for micro in drawn]) for name in drawn[0]}",
    ]
    if module.output.plan.batch.ramp:
        holder = "scheduler" if at_least("colossalai", module.output.release, "0.4.7") else "schedule"
        lines += [
            "# The pipeline remembers its first batch size, and refuses any other.",
            f"pipeline = state.booster.plugin.{holder}",
            "pipeline.last_batch_size = pipeline.num_microbatches = pipeline.num_microbatch = None",
        ]
    return [
        *lines,
        "# This splits the batch again, averages the loss over the micro-batches, and runs backward.",
        "result = state.booster.execute_pipeline(",
        "    iter([batch]), state.model, lambda outputs, _: outputs.loss, state.optimizer, return_loss=True",
        ")",
    ]


def _update(module: Module, layout: Layout) -> list[str]:
    clips = layout.plugin == DDP and module.output.plan.optimizer.clip_norm != 0
    lines = ["state.optimizer.step()", "state.optimizer.zero_grad()"]
    if clips and module.output.plan.optimizer.clip_norm is None:
        lines[:0] = ["if CLIP_NORM > 0:", "    state.optimizer.clip_grad_by_norm(CLIP_NORM)"]
    elif clips:
        lines.insert(0, "state.optimizer.clip_grad_by_norm(CLIP_NORM)")
    if not _may_overflow(module):
        return [*lines, "state.scheduler.step()"]
    if layout.plugin == GEMINI and layout.accumulates:
        holder = (
            "state.model.chunk_manager"
            if at_least("colossalai", module.output.release, "0.3.8")
            else "state.model"
        )
        lines += [
            'if PRECISION == "fp16":  # after an overflow, Gemini would keep the infinite gradients',
            f"    {holder}.accumulating_grads = False",
        ]
    return lines


def _may_overflow(module: Module) -> bool:
    return module.output.plan.precision.dtype == "fp16"


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _function(module: Module, signature: str, lines: list[str]) -> None:
    module.block("\n".join([f"def {signature}:", *_indent(lines)]))
