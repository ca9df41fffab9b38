import json

import pytest

import cfgx
from tests.translator.huggingface.jobs import BATCH, USUAL, ZERO_2, accelerated, job

LITERAL = {
    "train_batch_size": 32,
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 4,
} | ZERO_2
ARGUMENTS = (
    "per_device_train_batch_size: 2\ngradient_accumulation_steps: 4\nmax_steps: 9\ndeepspeed: ds.json\n"
)
INLINE = "distributed_type: DEEPSPEED\ndeepspeed_config:\n  gradient_accumulation_steps: 4\n"


@pytest.mark.parametrize(
    "files",
    [
        job(USUAL, BATCH | ZERO_2),
        job(USUAL, LITERAL),
        job(f"{USUAL} --fsdp"),
        accelerated(USUAL, INLINE),
        {
            "run.sh": "NPROC_PER_NODE=4 llamafactory-cli train sft.yaml model_name_or_path=m dataset=d\n",
            "sft.yaml": ARGUMENTS,
            "ds.json": LITERAL,
        },
    ],
)
def test_half_the_ranks_accumulate_twice_as_long_in_every_file(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text, indent=2))
    cfgx.rescale(tmp_path / "run.sh", 2, write=True)
    after = cfgx.show(tmp_path / "run.sh")
    assert (after.plan.parallel.world, after.plan.batch.micro, after.plan.batch.accumulation) == (2, 2, 8)
    assert not [found for found in after.findings if found.severity == "error"]
