"""The setup module that goes with `ds_config.json`."""

from __future__ import annotations

from typing import Any

from cfgx.translator.layout import Layout
from cfgx.translator.output import Output
from cfgx.translator.pytorch import curve_code, parts
from cfgx.translator.pytorch.module import Module

CONFIG_FILE = "ds_config.json"
# Under zero.Init a parameter is flat, and only ds_shape tells a matrix from a bias.
_SHARDED_NDIM = 'len(getattr(p, "ds_shape", p.shape))'

_SETUP = '''
def setup(model):
    """{docstring}"""
    deepspeed.init_distributed()
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the batch sizes are for {{WORLD_SIZE}} ranks, not {{dist.get_world_size()}}")
{preparation}    engine, optimizer, _, scheduler = deepspeed.initialize(
{arguments}
    )
    return SimpleNamespace(
        model=engine,
        engine=engine,
        optimizer=optimizer,
        scheduler=scheduler,
        data_rank=dist.get_rank(engine.data_parallel_group),
        data_size=dist.get_world_size(engine.data_parallel_group),
    )
'''
_STEP_HEAD = '''
def train_step(state, batches):
    """One optimizer step over this rank's micro-batches. Returns their mean loss."""
    engine, batches = state.engine, iter(batches)
'''
_RAMP = """\
    engine.set_train_batch_size(global_batch(engine.global_steps))
    engine.micro_steps = 0  # the engine updates whenever this count divides by the accumulation
"""
_LOOP = """\
    losses = []
    for _ in range(engine.gradient_accumulation_steps()):
        batch = {name: tensor.to(engine.device) for name, tensor in next(batches).items()}
        loss = engine(**batch).loss
        engine.backward(loss)  # divides by the accumulation count
        engine.step()  # after the last micro-batch: clips, updates, zeroes, steps the scheduler
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()
"""
_PIPELINE_LOOP = """\
    drawn = [next(batches) for _ in range(engine.gradient_accumulation_steps())]
    return engine.train_batch((batch["input_ids"], batch["labels"]) for batch in drawn).item()
"""


def write_module(output: Output, config: dict[str, Any], layout: Layout) -> str:
    plan = output.plan
    module = Module(
        output, f"Trains with DeepSpeed and {CONFIG_FILE}: call setup once, then train_step for each step."
    )
    for name in ("deepspeed", "json", "torch", "torch.distributed as dist"):
        module.imports(name)
    module.imports("pathlib", "Path")
    module.imports("types", "SimpleNamespace")
    module.assign("CONFIG", f'json.loads((Path(__file__).parent / "{CONFIG_FILE}").read_text())')
    module.gap()
    parts.write_run(module, layout.world)
    preparation = _preparation(module, config)
    ramped = parts.write_ramp(module)
    module.gap()
    arguments = ["model=model", *_optimizer(module, config), *_scheduler(module, config), "config=CONFIG"]
    piped = plan.parallel.pipeline != 1
    if piped:
        parts.write_loss(module)
        parts.settle_pipeline_mean(output)
    module.block(
        _SETUP.format(
            docstring="`model` is an nn.Sequential from token ids to logits."
            if piped
            else "`model` returns an object with a `loss`, as Hugging Face models do.",
            preparation="".join(f"    {line}\n" for line in preparation),
            arguments="\n".join(f"        {argument}," for argument in arguments),
        )
    )
    module.block(_STEP_HEAD + (_RAMP if ramped else "") + (_PIPELINE_LOOP if piped else _loop(module)))
    return module.render()


def _loop(module: Module) -> str:
    lines = parts.write_label_weights(module, "engine.gradient_accumulation_steps()", "engine.device")
    loop = _LOOP.replace(").loss\n", ").loss * next(weights)\n") if lines else _LOOP
    return "".join(f"    {line}\n" for line in lines) + loop


def _preparation(module: Module, config: dict[str, Any]) -> list[str]:
    output, plan = module.output, module.output.plan
    lines = ["torch.manual_seed(SEED)"] if plan.run.seed is not None else []
    if "gradient_clipping" not in config:
        lines.append(
            f'CONFIG["gradient_clipping"] = {module.setting("CLIP_NORM", "optimizer.clip_norm", "0 is off")}'
        )
    if plan.parallel.pipeline != 1:
        return lines + _pipeline(module)
    if parts.settle_recompute(output, "RECOMPUTE"):
        module.constant("RECOMPUTE", True)
        lines += ["if RECOMPUTE:", "    model.gradient_checkpointing_enable()"]
    return lines


def _pipeline(module: Module) -> list[str]:
    output, parallel = module.output, module.output.plan.parallel
    module.imports("deepspeed.pipe", "PipelineModule")
    module.constant("PIPELINE_PARALLEL", parallel.pipeline)
    parts.settle_recompute(output, "pipeline.activation_checkpoint_interval")
    if parallel.tensor == 1:
        return ["model = PipelineModule(list(model), num_stages=PIPELINE_PARALLEL, loss_fn=loss_fn)"]
    module.imports("deepspeed.runtime.pipe.topology", "PipeModelDataParallelTopology")
    module.constant("TENSOR_PARALLEL", parallel.tensor)
    return [
        "replicas = WORLD_SIZE // (PIPELINE_PARALLEL * TENSOR_PARALLEL)",
        "topology = PipeModelDataParallelTopology(PIPELINE_PARALLEL, TENSOR_PARALLEL, replicas)",
        "model = PipelineModule(list(model), topology=topology, loss_fn=loss_fn)",
    ]


def _optimizer(module: Module, config: dict[str, Any]) -> list[str]:
    zero = config["zero_optimization"]
    ndim = _SHARDED_NDIM if zero["stage"] == 3 else "p.ndim"
    if "optimizer" in config:
        return [f"model_parameters={parts.write_groups(module, ndim)}"]
    on_host = (
        ("deepspeed.ops.adam", "DeepSpeedCPUAdam", "adamw_mode") if "offload_optimizer" in zero else None
    )
    parts.write_optimizer(module, on_host, ndim)
    return ["optimizer=build_optimizer(model)"]


def _scheduler(module: Module, config: dict[str, Any]) -> list[str]:
    output, schedule = module.output, module.output.plan.schedule
    if "scheduler" in config:
        return []
    if (schedule.warmup, schedule.decay) == ("none", "constant"):
        output.exact("schedule", "no scheduler")
        return []
    if "optimizer" in config and curve_code.is_writable(module):
        module.assign(curve_code.PEAK, 'CONFIG["optimizer"]["params"]["lr"]')
    parts.write_scheduler(module)
    return ["lr_scheduler=build_scheduler"]
