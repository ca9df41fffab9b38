"""Loading a generated module, which needs no framework."""

import pytest

from cfgx.codegen.rendering import render
from cfgx.codegen.versions import TODAY
from cfgx.runtime.drivers import generated, verdict
from cfgx.runtime.drivers.protocol import RAMP_GAP, Facts


@pytest.mark.parametrize(("steps", "last"), [(10, 8), (11, 16), (20, 16), (21, 32), (None, 32)])
def test_a_run_that_ends_within_its_ramp_has_the_batch_of_its_last_step(tmp_path, monkeypatch, steps, last):
    monkeypatch.setattr(verdict, "gaps", [])
    monkeypatch.setattr(generated, "_ramps", [])
    path = tmp_path / "train_setup.py"
    global_batch = render(TODAY.template("batches").definitions["global_batch"], {}, {})
    path.write_text(f"BATCH_RAMP = [(0, 8), (10, 16), (20, 32)]\n{global_batch}")
    generated.override(generated.load(str(path)), global_batch=lambda step: 32)
    facts = Facts(global_batch=32, steps=steps)
    generated.end_ramp(facts)
    assert (facts.global_batch, verdict.gaps) == (last, [RAMP_GAP])
