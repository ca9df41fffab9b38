"""The rules, judged by the real DeepSpeed."""

import pytest

from cfgx.checks.registry import rules_in
from cfgx.checks.rules.deepspeed._examples import LATEST
from scripts.differential.deepspeed_cases import SUITE
from scripts.differential.harness import Case, ask_oracle, compare

pytestmark = pytest.mark.frameworks
# What one process on a CPU cannot show.
NOT_JUDGED = {
    "autotp-shrinks-batch": "needs a model that AutoTP knows",
    "checkpoint-on-one-rank": "needs a second rank",
    "cpu-optimizer-without-offload": "needs a GPU",
    "key-too-new": "needs an old release",
    "nvme-offload": "needs the drive's library",
}
# Words of the refusal, so that an example cannot pass by failing for another reason.
REFUSALS = {
    "backward-outside-engine": "Loss scaling is required",
    "clipping-in-optimizer": "max_grad_norm",
    "contiguous-checkpointing": "Contiguous Checkpointing",
    "deepspeed-import": "ModuleNotFoundError",
    "dtype-mismatch": "grad_accum_dtype",
    "half-master-weights": "Master weights",
    "initialize-call": "unpack",
    "json-duplicate-key": "Duplicate keys",
    "lamb-with-fixed-scale": "dynamic loss scaling",
    "local-rank-not-accepted": "SystemExit",
    "no-batch-size": "needs to be provided",
    "no-optimizer": "requires an optimizer",
    "no-sync-with-zero": "no_sync",
    "offload-optimizer": "ZeRORuntimeException",
    "old-and-new-key": "deprecated parameter",
    "optimizer-argument": "weight_deacy",
    "partial-offload": "Partial offloading",
    "pipeline-engine-misused": "train_batch",
    "pipeline-with-zero": "pipeline parallelism",
    "prescaling-with-zero": "pre-scale",
    "refused-value": "fractional",
    "removed-key": "sparse_gradients",
    "scheduler-argument": "warmup_max_lr",
    "torch-scheduler-on-wrapper": "not an Optimizer",
    "two-precisions": "simultaneously",
    "unfilled-auto": "TypeError",
    "unknown-optimizer": "sgd",
    "unknown-scheduler": "cosine",
    "untested-optimizer": "untested",
    "zero-init-without-stage-3": "RuntimeError",
    "zero-options-conflict": "'sum'",
}
RULES = [
    rule
    for rule in rules_in("deepspeed")
    if rule.code not in NOT_JUDGED and rule.example.dialect in (None, LATEST)
]


def case(example, text):
    if example.name.endswith(".sh"):
        return Case(example.beside, 2, [] if "--no_local_rank" in text else ["--local_rank=0"])
    return Case({example.name: text}, example.world_size or 2)


@pytest.fixture(scope="module")
def verdicts(framework_python):
    cases = [case(rule.example, text) for rule in RULES for text in (rule.example.bad, rule.example.good)]
    answers = ask_oracle(SUITE, framework_python, cases)
    return {rule.code: answers[2 * at : 2 * at + 2] for at, rule in enumerate(RULES)}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.code)
def test_an_error_is_refused_and_a_warning_runs(verdicts, rule):
    bad, good = verdicts[rule.code]
    assert good.accepted, good.message
    if rule.severity == "error":
        assert REFUSALS[rule.code] in bad.message
    else:
        assert bad.accepted, bad.message


@pytest.mark.thorough
def test_random_configs_get_the_real_verdict(framework_python):
    report = compare(SUITE, framework_python, 1000, seed=7)
    assert report.agreement >= 0.99, report.text()
    # Lion's compiled kernel is not run, and only it would meet a rate that is no number.
    assert all("Lion needs" in each.ours.message for each in report.false_errors), report.text()
    assert 0.35 < report.refused_share < 0.65
