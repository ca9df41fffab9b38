import json
import subprocess
from pathlib import Path

import pytest

UNEVEN = '{\n  "train_batch_size": 100,\n  "train_micro_batch_size_per_gpu": 4\n}\n'
MISSPELT = '{\n  "train_micro_batch_size_per_gpu": 4,\n  "gradient_accumulation_step": 8\n}\n'
LAUNCH = "deepspeed --num_nodes 1 --num_gpus 8 train.py --deepspeed_config ds.json\n"
BATCH = "batch-not-divisible"


def save(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def reported(cfgx, *arguments):
    findings = cfgx("check", *arguments, "--format", "json").json["findings"]
    return [(each["code"], each["path"], each["line"]) for each in findings if each["severity"] != "info"]


def test_a_finding_shows_its_code_place_line_and_next_step(cfgx):
    save({"ds.json": UNEVEN})
    result = cfgx("check", "ds.json", "--world-size", 8)
    assert result.status == 1
    for part in (f"error[{BATCH}]", "--> ds.json:2", '2 |   "train_batch_size": 100,', "96 or 128"):
        assert part in result.out
    assert result.out.startswith("Checked 1 job: 1 error.\n")


def test_a_repository_is_read_as_whole_jobs_and_other_files_are_passed_over(cfgx):
    save(
        {
            "a/run.sh": LAUNCH,
            "a/ds.json": UNEVEN,
            "b/ds.json": UNEVEN,
            "package.json": '{"name": "x", "optimizer": "none"}',
            "data.json": b"\0\1\2",
            "tools/build.sh": "make --jobs 4\n",
            "tools/broken.py": "def (:\n",
            "ignored/run.sh": LAUNCH,
            ".gitignore": "ignored/\n",
        }
    )
    assert cfgx("check", "--format", "json").json["jobs"] == ["a/run.sh", "b/ds.json"]
    assert reported(cfgx) == [(BATCH, "a/ds.json", 2)]
    assert reported(cfgx, "--exclude", "a/") == []


def test_every_launch_of_a_script_is_checked(cfgx):
    fine = LAUNCH.replace("ds.json", "fine.json")
    save({"run.sh": fine + LAUNCH, "ds.json": UNEVEN, "fine.json": UNEVEN.replace("100", "96")})
    assert reported(cfgx, "run.sh") == [(BATCH, "ds.json", 2)]
    assert reported(cfgx, "run.sh", "--set", "launch=1") == []


@pytest.mark.parametrize(
    ("nearer", "release"), [({}, "0.14.4"), ({"job/requirements.txt": "deepspeed\n"}, None)]
)
def test_a_pin_holds_for_the_folders_below_it_unless_they_list_the_framework(cfgx, nearer, release):
    save({"requirements.txt": "deepspeed==0.14.4\n", "job/ds.json": UNEVEN, ".git/HEAD": "", **nearer})
    assert cfgx("show", "job/ds.json", "--format", "json").json["release"] == release


@pytest.mark.parametrize(
    ("text", "silent"),
    [
        (UNEVEN.replace("100,", f"100,  # cfgx: ignore[{BATCH}]"), True),
        (UNEVEN.replace("100,", "100,  // cfgx: ignore"), True),
        (UNEVEN.replace("100,", "100,  # cfgx: ignore[invalid-value]"), False),
        (UNEVEN.replace(": 4", f": 4  # cfgx: ignore[{BATCH}]"), False),
        (f"# cfgx: ignore[invalid-value, {BATCH}]\n{UNEVEN}", True),
        (f"# cfgx: ignore[{BATCH}]\n\n{UNEVEN}", False),
        (f"{UNEVEN}\n# cfgx: ignore-file[{BATCH}]\n", True),
    ],
)
def test_comments_silence_what_they_cover(cfgx, text, silent):
    save({"ds.json": text})
    assert cfgx("check", "ds.json", "--world-size", 8).status == (0 if silent else 1)


@pytest.mark.parametrize(
    ("table", "arguments", "status"),
    [
        ("", [], 1),
        ("", ["--world-size", 5], 0),
        ("", ["--ignore", "batch-*"], 0),
        ("", ["--select", "megatron,invalid-value"], 0),
        (f'ignore = ["{BATCH}"]', [], 0),
        (f'ignore = ["{BATCH}"]', ["--select", BATCH], 1),
        ('select = ["invalid-value"]', [], 0),
        ('exclude = ["old/"]', [], 0),
        (f'per-file-ignores = {{"old/*.json" = ["{BATCH}"]}}', [], 0),
        (f'per-file-ignores = {{"new/*.json" = ["{BATCH}"]}}', [], 1),
        ("version = 1", [], 1),
    ],
)
def test_settings_and_options_choose_the_rules(cfgx, table, arguments, status):
    save({"old/ds.json": UNEVEN, "pyproject.toml": f"[tool.cfgx]\nworld-size = 8\n{table}\n"})
    assert cfgx("check", *arguments).status == status


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("world_size = 8", "Did you mean world-size?"),
        ('ignore = "x"', "a list of strings"),
        ('ignore = ["batch-not-divisble"]', f"Did you mean {BATCH}?"),
        ("version = 2", "version 2"),
        ("= 1", "not TOML"),
    ],
)
def test_bad_settings_are_refused(cfgx, table, said):
    save({"ds.json": UNEVEN, "pyproject.toml": f"[tool.cfgx]\n{table}\n"})
    result = cfgx("check")
    assert result.status == 2
    assert said in result.err


def test_only_strict_fails_on_a_warning(cfgx):
    save({"ds.json": MISSPELT})
    assert [cfgx("check", *more).status for more in ([], ["--strict"])] == [0, 1]


def test_a_named_file_that_cannot_be_read_fails_and_the_others_are_still_checked(cfgx):
    save({"ds.json": UNEVEN, "util.py": "x = 1\n"})
    result = cfgx("check", "ds.json", "gone.json", "util.py", "--world-size", 8, "--format", "json")
    assert result.status == 2
    assert result.json["unread"] == ["gone.json"]
    assert BATCH in result.codes
    assert cfgx("check", "util.py").status == 2


def test_github_annotations_are_escaped(cfgx):
    save({"a,b.json": UNEVEN})
    line = cfgx("check", "--world-size", 8, "--format", "github").out.splitlines()[0]
    assert line.startswith(f"::error title=cfgx ({BATCH}),file=a%2Cb.json,line=2::global batch 100")
    assert "%0AUse a global batch size of 96 or 128." in line


def test_the_diff_applies_and_gives_what_fix_writes(cfgx):
    original = MISSPELT.replace("\n", "\r\n").encode()
    save({"ds.json": original})
    shown = cfgx("check", "--diff", "--format", "json")
    assert shown.status == 1
    assert Path("ds.json").read_bytes() == original
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=shown.json["diff"].encode(), check=True)
    patched = Path("ds.json").read_bytes()
    save({"ds.json": original})
    assert cfgx("check", "--fix", "--strict").status == 0
    assert Path("ds.json").read_bytes() == patched == original.replace(b"_step", b"_steps")
    assert json.loads(patched)["gradient_accumulation_steps"] == 8


def test_an_ignored_finding_is_not_fixed(cfgx):
    save({"ds.json": f"# cfgx: ignore-file\n{MISSPELT}"})
    assert cfgx("check", "--fix", "--format", "json").json["files"] == []
