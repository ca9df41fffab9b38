"""A front end such as LLaMA-Factory rejects these arguments at start-up.

Each front end checks its arguments before it loads the model, and stops with an error on a combination that
it does not support. The finding names the arguments and says what to change.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.subjects import Subject

_JOB = """model_name_or_path: acme/base-7b
stage: sft
do_train: true
finetuning_type: {}
quantization_bit: 4
dataset: tickets
template: default
output_dir: out
"""


@job_rule("error", Example("sft.yaml", _JOB.format("full"), _JOB.format("lora")))
def check(subject: Subject) -> Iterator[Problem]:
    front_end = subject.reading.dialect_job.front_end
    for each in front_end.refusals() if front_end else ():
        yield Problem(each.message, each.position, each.hint, severity=each.severity, about=each.about)
