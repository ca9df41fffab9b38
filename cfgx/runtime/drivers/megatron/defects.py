"""Settings that megatron-core 0.21.0 accepts and then crashes on, whatever the device."""

import contextlib
import traceback
from collections.abc import Iterator

from ..protocol import Refused
from ..recording import RankRun
from .job import ConfiguredJob, binding_for

_INSTEAD = "use --use-distributed-optimizer instead of --use-megatron-fsdp"


@contextlib.contextmanager
def explained(run: RankRun, job: ConfiguredJob) -> Iterator[None]:
    """Name the setting behind a known crash. A release that has mended it never gets here."""
    try:
        yield
    except Exception as error:
        functions = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
        cause = next((cause for function, cause in _causes(job).items() if function in functions), None)
        if cause is None:
            raise
        with binding_for(run.native):
            raise Refused(f"Megatron crashes ({type(error).__name__}) on {cause}") from error


def _causes(job: ConfiguredJob) -> dict[str, str]:
    """By the function of Megatron in which the job would crash."""
    args, causes = job.args, {}
    if args.use_megatron_fsdp and args.pipeline_model_parallel_size > 1:
        causes["_get_dp_tp_mesh"] = f"Megatron-FSDP with a pipeline: {_INSTEAD}"
    if args.use_megatron_fsdp and args.optimizer_cpu_offload:
        causes["_set_sub_optimizer_grads"] = f"Megatron-FSDP with optimizer offload: {_INSTEAD}"
    if args.use_megatron_fsdp and args.fp16:
        causes["_collect_main_grad_data_for_unscaling"] = f"Megatron-FSDP with --fp16: {_INSTEAD}"
    if args.optimizer_cpu_offload and args.fp16 and not args.accumulate_allreduce_grads_in_fp32:
        causes["clip_grad_by_total_norm_fp32"] = (
            "clipping with --fp16 and optimizer offload: add --accumulate-allreduce-grads-in-fp32"
        )
    return causes
