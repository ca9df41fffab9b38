import pytest

from cfgx.checks.registry import rules_in
from cfgx.checks.rules.megatron._examples import script
from scripts.differential.harness import Case, ask_cfgx, ask_oracle, compare
from scripts.differential.megatron_cases import SUITE

pytestmark = pytest.mark.frameworks

# Megatron's validators pass these; the job fails while it is built, or in its first step.
LATER = {
    "ffn-not-divisible",
    "local-layers-unsupported",
    "micro-batches-not-divisible",
    "moe-needs-sequence-parallel",
    "tokenizer-incomplete",
}
# The oracle starts a job only with torchrun.
NOT_JUDGED = {"launcher-local-rank"}


def test_the_real_megatron_refuses_the_bad_example_of_each_error_and_of_no_warning(framework_python):
    rules = [
        r for r in rules_in("megatron") if r.example.dialect == "megatron@0.21.0" and r.code not in NOT_JUDGED
    ]
    jobs = {(rule.code, side): getattr(rule.example, side) for rule in rules for side in ("bad", "good")}
    cases = [Case({"train.sh": text}, None) for text in jobs.values()]
    verdicts = dict(zip(jobs, ask_oracle(SUITE, framework_python, cases), strict=True))
    refused = {key for key, verdict in verdicts.items() if not verdict.accepted}
    expected = {(rule.code, "bad") for rule in rules if rule.severity == "error" and rule.code not in LATER}
    assert refused == expected, {key: verdicts[key].message for key in refused ^ expected}


@pytest.mark.thorough
def test_check_agrees_with_the_real_validators(framework_python):
    report = compare(SUITE, framework_python, 1000, seed=7)
    assert 0.35 < report.refused_share < 0.65
    assert not report.false_errors, report.text()
    assert report.agreement >= 0.99, report.text()


TP, EXPERTS = "--tensor-model-parallel-size 2", "--num-experts 4 --disable-bias-linear"
CHUNKS = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank"
SMALL = "--num-layers 4 --hidden-size 48"
# Each job, and words of the real Megatron's complaint.
FAILING_LATER = {
    script(f"{SMALL} {TP} --ffn-hidden-size 51"): "51 is not divisible by 2",
    script(f"{SMALL} --context-parallel-size 2 --transformer-impl local"): "Context parallelism",
    script(f"{SMALL} --normalization RMSNorm --transformer-impl local"): "persist_layer_norm",
    script(f"{SMALL} {EXPERTS} {TP}"): "sequence parallel",
    script(f"{SMALL} {EXPERTS} --moe-router-topk 5"): "out of range",
    script(f"{SMALL} --num-experts 16 --expert-model-parallel-size 16"): "not divisible",
    script(f"{SMALL} {CHUNKS} 3"): "number of model chunks",
    script(f"{SMALL} {CHUNKS} 2 --global-batch-size 24"): "micro-batches",
    script(SMALL, "--vocab-size"): "vocab_size",
}


@pytest.mark.thorough
def test_what_the_validators_let_pass_fails_when_the_real_step_begins(framework_python):
    texts = [text.replace(" --bf16", "") for text in (script(f"{SMALL} {TP}"), *FAILING_LATER)]
    cases = [Case({"train.sh": text}, None, "step") for text in texts]
    sound, *verdicts = ask_oracle(SUITE, framework_python, cases)
    assert sound.accepted, sound.message
    assert not [
        v.message for v, words in zip(verdicts, FAILING_LATER.values(), strict=True) if words not in v.message
    ]
    assert [ask_cfgx(SUITE, case).accepted for case in cases] == [True] + [False] * len(FAILING_LATER)
