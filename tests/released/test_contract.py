"""What a release offered stays: a later one may add names, and may remove none."""

import json

import pytest

import cfgx
from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import homes
from cfgx.reference.messages import MESSAGES
from scripts.freeze_release import RELEASED, contract, run_command, settings_outcome, unpack_bundle

RELEASES = sorted(path.parent for path in RELEASED.glob("*/contract.json"))


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


def test_options_exit_statuses_json_routes_and_the_python_api_are_all_still_there(release):
    stored, offered = json.loads((release / "contract.json").read_text()), contract(release)

    lost = {title: set(names) - set(offered.get(title, ())) for title, names in stored.items()}
    assert {title: names for title, names in lost.items() if names} == {}


def test_every_finding_code_is_still_known(release):
    assert set((release / "codes.txt").read_text().split()) - {*homes(), *NOTICES, *MESSAGES} == set()


def test_a_settings_table_with_every_key_has_the_same_effect(release):
    assert settings_outcome(release / "settings") == (release / "settings.txt").read_text().splitlines()


def test_the_stored_bundle_gives_the_same_verdict(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack_bundle(release, "ran")
    stored = json.loads((release / "verdict.json").read_text())

    status, printed = run_command("verify ran")

    assert (status, stored["status"]) == (0, "passed")
    assert {name: printed["verification"].get(name) for name in stored} == stored


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("source", "folder"),
    [
        ("megatron-zero-1/pretrain.sh", "megatron-zero-1--deepspeed"),
        ("deepspeed-accumulation/run.sh", "deepspeed-accumulation--colossalai"),
    ],
)
def test_a_stored_folder_still_trains_as_its_source_without_execute(
    release, source, folder, framework_python
):
    # The release lost Megatron's scaled initialization of the output layers, and a verdict now says so.
    lost = ["model.output_init"]

    verdict = cfgx.verify(RELEASED / "sources" / source, release / "written" / folder, allow=lost)

    assert (verdict.status, verdict.gaps, verdict.faults) == ("passed", [], [])
