"""The Plan and the rules take a config's meaning from one place, so they agree."""

import pytest

from tests.jobs import checked, read

BATCH = {"train_micro_batch_size_per_gpu": 4}


def reading(keys, release):
    return read({"ds.json": BATCH | keys}, dialect=f"deepspeed@{release}", world_size=2)


def codes(keys, release):
    return [f.code for f in checked({"ds.json": BATCH | keys}, dialect=f"deepspeed@{release}", world_size=2)]


@pytest.mark.parametrize(
    ("text", "release", "dtype"),
    [
        ("false", "0.16.0", "fp16"),
        ("false", "0.17.1", "fp32"),
        ("n", "0.17.1", "fp32"),
        ("y", "0.17.1", "fp16"),
    ],
)
def test_text_is_on_unless_its_section_is_validated(text, release, dtype):
    keys = {"fp16": {"enabled": text}}
    assert reading(keys, release).plan.precision.dtype == dtype
    assert ("false-as-text" in codes(keys, release)) == (release == "0.16.0")


def test_the_smoke_run_gets_what_the_text_meant_in_the_jobs_release():
    native = reading({"fp16": {"enabled": "false"}}, "0.16.0").native
    assert native["config"]["fp16"]["enabled"] is True
    assert native["upgrades"][0].startswith("fp16.enabled is written out as true")


@pytest.mark.parametrize(
    ("section", "device"), [({}, "none"), ({"offload_optimizer": {"pin_memory": True}}, "cpu")]
)
def test_an_early_release_offloads_by_default_only_within_a_stated_section(section, device):
    offload = reading({"zero_optimization": {"stage": 3, **section}}, "0.5.0").plan.offload
    assert (offload.optimizer, offload.parameters) == (device, "none")


def test_the_old_switch_decides_beside_a_section_without_a_device():
    keys = {
        "fp16": {"enabled": True, "fp16_master_weights_and_grads": True},
        "zero_optimization": {"stage": 2, "cpu_offload": True, "offload_optimizer": {"pin_memory": True}},
    }
    assert reading(keys, "0.6.0").plan.offload.optimizer == "cpu"
    assert "half-master-weights" not in codes(keys, "0.6.0")


def test_autocast_takes_every_spelling_of_a_type():
    keys = {"torch_autocast": {"enabled": True, "dtype": "float32"}}
    assert reading(keys, "0.20.3").plan.precision.dtype == "fp32"


@pytest.mark.parametrize(("release", "dtype"), [("0.16.0", None), ("0.17.1", "fp32")])
def test_an_unfilled_auto_takes_the_default_only_where_it_is_validated(release, dtype):
    keys = BATCH | {"fp16": {"enabled": "auto"}}
    script = f"import deepspeed\ndeepspeed.initialize(model=model, config={keys})\n"
    assert read({"train.py": script}, dialect=f"deepspeed@{release}").plan.precision.dtype == dtype
