"""Jobs as Windows and editors save them."""

import shutil
from pathlib import Path

import pytest

import cfgx

EXAMPLES = Path(__file__).parents[2] / "examples"
SAVED = [
    ("utf-8-sig", "\r\n", "é"),
    ("utf-16", "\r\n", "训练"),
    ("gb18030", "\r\n", "训练"),
    ("gbk", "\n", "誤 諀 調 聟 訓 誠"),  # trail bytes that are `, |, { and \
    ("utf-32", "\n", "训练"),
    ("cp1252", "\r\n", "“é” "),
    ("utf-8", "\r", "训练"),
]
LAUNCH = "accelerate launch --config_file a.yaml t.py \\\n"
LAUNCH += "  --per_device_train_batch_size 2 --gradient_accumulation_steps 4\n"
ACCELERATE = "distributed_type: MULTI_GPU\nmixed_precision: bf16\nnum_processes: 8\n"


def saved(name, text, encoding, end, words):
    comment = "" if name.endswith(".json") else f"# {words}\n"
    return (text + comment).replace("\n", end).encode(encoding)


@pytest.mark.parametrize("way", SAVED, ids=lambda way: way[0])
@pytest.mark.parametrize("job", ["deepspeed/run.sh", "colossalai-gpc/gpt2_medium.py", "yaml/run.sh"])
def test_a_job_reads_alike_and_rescaling_keeps_how_it_was_saved(job, way, tmp_path):
    folder, entry = job.split("/")
    plain, other = tmp_path / "plain", tmp_path / "my jobs 训练"
    if folder == "yaml":
        plain.mkdir()
        (plain / "run.sh").write_text(LAUNCH)
        (plain / "a.yaml").write_text(ACCELERATE)
    else:
        shutil.copytree(EXAMPLES / folder, plain, ignore=shutil.ignore_patterns("__pycache__"))
    other.mkdir()
    for file in plain.iterdir():
        (other / file.name).write_bytes(saved(file.name, file.read_text(), *way))
    world = 32 if entry.endswith(".py") else None
    results = [cfgx.rescale(each / entry, 4, world_size=world, write=True) for each in (plain, other)]
    assert results[1].files
    assert results[0].before.plan == results[1].before.plan
    for file in plain.iterdir():
        assert (other / file.name).read_bytes() == saved(file.name, file.read_text(), *way)


@pytest.mark.parametrize("way", SAVED, ids=lambda way: way[0])
def test_a_fix_keeps_how_the_file_was_saved(way, tmp_path):
    text, path = '{\n  "train_batch_size": 8,\n  "gradient_clipping": %s\n}\n', tmp_path / "DS.JSON"
    path.write_bytes(saved(".json", text % '"1.0"', *way))
    assert cfgx.check(path, fix=True).fixed
    assert path.read_bytes() == saved(".json", text % "1.0", *way)
