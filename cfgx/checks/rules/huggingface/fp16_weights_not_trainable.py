"""The model is loaded in fp16, and trained with fp16 mixed precision.

Without DeepSpeed or FSDP, nothing keeps an fp32 copy of the weights, so their gradients are in fp16 too.
PyTorch's gradient scaler then fails at the first step with "Attempting to unscale FP16 gradients". Load the
model in fp32, or load and train it in bf16.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject

_CODE = (
    'model = AutoModelForCausalLM.from_pretrained("acme/base", dtype="{}")\nTrainer(model, args).train()\n'
)
EXAMPLE = _jobs.in_script("float16", "float32", _CODE, "--fp16")
_MAY_TRAIN_IN_FP32 = (".float32", ".float()", "peft", "lora", "unsloth")


@job_rule("warning", EXAMPLE, settings=("fp16",))
def check(subject: Subject) -> Iterator[Problem]:
    args, precision = _jobs.arguments(subject), subject.plan.precision
    if _jobs.job(subject).engine != "ddp" or (precision.dtype, precision.weights) != ("fp16", "half"):
        return
    text = args.program.text.lower()
    if text and args.value("fp16") is True and not any(word in text for word in _MAY_TRAIN_IN_FP32):
        message = "the model is loaded in fp16, so the gradient scaler cannot unscale its gradients"
        hint = "Load the model in float32, or load and train it in bf16."
        yield Problem(message, subject.where("precision.weights"), hint, about=(args["fp16"].name,))
