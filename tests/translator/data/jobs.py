"""Megatron jobs that differ in their data."""

import json

from cfgx.translator.ledger import build_ledger
from cfgx.translator.round_trip import read_back
from cfgx.translator.write import write_job
from tests.jobs import read

MODEL = (
    "--num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 16 --max-position-embeddings 16 "
    "--lr 1e-3 --eval-interval 4 --eval-iters 1 --micro-batch-size 2 --no-bias-gelu-fusion"
)
LOCAL = "--transformer-impl local --no-masked-softmax-fusion"
NULL = "--tokenizer-type NullTokenizer --vocab-size 64"
STEPS = "--global-batch-size 8 --train-iters 8"
ROPE = (
    "--position-embedding-type rope --normalization RMSNorm --swiglu --disable-bias-linear "
    "--untie-embeddings-and-output-weights"
)
MASKS = "--eod-mask-loss --reset-position-ids --reset-attention-mask"


def script(flags, program="pretrain_gpt.py"):
    return f"torchrun --nproc_per_node 2 {program} {MODEL} {flags}\n"


def job(flags, files=(), **options):
    return read({"run.sh": script(f"{STEPS} {NULL} {flags}"), **dict(files)}, **options)


def converted(reading, target):
    """The output, and the job that its files make."""
    output = write_job(reading, target)
    return output, read_back(output, "out")


def fates(output):
    return {row.setting: row.fate for row in build_ledger(output)}


def write_tokenizer(folder, size):
    """A GPT-2 tokenizer in Hugging Face's files, whose last token ends a document."""
    folder.mkdir(parents=True)
    vocabulary = {**{str(number): number for number in range(size - 1)}, "<|endoftext|>": size - 1}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text("#version: 0.2\n1 0\n")
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
