"""What the Booster driver and the legacy engine's driver both need."""

from __future__ import annotations

import importlib.util
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import colossalai
import torch
import torch.distributed as dist
import transformers
from colossalai.nn.optimizer.nvme_optimizer import NVMeOptimizer
from torch.testing._internal.distributed.fake_pg import FakeStore

from .. import clients, generated, kernels, tiny, verdict
from ..protocol import CannotRun, Facts, Miniature, Native, Refused, refusals


def pretend_world(size: int) -> None:
    """Make this process the first of `size` ranks, once it joins; the others exist only in name."""
    join, new_group = dist.init_process_group, dist.new_group
    os.environ.update(WORLD_SIZE=str(size), RANK="0", LOCAL_RANK="0")
    dist.init_process_group = lambda *a, **k: join("fake", rank=0, world_size=size, store=FakeStore())
    dist.new_group = lambda ranks=None, *a, **k: new_group(ranks)
    dist.get_backend = lambda group=None: "nccl" if torch.cuda.is_available() else "gloo"


def keep_kernels() -> None:
    """Have ColossalAI compile its optimizers' kernels into cfgx's cache, one process at a time."""
    from colossalai.kernel import kernel_loader
    from colossalai.kernel.extensions.base_extension import _Extension

    build = kernel_loader.KernelLoader.load

    def load(loader: Any, *args: Any, **kwargs: Any) -> Any:
        def load_in(place: object) -> Any:
            _Extension.get_jit_extension_folder_path = staticmethod(lambda: str(place))
            return build(loader, *args, **kwargs)

        return kernels.compiled(f"colossalai-{colossalai.__version__}-{type(loader).__name__}", load_in)

    kernel_loader.CPUAdamLoader.load = kernel_loader.FusedOptimizerLoader.load = load


def divisible_model(tensor: int, layers: int, experts: int = 0) -> Any:
    """The smallest Llama that has these layers and splits over these ranks; with experts, a Mixtral."""
    kind: Any = transformers.MixtralForCausalLM if experts else transformers.LlamaForCausalLM
    config = kind.config_class(
        vocab_size=tiny.VOCABULARY,
        hidden_size=4 * tensor,
        intermediate_size=4 * tensor,
        num_hidden_layers=layers,
        num_attention_heads=tensor,
        use_cache=False,
        attn_implementation="eager",
        num_key_value_heads=tensor,
        **({"num_local_experts": experts, "num_experts_per_tok": 1} if experts else {}),
    )
    return kind(config).train()


@contextmanager
def validation(native: Native) -> Iterator[None]:
    """ColossalAI's refusals, with the line of a bare assert. A missing extra is no fault of the job."""
    try:
        with refusals():
            yield
    except Refused as refusal:
        cause = refusal.__cause__
        if isinstance(cause, ImportError) and not (cause.name or "").startswith("colossalai"):
            raise CannotRun(f"the job needs a package that is not installed ({cause})") from cause
        release = native.get("release")
        misfit = isinstance(cause, (ImportError, TypeError, AttributeError))
        if misfit and native.get("module") and release not in (None, colossalai.__version__):
            raise CannotRun(
                f"the module is for ColossalAI {release}, which is not installed ({cause})"
            ) from cause
        if isinstance(cause, AssertionError) and not str(cause):
            line = traceback.extract_tb(cause.__traceback__)[-1].line
            raise Refused(f"AssertionError: {line}") from cause
        raise


def after(owner: Any, method: str, look: Callable[[], object]) -> None:
    """Call `look` each time that `owner.method` has returned."""
    original = getattr(owner, method)

    def watched(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        look()
        return result

    setattr(owner, method, watched)


def before(owner: Any, method: str, look: Callable[[], object]) -> None:
    original = getattr(owner, method)

    def watched(*args: Any, **kwargs: Any) -> Any:
        look()
        return original(*args, **kwargs)

    setattr(owner, method, watched)


def layers_of(optimizer: Any) -> list[Any]:
    """An optimizer's wrappers from the outside in, ending with the optimizer itself."""
    inner = vars(optimizer).get("optim") or vars(optimizer).get("_optimizer")
    return [optimizer] if inner is None else [optimizer, *layers_of(inner)]


def do_without_nvme() -> None:
    """Where tensornvme is missing, keep in memory what Adam would put on the disk, and say so."""
    if importlib.util.find_spec("tensornvme"):
        return
    create = NVMeOptimizer.__init__

    def create_in_memory(self: Any, params: Any, defaults: Any, fraction: float = 0.0, *rest: Any) -> None:
        create(self, params, defaults, 0.0 if 0 < fraction <= 1 else fraction, *rest)
        self.asked_for_nvme = fraction > 0
        if self.asked_for_nvme:
            verdict.gap("NVMe offload did not run: it needs tensornvme.")

    NVMeOptimizer.__init__ = create_in_memory


def describe(facts: Facts, optimizer: Any, scheduler: Any) -> None:
    """Fill in what the unwrapped optimizer and scheduler hold."""
    clients.describe_optimizer(facts, optimizer)
    on_disk = getattr(optimizer, "asked_for_nvme", False) or getattr(optimizer, "nvme_offload_fraction", 0)
    if on_disk and facts.offload_optimizer == "cpu":
        facts.offload_optimizer = "nvme"
    facts.schedule_steps = _schedule_end(scheduler)


def _schedule_end(scheduler: Any) -> int | None:
    own = getattr(scheduler, "total_steps", None) or getattr(scheduler, "T_max", None)
    if own or not hasattr(scheduler, "after_scheduler"):
        return int(own) if own else None
    rest = _schedule_end(scheduler.after_scheduler)
    return rest and rest + sum(int(getattr(scheduler, f"{part}_epochs", 0)) for part in ("warmup", "delay"))


def script_optimizer(native: Native, named: Any, mini: Miniature | None, stand_in: Any) -> Any:
    """The script's optimizer, or the stand-in Adam of the class `stand_in`."""
    if "optimizer" in script_unknowns(native) or (mini and mini.stand_in_optimizer):
        return clients.stand_in_optimizer([parameter for _, parameter in named], stand_in)
    return clients.build_optimizer(native, named)


def script_unknowns(native: Native) -> list[str]:
    """ColossalAI has no optimizer of its own, so a script without one builds it elsewhere."""
    return sorted({*clients.unknowns(native), *([] if native.get("optimizer") else ["optimizer"])})


def stand_in_for_builders(module: Any, mini: Miniature | None, adam: Any) -> list[str]:
    """Answer for the builders that `module` leaves to the user. The list names them once setup has run."""
    used: list[str] = []

    def optimizer(model: Any) -> Any:
        return clients.stand_in_optimizer(model.parameters(), adam)

    always = bool(mini and mini.stand_in_optimizer)
    generated.stand_in(module, "build_optimizer", optimizer, always=always, used=used)
    always = bool(mini and mini.stand_in_schedule)
    generated.stand_in(module, "build_scheduler", clients.stand_in_scheduler, always=always, used=used)
    return used


def lower_loss_scale(scaler: Any, scale: float) -> None:
    """Start where a real run would be after its first overflows, which a miniature has no time for."""
    if isinstance(scaler, torch.amp.GradScaler):
        scaler._init_scale = min(scaler._init_scale, scale)
    elif scaler is not None:
        scaler._scale.clamp_(max=scale)


def loss_scale(scaler: Any) -> float:
    if isinstance(scaler, torch.amp.GradScaler):
        return float(scaler.get_scale())
    return 1.0 if scaler is None else float(scaler.scale)


def chunks_that_fit(chunks: int, mini: Miniature) -> int:
    """How many model chunks a stage of the tiny model can have."""
    fits = mini.pipeline > 1 and mini.accumulation % mini.pipeline == 0
    return max(1, min(chunks, tiny.LAYERS // mini.pipeline)) if fits else 1
