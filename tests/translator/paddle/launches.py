"""Small Paddle launches."""

from pathlib import Path

STORY = Path(__file__).parents[3] / "examples/stories/5-paddle-gradient-merge"
ERNIE = "run_pretrain_static.py --model_type ernie --max_lr 1e-3 --min_lr 1e-4"
ERNIE_DYNAMIC = ERNIE.replace("_static", "")
GPT = ERNIE.replace("ernie", "gpt")
GPT_DYNAMIC = GPT.replace("_static", "")
TRAINER = "run_finetune.py --per_device_train_batch_size 2"
PRETRAINING = "run_pretrain.py --per_device_train_batch_size 2 --input_dir data"


def launch(command, ranks=1, launcher=None):
    launcher = launcher or f"--gpus {','.join(map(str, range(ranks)))}"
    return {"run.sh": f"python -u -m paddle.distributed.launch {launcher} {command}\n"}
