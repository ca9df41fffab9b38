"""A small Megatron job, and checkpoints of random values for it."""

import cfgx
from cfgx.checkpoints.formats import writer
from cfgx.checkpoints.notes import with_note_pieces
from cfgx.checkpoints.pieces import write_pieces
from cfgx.translator.continuing import job_facts
from tests.checkpoints.core.states import state_of

RUN = """torchrun --nproc_per_node 2 pretrain_gpt.py \\
  --num-layers 1 --hidden-size 16 --ffn-hidden-size 16 --num-attention-heads 2 --swiglu \\
  --normalization RMSNorm --disable-bias-linear --position-embedding-type rope \\
  --untie-embeddings-and-output-weights --hidden-dropout 0 --attention-dropout 0 \\
  --tokenizer-type NullTokenizer --vocab-size 40 --make-vocab-size-divisible-by 16 \\
  --seq-length 8 --max-position-embeddings 8 --mock-data --seed 7 --split 90,10,0 \\
  --tensor-model-parallel-size 2 --use-distributed-optimizer --transformer-impl local \\
  --no-gradient-accumulation-fusion --no-persist-layer-norm --no-masked-softmax-fusion \\
  --no-bias-swiglu-fusion --no-bias-dropout-fusion --no-rope-fusion --eval-iters 0 --eval-interval 100 \\
  --micro-batch-size 2 --global-batch-size 8 --train-iters 8 --lr 3e-3 --adam-beta2 0.95 \\
  --load saved --save saved --save-interval 3
"""


def edit(path, *pairs):
    text = path.read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)


def save_for(job, folder, target="megatron", config=None, **fields):
    facts = job_facts(cfgx.show(job))
    state = state_of(config or facts.config, **fields)
    write_pieces(folder, with_note_pieces(writer(target).plan(state, facts).pieces, state))


def megatron_run(folder):
    (folder / "run.sh").write_text(RUN)
    save_for(folder / "run.sh", folder / "saved")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def resume_findings(job):
    return [(f.code, f.severity) for f in cfgx.check(job).findings if f.code.startswith("resume-")]
