import json

import pytest

import cfgx
from cfgx.checks import many_files, running
from cfgx.cli.running import run


@pytest.fixture(params=[(running, "check_job"), (many_files, "rank_of")], ids=["checking", "ranking"])
def broken(request, tmp_path, monkeypatch):
    """Two jobs with an error each, of which the first makes cfgx fail."""
    monkeypatch.chdir(tmp_path)
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_text('{"train_batch_size": 8, "zero_optimization": {"stage": 7}}')
    real = getattr(*request.param)
    monkeypatch.setattr(
        *request.param, lambda job, *rest: 1 / 0 if "a.json" in job.path else real(job, *rest)
    )


def test_a_fault_fails_its_own_file_alone_and_cannot_be_ignored(broken, capsys):
    assert run(["check", "--format", "json", "--select", "deepspeed"]) == 2
    result = json.loads(capsys.readouterr().out)
    errors = {found["path"]: found["code"] for found in result["findings"] if found["severity"] == "error"}
    assert errors["a.json"] == "internal-error"
    assert errors["b.json"] != "internal-error"
    assert result["unread"] == ["a.json"]


def test_debug_and_the_api_raise_it(broken):
    with pytest.raises(ZeroDivisionError):
        run(["--debug", "check"])
    with pytest.raises(ZeroDivisionError):
        cfgx.check()
