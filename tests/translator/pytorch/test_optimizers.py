import pytest

from tests.jobs import read, roles, values

IMPORTS = """
import apex, deepspeed, torch, transformers
from colossalai.nn.optimizer import HybridAdam
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from my_code import MyAdamW, groups_of, model
"""
NAMED = "[p for n, p in model.named_parameters() if {}]"


def job_with(optimizer, before=""):
    call = f"deepspeed.initialize(model=model, optimizer={optimizer}, config={{'train_batch_size': 8}})"
    return read({"train.py": f"{IMPORTS}{before}\n{call}\n"}, dialect="deepspeed", world_size=2)


def two_groups(decayed, spared):
    groups = (
        f"[{{'params': {NAMED.format(decayed)}}}, {{'params': {NAMED.format(spared)}, 'weight_decay': 0}}]"
    )
    return f"torch.optim.AdamW({groups}, weight_decay=0.1)"


@pytest.mark.parametrize(
    ("optimizer", "name", "decay", "mode"),
    [
        ("torch.optim.AdamW(model.parameters())", "adam", 0.01, "decoupled"),
        ("torch.optim.Adam(model.parameters(), 1e-3, (0.9, 0.95), 1e-8, 0.2)", "adam", 0.2, "coupled"),
        ("torch.optim.Adam(model.parameters(), decoupled_weight_decay=True)", "adam", 0, "decoupled"),
        ("apex.optimizers.FusedAdam(model.parameters(), weight_decay=0.1)", "adam", 0.1, "decoupled"),
        ("FusedAdam(model.parameters(), adam_w_mode=False)", "adam", 0, "coupled"),
        ("DeepSpeedCPUAdam(model.parameters(), adamw_mode=False)", "adam", 0, "coupled"),
        ("HybridAdam(model.parameters(), weight_decay=0.1, adam_w_mode=False)", "adam", 0.1, "decoupled"),
        ("torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)", "sgd", 0, "coupled"),
        (
            "torch.optim.AdamW([{'params': model.parameters(), 'weight_decay': 0.3}])",
            "adam",
            0.3,
            "decoupled",
        ),
        ("torch.optim.AdamW(groups_of(model))", "adam", "?", "decoupled"),
        ("torch.optim.AdamW(model.parameters(), **model.options)", "adam", "?", "decoupled"),
        ("MyAdamW(model.parameters(), lr=1e-3, weight_decay=0.1)", "my_code.MyAdamW", 0.1, None),
        ("model.configure_optimizers()", "?", "?", None),
    ],
)
def test_a_class_keeps_its_own_defaults_and_spellings(optimizer, name, decay, mode):
    expected = {"optimizer.name": name, "optimizer.weight_decay": decay, "optimizer.decay_mode": mode}
    assert values(job_with(optimizer), expected) == expected


@pytest.mark.parametrize(
    ("decayed", "spared", "rule", "names"),
    [
        ("p.ndim > 1", "p.ndim <= 1", "vectors", None),
        ("p.dim() >= 2 and p.requires_grad", "p.dim() < 2", "vectors", None),
        (
            "not (n.endswith('.bias') or len(p.shape) == 1)",
            "n.endswith('.bias') or len(p.shape) == 1",
            "vectors",
            None,
        ),
        ("not any(s in n for s in SKIP)", "any(s in n for s in SKIP)", "names", ("bias", "LayerNorm.weight")),
        ("'bias' not in n", "'bias' in n", "names", ("bias",)),
        ("p.ndim > 2", "p.ndim <= 2", "?", None),
        ("p.ndim > 1", "'bias' in n", "?", None),
        ("'norm' not in n.lower()", "'norm' in n.lower()", "?", None),
        ("model.decays(n)", "not model.decays(n)", "?", None),
    ],
)
def test_decay_groups_are_read_from_their_tests(decayed, spared, rule, names):
    reading = job_with(two_groups(decayed, spared), "SKIP = ['bias', 'LayerNorm.weight']")
    expected = {"optimizer.no_decay": rule, "optimizer.no_decay_names": names, "optimizer.weight_decay": 0.1}
    assert values(reading, expected) == expected


def test_groups_that_a_loop_fills():
    loop = """
decayed, spared = [], []
for name, p in model.named_parameters():
    if not p.requires_grad:
        continue
    if p.ndim == 1:
        spared.append(p)
    else:
        decayed.append(p)
"""
    optimizer = "torch.optim.AdamW([{'params': decayed}, {'params': spared, 'weight_decay': 0.0}])"
    assert job_with(optimizer, loop).plan.optimizer.no_decay == "vectors"


@pytest.mark.parametrize(
    ("optimizer", "setting"),
    [
        ("torch.optim.AdamW(model.parameters(), amsgrad=True)", "AdamW.amsgrad"),
        ("torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True)", "SGD.nesterov"),
        ("FusedAdam(model.parameters(), bias_correction=False)", "FusedAdam.bias_correction"),
        ("transformers.AdamW(model.parameters())", "AdamW"),
        (
            (
                "torch.optim.AdamW([{'params': model.a.parameters()}, {'params': model.b.parameters(), "
                "'lr': 1.0}])"
            ),
            "parameter groups (uneven)",
        ),
    ],
)
def test_what_the_plan_cannot_hold_is_known_to_affect_training(optimizer, setting):
    assert roles(job_with(optimizer))[setting] == "training"
