"""What a job tells the evaluators, which know no framework themselves."""

import pytest

from cfgx.base.files import Files
from cfgx.job.job import Job
from cfgx.syntax.python.values import Symbol


def job_of(name, texts):
    files = Files(texts, disk=False)
    return Job(files.read(name), files, {})


def test_a_framework_beside_the_script_is_not_read():
    texts = {"t.py": "import torch, mine\nr = torch.x, mine.x", "torch.py": "x = 1", "mine.py": "x = 2"}
    job = job_of("t.py", texts)
    assert job.python(job.source).names["r"] == (Symbol("torch.x"), 2)


@pytest.mark.parametrize(
    "launcher", ["torchrun", "deepspeed", "accelerate launch", "colossalai run", "fleetrun"]
)
def test_a_pasted_launch_without_a_prompt_is_kept(launcher):
    job = job_of("run.sh", {"run.sh": f"$ cd x\n{launcher} t.py --lr 1\nloading t.py\n"})
    assert [launch.argument("--lr").shown for launch in job.launches] == ["1"]
