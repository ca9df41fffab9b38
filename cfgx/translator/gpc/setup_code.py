"""`setup` and `train_step` for the legacy engine, with its defects worked around."""

from __future__ import annotations

from cfgx.translator.gpc.modules import ConfigModule
from cfgx.translator.gpc.sections import zero_dtype
from cfgx.translator.layout import Layout
from cfgx.translator.pytorch import parts

SHARDED_NDIM = 'getattr(p, "whole", p).ndim'

_LAUNCH = '''
def launch():
    """The engine puts the host in brackets, which Python 3.11.4 and later take only around IPv6."""
    join = dist.init_process_group
    dist.init_process_group = lambda init_method, **options: join(init_method="env://", **options)
    try:
        {package}.launch_from_torch(CONFIG{seed})
    finally:
        dist.init_process_group = join
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {{WORLD_SIZE}} ranks, not {{dist.get_world_size()}}")
'''
_SHARDED = '''
def build_sharded(build):
    """`zero` shards each layer as it is built."""
    if "zero" not in gpc.config:
        return build()
    strategy = gpc.config.zero.model_config.shard_strategy
    device, shard = {device}, gpc.config.SHARD_PARAMETERS
    with ZeroInitContext(target_device=device, shard_strategy=strategy, shard_param=shard{bf16}):
        model = build()
{shapes}    return model
'''
_SHAPES = """\
    for p in model.parameters():  # a sharded parameter has lost its shape
        p.whole = torch.empty(p.colo_attr.sharded_data_tensor.origin_shape, device="meta")
"""
_RECOMPUTED = """
class Recomputed(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, hidden):
        return checkpoint(self.layer, False, hidden)
"""
_STAGE = '''
def own_stage(model):
    """This rank's share of the layers."""
    layers, stages = list(model), gpc.pipeline_parallel_size
    stage = gpc.get_local_rank(ParallelMode.PIPELINE)
{extras}    start, end = len(layers) * stage // stages, len(layers) * (stage + 1) // stages
    return torch.nn.Sequential(*layers[start:end])
'''
_TIE = """\
    for p in layers[0].parameters():
        if any(p is other for other in layers[-1].parameters()):  # the head shares the embedding
            ends = PipelineSharedModuleWrapper([0, stages - 1])
            if stage in (0, stages - 1):
                p.data = p.data.to({device})
                ends.register_parameter(p)
                # Each of the two copies counts half in the gradient norm.
                p.is_tensor_parallel, p.num_partitions = True, getattr(p, "num_partitions", 1) / 2
"""
_WRAP = """\
    if gpc.config.RECOMPUTE:
        layers[1:-1] = [Recomputed(layer) for layer in layers[1:-1]]
"""
_CLIP = '''
def clip_once_a_step(engine, optimizer):
    """The engine would clip every micro-batch, each rank's part alone, and nothing under `zero`."""

    def clip(*_):
{shards}        if gpc.config.clip_grad_norm > 0:
            clip_grad_norm_fp32(engine.model.parameters(), gpc.config.clip_grad_norm)

    engine.optimizer.clip_grad_by_norm = lambda limit: None
    optimizer.register_step_pre_hook(clip)
'''
_COUNT_AS_SHARDS = """\
        for p in engine.model.parameters():
            if hasattr(p, "colo_attr"):  # its gradient is a shard, so the norm must sum over the ranks
                p.colo_attr.sharded_data_tensor.is_sharded = True
"""
_SETUP = '''
def setup(model):
    """{docstring}"""
    launch()
{before}    optimizer = build_optimizer(model)
    scheduler = build_scheduler(optimizer)
    engine, _, _, _ = {package}.initialize(model, optimizer{arguments})
{after}    engine.train()
    return SimpleNamespace(
        model=engine.model,
        engine=engine,
        optimizer=engine.optimizer,
        scheduler=scheduler,
        data_rank=gpc.get_local_rank(ParallelMode.DATA),
        data_size=gpc.data_parallel_size,{counter}
    )
'''
_FOLLOW_UPDATES = [
    "# A step that overflows is skipped, and does not move the schedule.",
    "optimizer.register_step_post_hook(lambda *_: scheduler.step())",
]
_STEP_HEAD = '''
def train_step(state, batches):
    """One optimizer step over this rank's micro-batches. Returns their mean loss{where}."""
    engine, batches = state.engine, iter(batches)
'''
_RAMPED_COUNT = """\
    count = gpc.config.global_batch(state.steps) // ({micro} * state.data_size)
    state.steps += 1
"""
_RAMPED_LOOP = """\
    for counter in (engine.optimizer, *engine._gradient_handlers):
        counter.accumulate_size = count
"""
_LOOP = """\
    device, losses = {device}, []
{weights}    engine.zero_grad()
    for _ in range({count}):
        loss = engine(**{{name: tensor.to(device) for name, tensor in next(batches).items()}})["loss"]{weight}
        engine.backward(loss)  # divides by the accumulation count
        engine.step()  # acts after the last micro-batch
        losses.append(loss.detach().float())
{tick}    return torch.stack(losses).mean().item()
"""
_PIPELINE_LOOP = """\
    drawn = [next(batches) for _ in range({count})]
    whole = tuple(torch.cat([batch[name] for batch in drawn]) for name in ("input_ids", "labels"))
    engine.zero_grad()
    _, _, loss = engine.execute_schedule(iter([whole]), return_output_label=False)
    engine.step()
{tick}    return None if loss is None else loss.item()
"""


def write_functions(config: ConfigModule, layout: Layout, kind: str, *, clips: bool) -> None:
    module, plan = config.setup, config.output.plan
    package = "legacy" if config.is_legacy else "colossalai"
    module.imports("colossalai", *(["legacy"] if config.is_legacy else []))
    module.imports("torch")
    module.imports("torch.distributed as dist")
    module.imports("types", "SimpleNamespace")
    module.imports(f"{config.root}.context", "ParallelMode")
    module.imports(f"{config.root}.core", "global_context as gpc")
    seeded = "run.seed" in config.output.reading.origins
    module.block(_LAUNCH.format(package=package, seed=", seed=SEED" if seeded else ""))
    piped = plan.parallel.pipeline != 1
    before = _prepare_model(config, kind)
    after = _FOLLOW_UPDATES if config.is_legacy else []
    if clips:
        module.imports(f"{config.root}.utils", "clip_grad_norm_fp32")
        module.block(_CLIP.format(shards=_COUNT_AS_SHARDS * (kind == "zero" and plan.sharding.stage != 3)))
        after = ["clip_once_a_step(engine, optimizer)", *after]
    model = "an nn.Sequential from token ids to logits" if piped else "a causal LM that returns its `loss`"
    built_later = kind == "zero" or plan.parallel.tensor != 1
    module.block(
        _SETUP.format(
            docstring=f"`model` is {'a function that builds ' * built_later}{model}.",
            package=package,
            before="".join(f"    {line}\n" for line in before),
            # Under accumulation, initialize asks for the length of a loader.
            arguments=", loss_fn" if piped else ", train_dataloader=[]" * (layout.accumulation > 1),
            after="".join(f"    {line}\n" for line in after),
            counter="\n        steps=0," if plan.batch.ramp else "",
        )
    )
    module.block(_train_step(config))


def _device(config: ConfigModule) -> str:
    if config.since("0.3.5"):
        config.setup.imports("colossalai.accelerator", "get_accelerator")
        return "get_accelerator().get_current_device()"
    config.setup.imports("colossalai.utils", "get_current_device")
    return "get_current_device()"


def _prepare_model(config: ConfigModule, kind: str) -> list[str]:
    module, plan = config.setup, config.output.plan
    lines = ["model = model()"] if plan.parallel.tensor != 1 else []
    if kind == "zero":
        module.imports(f"{config.zero_package}.init_ctx", "ZeroInitContext")
        bf16 = ", bf16=True" if zero_dtype(config) == "bf16" else ""
        shapes = _SHAPES if plan.optimizer.no_decay == "vectors" and plan.optimizer.weight_decay != 0 else ""
        module.block(_SHARDED.format(device=_device(config), bf16=bf16, shapes=shapes))
        lines = ["model = build_sharded(model)"]
    recomputes = "RECOMPUTE" in config.names
    if plan.parallel.pipeline == 1:
        return lines + ["if gpc.config.RECOMPUTE:", "    model.gradient_checkpointing_enable()"] * recomputes
    extras = ""
    if plan.model.tied is not False:
        module.imports(f"{config.root}.nn.layer.wrapper", "PipelineSharedModuleWrapper")
        extras += _TIE.format(device=_device(config))
    if recomputes:
        module.imports(f"{config.root}.utils.activation_checkpoint", "checkpoint")
        module.block(_RECOMPUTED)
        extras += _WRAP
    parts.write_loss(module)
    module.block(_STAGE.format(extras=extras))
    return [*lines, "model = own_stage(model)"]


def _train_step(config: ConfigModule) -> str:
    plan = config.output.plan
    piped = plan.parallel.pipeline != 1
    code = _STEP_HEAD.format(where=", on the last stage" if piped else "")
    count = "gpc.config.NUM_MICRO_BATCHES" if piped else 'gpc.config.get("gradient_accumulation", 1)'
    if plan.batch.ramp:
        micro = f"gpc.config.BATCH_SIZE // {count}" if piped else "gpc.config.BATCH_SIZE"
        code += _RAMPED_COUNT.format(micro=micro)
        code += "    engine.schedule.num_microbatches = count\n" if piped else _RAMPED_LOOP
        count = "count"
    tick = "" if config.is_legacy else "    state.scheduler.step()\n"
    if piped:
        parts.settle_pipeline_mean(config.output)
        return code + _PIPELINE_LOOP.format(count=count, tick=tick)
    weights = "".join(f"    {line}\n" for line in parts.write_label_weights(config.setup, count, "device"))
    weight = " * next(weights)" if weights else ""
    return code + _LOOP.format(device=_device(config), count=count, tick=tick, weights=weights, weight=weight)
