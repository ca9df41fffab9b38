"""What a job tells the evaluators, which know no framework themselves."""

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
