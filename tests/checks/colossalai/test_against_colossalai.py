"""The rules of both dialects, against the real constructors, `boost` and `initialize`."""

import pytest

from cfgx.checks.registry import rules_in
from cfgx.checks.rules.colossalai._examples import booster
from cfgx.schemas.releases import latest
from scripts.differential import colossalai_cases, gpc_cases
from scripts.differential.harness import Case, ask_cfgx, ask_oracle, compare

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

# Refusals that are neither a rule's example nor among the random jobs.
LORA = "import peft\nmodel = booster.enable_lora(model, lora_config=peft.LoraConfig())\n"
FURTHER = [
    booster("HybridParallelPlugin(1, 1)").replace("model = Llama", "model = torch.nn.Linear(8, 8)  # "),
    booster("HybridParallelPlugin(2, 1)", before=LORA),
    booster("GeminiPlugin(min_chunk_size_m=1)", before=LORA),
    booster("GeminiPlugin(min_chunk_size_m=1)", "optimizer.clip_grad_by_value(1.0)\n"),
    booster("TorchDDPPlugin()").replace("plugin=plugin", "plugin=TorchDDPPlugin"),
    booster("TorchDDPPlugin()").replace("lr=1e-3", "nvme_offload_fraction=2"),
    booster("TorchDDPPlugin()", before="lr_scheduler.FlatAnnealingLR(optimizer, 10, pct_start=2)\n"),
    booster("TorchFSDPPlugin()").replace("= HybridAdam", "= torch.optim.AdamW"),
]


def test_the_framework_refuses_each_bad_example_and_runs_each_good_one(framework_python):
    rules = [
        rule
        for rule in (*rules_in("colossalai"), *rules_in("gpc"))
        if rule.severity == "error" and (rule.example.dialect or "").endswith(latest("colossalai"))
    ]
    cases = [
        Case({rule.example.name: text, **rule.example.beside}, rule.example.world_size)
        for rule in rules
        for text in (rule.example.bad, rule.example.good)
    ]
    further = [Case({"train.py": text, "requirements.txt": "torch==2.13.0"}, 4) for text in FURTHER]
    verdicts = ask_oracle(colossalai_cases.SUITE, framework_python, cases + further)
    for case, real in zip(further, verdicts[len(cases) :], strict=True):
        print(real.message[:150])
        assert not real.accepted and not ask_cfgx(colossalai_cases.SUITE, case).accepted, case.files
    judged = {rule.code: verdicts[2 * n : 2 * n + 2] for n, rule in enumerate(rules)}
    print(*(f"{code}: {bad.message[:120]}" for code, (bad, _) in judged.items()), sep="\n")
    assert len(judged) > 25
    assert {code: pair for code, pair in judged.items() if pair[0].accepted or not pair[1].accepted} == {}


@pytest.mark.parametrize("suite", [colossalai_cases.SUITE, gpc_cases.SUITE], ids=["booster", "gpc"])
def test_check_and_the_framework_agree_on_random_jobs(suite, framework_python):
    report = compare(suite, framework_python, 1000, seed=0)
    assert 0.35 < report.refused_share < 0.65
    assert report.agreement >= 0.99, report.text()
    assert not report.false_errors, report.text()
