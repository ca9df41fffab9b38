"""Written DeepSpeed jobs, and other programs, on the ranks of the `rank_server` fixture."""

import json
import os

from cfgx.translator.write import write_job
from tests.jobs import read

SOURCE = """torchrun --nproc_per_node 2 pretrain_gpt.py --num-layers 2 --hidden-size 64 \\
    --num-attention-heads 4 --seq-length 16 --max-position-embeddings 16 --init-method-std 0.1 \\
    --micro-batch-size 1 --global-batch-size 4 --train-iters 4 --lr 0.01 --lr-decay-style linear \\
    --lr-warmup-iters 2 --mock-data --tokenizer-type NullTokenizer --vocab-size 128 --log-interval 1 \\
    --eval-interval 2 --eval-iters 1 --save saved --save-interval 2 """
LLAMA = """--normalization RMSNorm --swiglu --disable-bias-linear --position-embedding-type rope \\
    --untie-embeddings-and-output-weights """
NO_DROPOUT = "--hidden-dropout 0 --attention-dropout 0 "
PIPELINE, TENSOR = "--pipeline-model-parallel-size 2 ", "--tensor-model-parallel-size 2 "
ZERO_3 = {"sharding.stage": "3"}


def run_ranks(server, program, arguments, log, prelude="", world=2, expected=0, **environment):
    """Gives what the ranks printed."""
    log.write_text("")
    run = {"program": str(program), "arguments": arguments, "prelude": prelude}
    run |= {"world": world, "log": str(log), "environment": environment}
    print(json.dumps(run), file=server.stdin, flush=True)
    assert json.loads(server.stdout.readline()) == [expected] * world, log.read_text()[-3000:]
    return log.read_text()


class WrittenJob:
    def __init__(self, server, folder, flags, given=None):
        self.server, self.folder = server, folder
        for name, text in write_job(read({"run.sh": SOURCE + flags}, given=given), "deepspeed").files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    def run(self, output, *arguments, **options):
        options["OUTPUT_DIR"] = os.path.join(self.folder, output)
        return run_ranks(self.server, self.folder / "train.py", arguments, self.folder / "log", **options)

    def metrics(self, output):
        return list(map(json.loads, (self.folder / output / "metrics.jsonl").read_text().splitlines()))

    def weights(self, output):
        """For each rank, the deviation and the sum of each first weight."""
        return [json.loads((self.folder / output / f"weights-{rank}.json").read_text()) for rank in (0, 1)]
