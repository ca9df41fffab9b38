"""`convert --force` into the folder of an earlier conversion."""

from pathlib import Path

import cfgx

EXAMPLES = Path(__file__).parents[2] / "examples"


def stale(job, folder, **options):
    conversion = cfgx.convert(EXAMPLES / job, "deepspeed", output=folder, verify=False, force=True, **options)
    return [finding for finding in conversion.findings if finding.code == "stale-output"]


def test_a_function_that_was_filled_in_is_kept(tmp_path):
    assert stale("colossalai", tmp_path) == stale("colossalai", tmp_path) == []
    train = tmp_path / "train.py"
    written = train.read_text()
    for number in (1, 2):
        filled = written.replace('raise NotImplementedError("Fill in load_data', f'return mine{number}("')
        train.write_text(filled)
        (finding,) = stale("colossalai", tmp_path)
        assert "load_data()" in finding.message
        assert (train.read_text(), (tmp_path / f"train.py.{number}.bak").read_text()) == (written, filled)


def test_a_run_of_the_replaced_job_is_pointed_out(tmp_path):
    stale("megatron", tmp_path)
    (tmp_path / "output").mkdir()
    (tmp_path / "output" / "metrics.jsonl").touch()
    assert stale("megatron", tmp_path) == []
    (finding,) = stale("megatron", tmp_path, to_world_size=128)
    assert finding.position.path == str(tmp_path / "output")
