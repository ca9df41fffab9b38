"""`--weights-only` against the real `from_pretrained`, and the reader against the real `save_pretrained`."""

from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.formats.huggingface.groups import spared_by_trainer
from cfgx.checkpoints.state import JobFacts
from cfgx.models.families import all_families
from tests.checkpoints.torch_side import with_torch


def check_every_family(folder, lacking=()):
    import torch
    import transformers

    facts = JobFacts(native={"spares_named_norms": transformers.__version__.startswith("5")})
    for family in (each for each in all_families() if each.model_type not in lacking):
        kind, saved, converted = (
            getattr(transformers, family.class_name),
            folder / family.model_type,
            folder / "out",
        )
        model = kind(transformers.AutoConfig.for_model(family.model_type, **family.small)).bfloat16()
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter)
        model.save_pretrained(saved)
        convert_checkpoint(saved, "huggingface", converted / family.model_type, weights_only=True)
        loaded, report = kind.from_pretrained(
            converted / family.model_type, output_loading_info=True, torch_dtype="auto"
        )
        assert not any(report.values()), (family.model_type, report)
        assert loaded.dtype == torch.bfloat16
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0, check_dtype=False)

        shapes = {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}
        decayed = transformers.Trainer.get_decay_parameter_names(None, model)
        spared = spared_by_trainer(shapes, {"model_type": family.model_type}, facts)
        assert spared == shapes.keys() - set(decayed), family.model_type


@with_torch(environment="huggingface")
def test_every_family_loads_in_transformers_5(tmp_path):
    check_every_family(tmp_path)


@with_torch
def test_every_family_loads_in_transformers_4(tmp_path):
    check_every_family(tmp_path, lacking=["deepseek_v2"])
