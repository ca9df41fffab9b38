"""Forms that public fine-tuning projects have: their own classes in other modules, and their own flags."""

import pytest

from tests.jobs import checked, read, values

LAUNCH = "torchrun --nproc_per_node 4 train.py --per_device_train_batch_size 1 --max_steps 100 "
SCRIPT = """
from transformers import HfArgumentParser
from project import OwnTrainer, TrainingArguments

(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
OwnTrainer(model=model, args=args).train()
"""
CLASSES = """
import transformers

class TrainingArguments(transformers.TrainingArguments):
    {}

class Base(transformers.Trainer):
    {}

class OwnTrainer(Base): ...
"""
USUAL = {"optimizer.lr": 1e-4, "optimizer.name": "adam", "schedule.decay": "linear", "batch.micro": 1}


def project(flags="--learning_rate 1e-4", field="pass", method="pass"):
    return {
        "run.sh": LAUNCH + flags,
        "train.py": SCRIPT,
        "project/__init__.py": "from .classes import *",
        "project/classes.py": CLASSES.format(field, method),
    }


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("def create_optimizer(self): self.get_optimizer_cls_and_kwargs(self.args)", {}),
        ("def create_optimizer(self): return SGD(p, 0.1)", {"optimizer.lr": "?", "optimizer.name": "?"}),
        ("def create_optimizer(self): return SGD(p, self.args.learning_rate)", {"optimizer.name": "?"}),
        ("def create_scheduler(self, steps): return with_floor(steps)", {"schedule.decay": "?"}),
        ("def __init__(self, **kwargs): kwargs['args'].learning_rate = 1", {"optimizer.lr": "?"}),
        ("def train(self): self.args.per_device_train_batch_size = 2", {"batch.micro": "?"}),
    ],
)
def test_the_methods_of_an_imported_trainer_count(method, changes):
    assert values(read(project(method=method)), USUAL) == USUAL | changes


@pytest.mark.parametrize(
    ("flags", "field", "rate"),
    [
        ("", "learning_rate: float = field(default=3e-4)", 3e-4),
        ("--llm_lr 1e-5", "llm_lr: float = None", "?"),
        ("--vision_lr 1e-5 --learning_rate 1e-4", "vision_lr: float = None", 1e-4),
        ("--min_lr 1e-6", "min_lr: float = 0", 5e-5),
    ],
)
def test_the_default_learning_rate_gives_way_to_the_projects(flags, field, rate):
    assert values(read(project(flags, field)), ["optimizer.lr"]) == {"optimizer.lr": rate}


@pytest.mark.parametrize(
    ("base", "pin", "is_refused"),
    [("Trainer", "0.16.0", False), ("GRPOTrainer", "0.16.0", True), ("Trainer", "0.18.0", True)],
)
def test_before_0_18_only_trls_own_trainer_checks_the_generations(base, pin, is_refused):
    script = """
    from trl import GRPOConfig, TrlParser
    from trainer import VideoGRPOTrainer

    (args,) = TrlParser(GRPOConfig).parse_args_and_config()
    VideoGRPOTrainer(args=args).train()
    """
    files = {
        "run.sh": LAUNCH + "--num_generations 8",
        "train.py": script,
        "trainer.py": f"class VideoGRPOTrainer({base}): ...",
        "requirements.txt": f"trl=={pin}",
    }
    assert any("num_generations" in each.message for each in checked(files)) == is_refused


def test_a_script_that_is_started_as_a_module_is_read():
    files = project(method="def create_scheduler(self, steps): return with_floor(steps)")
    files["run.sh"] = files["run.sh"].replace("train.py", "-m project.train")
    files["project/train.py"] = files.pop("train.py")
    assert values(read(files), USUAL) == USUAL | {"schedule.decay": "?"}


@pytest.mark.parametrize(("rate", "expected"), [("1e-4", 1e-4), ("3e-3", "?")])
def test_an_own_optimizer_may_have_another_rate_than_the_arguments(rate, expected):
    script = f"""
    from transformers import Trainer, TrainingArguments

    args = TrainingArguments("out", learning_rate=1e-4)
    Trainer(model, args, optimizers=(AdamW(model.parameters(), lr={rate}), None)).train()
    """
    assert values(read({"train.py": script}), ["optimizer.lr"]) == {"optimizer.lr": expected}


def test_a_trainer_script_with_few_flags_is_no_plain_deepspeed_job():
    launch = "torchrun --nproc_per_node 2 train.py --output_dir out --deepspeed ds.json"
    files = project() | {"run.sh": launch, "ds.json": {"train_micro_batch_size_per_gpu": 1}}
    assert "trainer-config-mismatch" in [each.code for each in checked(files)]


def test_a_search_for_a_free_port_does_not_stop_the_reading():
    port = "port=$(comm -23 <(seq 49152 65535 | sort) <(ss -Htan) | shuf | head -n 1)\n"
    files = project()
    files["run.sh"] = port + files["run.sh"].replace("torchrun", "torchrun --master_port $port")
    assert values(read(files), USUAL) == USUAL


@pytest.mark.parametrize(("edited", "stage"), [("ds.json", "?"), ("./ds.json", "?"), ("other.json", 2)])
def test_an_init_container_may_edit_the_config(edited, stage):
    manifest = f"""
    apiVersion: v1
    kind: Pod
    spec:
      initContainers:
        - command: [sed, -i, s/2/3/, {edited}]
      containers:
        - command: [bash, -c, {LAUNCH} --deepspeed ds.json]
    """
    config = {"train_micro_batch_size_per_gpu": "auto", "zero_optimization": {"stage": 2}}
    reading = read({"pod.yaml": manifest, "ds.json": config})
    assert values(reading, ["sharding.stage"]) == {"sharding.stage": stage}


@pytest.mark.parametrize(("name", "weights"), [("model", "half"), ("teacher_model", "autocast")])
def test_a_teachers_precision_is_not_that_of_the_trained_weights(name, weights):
    files = project("--bf16")
    load = f"{name} = AutoModel.from_pretrained('acme/base', dtype='bfloat16')\n"
    files["train.py"] = SCRIPT.replace("OwnTrainer(", load + "OwnTrainer(")
    assert values(read(files), ["precision.weights"]) == {"precision.weights": weights}


@pytest.mark.parametrize(("options", "stage"), [("auto_wrap", 2), ("'full_shard auto_wrap'", 3)])
def test_fsdp_without_a_strategy_takes_the_exported_one(options, stage):
    files = project(f"--fsdp {options}") | {"requirements.txt": "transformers==4.44.2"}
    files["run.sh"] = "export FSDP_SHARDING_STRATEGY=2\n" + files["run.sh"]
    assert values(read(files), ["sharding.stage"]) == {"sharding.stage": stage}
