"""Bytes that are not UTF-8 are never guessed at: they crash nothing, and come out as they went in."""

import ast
import json
import shutil
from pathlib import Path

import pytest

PROJECTS = Path(__file__).parents[1] / "codemods" / "projects"
FOLDER = "données".encode("cp1252")
# GBK characters whose second byte is special in ASCII, and one that passes for a UTF-8 line break.
COMMENTS = [b"# \xd1\xb5\xc1\xb7 \xd5" + trail for trail in (b"\\", b"`", b"|", b"{", b"\\ \xc2\x85 x")]


def with_comments(data):
    """One of the comments at the end of each line that can take one."""
    lines = data.split(b"\n")
    for index, line in enumerate(lines):
        if line and not line.endswith(b"\\") and b"#" not in line and b'"""' not in line:
            lines[index] += b"  " + COMMENTS[index % len(COMMENTS)]
    return b"\n".join(lines)


def without_comments(data):
    for comment in sorted(COMMENTS, key=len, reverse=True):
        data = data.replace(b"  " + comment, b"")
    return data


@pytest.fixture
def megatron(examples):
    text = (examples / "megatron/pretrain_llama_7b.sh").read_bytes().replace(b"data/", FOLDER + b"/")
    Path("job.sh").write_bytes(text)
    return text


@pytest.mark.parametrize("target", ["megatron", "colossalai", "huggingface"])
def test_a_windows_1252_path_reaches_the_launch_script_as_the_same_bytes(cfgx, megatron, target):
    result = cfgx("convert", f"megatron->{target}", "job.sh", "-o", "out", "--no-verify")
    assert result.status == 0
    assert FOLDER + b"/corpus_text_document" in Path("out/launch.sh").read_bytes()


@pytest.mark.parametrize("target", ["deepspeed", "colossalai", "colossalai-gpc", "huggingface"])
def test_written_python_and_json_stay_valid(cfgx, megatron, target):
    result = cfgx("convert", f"megatron->{target}", "job.sh", "-o", "out", "--no-verify", "--verbose")
    assert result.status != 2
    for path in Path("out").rglob("*.py"):
        ast.parse(path.read_text(encoding="utf-8"))
    for path in Path("out").rglob("*.json"):
        json.loads(path.read_text(encoding="utf-8"))


def test_the_diff_in_json_keeps_the_bytes(cfgx):
    Path("ds.json").write_bytes(b'{"train_batch_size": 8, "gradient_clipping": "1.0"} # ' + FOLDER)
    diff = cfgx("check", "ds.json", "--fix", "--format", "json").json["diff"]
    assert FOLDER in diff.encode(errors="surrogateescape")


def test_rescaling_keeps_the_path(cfgx, megatron):
    assert cfgx("rescale", "job.sh", "--to-world-size", 16, "--write").status == 0
    assert Path("job.sh").read_bytes() == megatron.replace(b"--nodes=4", b"--nodes=2")


def test_a_path_reaches_the_plan_and_the_terminal_and_survives_a_fix(cfgx):
    zero = {"stage": 3, "offload_optimizer": {"device": "nvme", "nvme_path": "PLACE"}}
    config = {"train_batch_size": 8, "gradient_clipping": "1.0", "zero_optimization": zero, "PLACE": 1}
    before = json.dumps(config).encode().replace(b"PLACE", FOLDER)
    Path("ds.json").write_bytes(before)
    path = cfgx("show", "ds.json", "--format", "json").json["plan"]["offload"]["path"]
    assert path.encode(errors="surrogateescape") == FOLDER
    assert cfgx("show", "ds.json", "--verbose").status == 0
    assert "donn" in cfgx("check", "ds.json", "--fix").out
    assert Path("ds.json").read_bytes() == before.replace(b'"1.0"', b"1.0")


@pytest.mark.parametrize("job", ["deepspeed", "colossalai", "huggingface"])
def test_gbk_comments_change_neither_the_plan_nor_an_edit(cfgx, examples, job):
    results = []
    for name in ("plain", "gbk"):
        shutil.copytree(examples / job, name, ignore=shutil.ignore_patterns("__pycache__"))
        for path in Path(name).iterdir():
            if name == "gbk" and path.suffix != ".json":
                path.write_bytes(with_comments(path.read_bytes()))
        plan = cfgx("show", f"{name}/run.sh", "--format", "json").json["plan"]
        assert cfgx("rescale", f"{name}/run.sh", "--to-world-size", 4, "--write").status == 0
        results.append((plan, {p.name: without_comments(p.read_bytes()) for p in Path(name).iterdir()}))
    assert results[0] == results[1]


def test_a_coding_line_names_the_codec(cfgx, examples):
    head = '# coding: gbk\nNAME = "誠"; BATCH_SIZE = 8\n'.encode("gbk")
    Path("config.py").write_bytes(head + b"NUM_EPOCHS = 1\nparallel = dict(pipeline=1)\n")
    options = ("--world-size", 2, "--format", "json")
    assert cfgx("show", "config.py", *options).json["plan"]["batch"]["global"] == 16
    assert cfgx("rescale", "config.py", "--to-world-size", 4, "--write", *options).status == 0
    assert Path("config.py").read_bytes().startswith(head.replace(b"= 8", b"= 4"))


def test_a_codemod_keeps_the_bytes_of_python_and_shell(cfgx):
    heads = {"train.py": b'FOLDER = "' + FOLDER + b'"; import os  ' + COMMENTS[0], "run.sh": COMMENTS[1]}
    for name in ("plain", "other"):
        shutil.copytree(PROJECTS / "deepspeed/literal_config", name)
        for file, tail in heads.items():
            with open(f"{name}/{file}", "ab") as stream:
                stream.write((tail if name == "other" else tail.decode("ascii", "ignore").encode()) + b"\n")
        assert cfgx("codemod", "deepspeed->colossalai", name, "--write").status == 0
    for file, tail in heads.items():
        after = Path("other", file).read_bytes()
        assert after.endswith(tail + b"\n")
        assert after.decode("ascii", "ignore") == Path("plain", file).read_text()
