"""Each family, in both releases: the real `save_pretrained`, `from_pretrained` and the Trainer's groups."""

from cfgx.checkpoints import tensors
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.fusing import fused
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.state import JobFacts
from cfgx.models.families import all_families
from tests.checkpoints.torch_side import with_torch


def trainers_optimizer(model):
    import torch
    import transformers

    decayed = transformers.Trainer.get_decay_parameter_names(None, model)
    groups = [
        [p for name, p in model.named_parameters() if (name in decayed) == each] for each in (True, False)
    ]
    return torch.optim.AdamW([{"params": groups[0]}, {"params": groups[1], "weight_decay": 0.0}])


def check_family(family, folder):
    import torch
    import transformers

    major, kind = int(transformers.__version__[0]), getattr(transformers, family.class_name)
    model = kind(transformers.AutoConfig.for_model(family.model_type, **family.small)).bfloat16()
    optimizer = trainers_optimizer(model)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(torch.nn.init.normal_(parameter))
    optimizer.step()
    saved = folder / "saved"
    model.save_pretrained(saved)

    convert_checkpoint(saved, "huggingface", folder / "weights", weights_only=True)
    loaded, report = kind.from_pretrained(folder / "weights", output_loading_info=True, torch_dtype="auto")
    assert not any(report.values()), report
    assert loaded.dtype == torch.bfloat16
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0, check_dtype=False)

    torch.save(optimizer.state_dict(), saved / "optimizer.pt")
    torch.save({"last_epoch": 1}, saved / "scheduler.pt")
    (saved / "trainer_state.json").write_text('{"global_step": 1}')
    state = open_checkpoint(saved)
    assert state.refusal is None
    found = (fused(state) if major == 5 else state).parameters
    for name, parameter in model.named_parameters():
        assert torch.equal(tensors.whole(found[name]["exp_avg"]), optimizer.state[parameter]["exp_avg"]), name

    target = JobFacts("huggingface", transformers.__version__)
    convert_checkpoint(saved, "huggingface", folder / "run", None, target)
    second = trainers_optimizer(loaded)
    second.load_state_dict(torch.load(folder / "run/optimizer.pt", weights_only=True))
    states = (each.state_dict()["state"] for each in (second, optimizer))
    torch.testing.assert_close(*states, rtol=0, atol=0, check_dtype=False)


def check_every_family(folder, lacking=()):
    for family in all_families():
        if family.model_type not in lacking:
            try:
                check_family(family, folder / family.model_type)
            except Exception as error:
                raise AssertionError(family.model_type) from error


@with_torch(environment="huggingface")
def test_every_family_in_transformers_5(tmp_path):
    check_every_family(tmp_path)


@with_torch
def test_every_family_in_transformers_4(tmp_path):
    check_every_family(tmp_path, lacking=["deepseek_v2"])
