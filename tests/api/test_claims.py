"""A claim covers only what was compared: in `diff`, in the ledger, and in a verdict."""

import json

import pytest

import cfgx
from cfgx.api.comparing import compare_readings
from cfgx.api.summary import side_by_side
from cfgx.api.verifying import text_findings
from cfgx.smoke.results import RunDifference, Verification
from cfgx.smoke.text import add_text
from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from scripts.freeze_release import RELEASED, unpack_bundle
from tests.jobs import read

MEGATRON = """
    torchrun --nproc_per_node 2 pretrain_gpt.py --micro-batch-size 2 --global-batch-size 8 \\
        --train-iters 100 --lr 1e-3 --num-layers 4 --hidden-size 64 --num-attention-heads 4 --seq-length 32 \\
        --swiglu --max-position-embeddings 64 --normalization RMSNorm --position-embedding-type rope \\
        --hidden-dropout 0 --attention-dropout 0 --disable-bias-linear --tokenizer-type NullTokenizer \\
        --vocab-size 256 --data-path corpus"""
TRAINER = """
    torchrun --nproc_per_node 2 train.py --output_dir out --max_steps 100 --bf16 --learning_rate 1e-4 \\
        --per_device_train_batch_size 4 --gradient_accumulation_steps 4"""
LOADS = """
    import torch
    from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

    args = TrainingArguments(output_dir="out", max_steps=600, bf16=True{engine})
    model = AutoModelForCausalLM.from_pretrained("acme/base", torch_dtype=torch.{dtype})
    {more}
    Trainer(model=model, args=args).train()"""
ZERO = {"train_batch_size": "auto", "bf16": {"enabled": "auto"}, "zero_optimization": {"stage": 2}}
CONFIG = {"train_batch_size": 8, "train_micro_batch_size_per_gpu": 4, "optimizer": {"type": "AdamW"}}
LOOP = """
    import deepspeed, torch

    model = {model}
    engine, _, _, scheduler = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config={config}
    )
    while engine.global_steps < 10:
        {output} = engine(**next(batches))
        loss = {output}.loss{term}
        engine.backward(loss)
        engine.step()
        {more}"""


def megatron(flags=""):
    return read({"run.sh": f"{MEGATRON} {flags}"})


def trainer(flags="", **options):
    return read({"run.sh": f"{TRAINER} {flags}"}, **options)


def trainer_script(dtype="float32", engine="", more=""):
    return read({"train.py": LOADS.format(dtype=dtype, engine=engine, more=more)}, world_size=2)


def deepspeed(flags="", model="build()", output="out", term="", more=""):
    config = CONFIG | {"scheduler": {"type": "WarmupLR"}}
    script = LOOP.format(model=model, output=output, term=term, more=more, config=config)
    return read({"run.sh": f"deepspeed --num_gpus 2 train.py {flags}", "train.py": script})


def changed(reading, target):
    return [row.setting for row in build_ledger(write_job(reading, target)) if row.fate == "changed"]


def verdict_on(source, target, allow=(), ran=("model", "objective")):
    """What the text makes of a run that found nothing."""
    verdict = Verification("passed", checked=["the run agrees"])
    verdict.covered.update(dict.fromkeys(ran, "compared"))
    add_text(verdict, text_findings(source, target), allow)
    return verdict


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--finetuning_type lora --lora_rank 8", ["--finetuning_type", "--lora_rank"]),
        ("--finetuning_type full --lora_rank 8 --stage pt", []),
        ("--finetuning_type freeze", ["--finetuning_type"]),
        ("--stage pt --template default", ["finetuning_type"]),
        ("--stage sft --finetuning_type full", ["--stage"]),
        ("--stage dpo --finetuning_type full", ["--stage"]),
        ("--use_peft --lora_r 8", ["--use_peft", "--lora_r"]),
        ("--lora_enable False --lora_r 8 --bits 16 --quant_type nf4 --freeze_backbone False", []),
        ("--load_in_4bit", ["--load_in_4bit"]),
        ("--freeze_vision_tower True", ["--freeze_vision_tower"]),
        ("--label_smoothing_factor 0.1", ["--label_smoothing_factor"]),
        ("--z_loss 1e-4 --dropout 0.1", ["--z_loss", "--dropout"]),
        ("--z_loss 0 --plot_loss --model_name_or_path acme/base --dataset tickets", []),
    ],
)
def test_what_a_trainer_script_does_to_the_weights_is_lost_unless_it_runs(flags, expected):
    assert changed(trainer(flags), "deepspeed") == expected
    assert changed(trainer(flags), "huggingface") == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("model = get_peft_model(model, LoraConfig())", ["get_peft_model"]),
        ("if wanted(): model = get_peft_model(model, LoraConfig())", []),
        ("model.lm_head.requires_grad_(False)", ["requires_grad"]),
        ("from trl import DPOTrainer; DPOTrainer(model=model, args=args).train()", ["train script"]),
    ],
)
def test_the_same_in_a_trainer_scripts_code(code, expected):
    assert changed(trainer_script(more=code), "deepspeed") == expected


def test_a_model_that_the_user_hands_to_setup_keeps_its_adapters():
    job = deepspeed(model="get_peft_model(build(), LoraConfig())")
    assert job.plan.objective.trained == "adapters"
    assert "get_peft_model" not in changed(job, "colossalai")
    assert "get_peft_model" in changed(job, "megatron")


def test_adapters_that_a_flag_asks_for_stay_in_the_users_model():
    assert changed(deepspeed("--lora_dim 8"), "colossalai") == []
    assert "--lora_dim" in changed(deepspeed("--lora_dim 8"), "megatron")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("--lora true --lora_rank 8", ["--lora", "--lora_rank"]), ("--lora false --lora_rank 8", [])],
)
def test_paddles_adapters_are_changed(flags, expected):
    launch = "python -m paddle.distributed.launch --gpus 0,1 run_finetune.py --model_name_or_path acme/base"
    job = read({"run.sh": f"{launch} --per_device_train_batch_size 2 --max_steps 10 --do_train {flags}"})
    assert changed(job, "deepspeed") == expected


def test_a_term_that_a_loop_adds_to_the_loss_is_lost():
    assert changed(deepspeed(term=" + 0.01 * out.aux"), "colossalai") == ["loss terms"]
    assert changed(deepspeed(), "colossalai") == []


def test_a_gpc_configs_model_is_the_users_own_and_its_label_smoothing_is_lost():
    config = "BATCH_SIZE = 8\nparallel = dict(pipeline=1)\nmodel = dict(type=vit, drop_rate=0.1)\n"
    config += "loss = dict(type=CrossEntropyLoss, label_smoothing=0.1)"
    job = read({"config.py": config}, world_size=2, dialect="colossalai-gpc")
    assert changed(job, "deepspeed") == ["loss"]
    assert "model.drop_rate" in changed(job, "megatron")


@pytest.mark.parametrize(
    "flag", ["--dataloader-inter-document-masking", "--fim-data", "--attention-output-gate"]
)
def test_a_megatron_flag_of_the_model_or_the_loss_is_carried_or_changed(flag):
    assert flag in changed(megatron(flag), "deepspeed")
    assert changed(megatron(flag), "megatron") == []


@pytest.mark.parametrize(
    ("left", "right", "listed"),
    [
        (trainer("--model_name_or_path a/7b"), trainer("--model_name_or_path a/70b"), ["model_name_or_path"]),
        (trainer("--dropout 0.1 --temperature 1"), trainer("--dropout 0.3"), ["--dropout", "temperature"]),
        (trainer("--z_loss 0"), trainer("--z_loss 1e-4"), ["--z_loss"]),
        (deepspeed("--logit_scale 1"), deepspeed("--logit_scale 2"), ["logit_scale"]),
        (deepspeed("--alpha 1"), deepspeed("--alpha=2"), ["alpha"]),
        (deepspeed(), deepspeed(term=" + 1e-4 * out.z"), ["loss terms", "loss code"]),
        (deepspeed(model="GPT(layers=12)"), deepspeed(model="GPT(layers=24)"), ["model code"]),
        (megatron(), megatron("--data-path other"), ["data.blend"]),
    ],
    ids=lambda each: " ".join(each) if isinstance(each, list) else "",
)
def test_own_flags_and_code_that_differ_are_listed_and_leave_the_answer_open(left, right, listed):
    comparison = compare_readings(left, right)
    assert (comparison.same_training, comparison.unknown_keys) == (None, listed)
    assert verdict_on(left, right).status == "partial"
    assert verdict_on(left, right, allow=listed).status == "passed"


def test_other_names_and_harmless_flags_are_no_difference():
    left = deepspeed("--log_interval 1 --alpha 1", term=" + 0.1 * out.z")
    right = deepspeed("--alpha=1.0 --save_dir b", output="result", term=" + 0.1 * result.z")
    assert compare_readings(left, right).same_training is True


@pytest.mark.parametrize(
    ("left", "right", "setting"),
    [
        ("", "--num-layers 8", "model.layers"),
        ("", "--hidden-dropout 0.1", "model.hidden_dropout"),
        ("", "--calculate-per-token-loss", "batch.loss_mean"),
        ("", "--eod-mask-loss", "data.mask_eod_loss"),
        ("--split 99,1,0", "--split 9,1,0", "data.split"),
        ("--fp16", "--fp16 --loss-scale 1", "precision.loss_scale"),
    ],
)
def test_a_difference_that_only_the_text_shows_fails_the_verdict(left, right, setting):
    verdict = verdict_on(megatron(left), megatron(right))
    assert (verdict.status, verdict.first_difference.setting) == ("failed", setting)


@pytest.mark.parametrize("name", ["data_path", "--data-path", "data.blend"])
def test_allow_takes_any_name_of_the_data(name):
    assert verdict_on(megatron(), megatron("--data-path other"), allow=[name]).status == "passed"


def test_allow_takes_the_flag_for_its_key():
    verdict = verdict_on(megatron(), megatron("--num-layers 8"), allow=["--num-layers"])
    assert (verdict.status, [each.effect for each in verdict.differences]) == ("passed", ["allowed"])


def test_a_setting_that_the_run_blames_is_listed_once():
    found = RunDifference("full size", "clipping", None, 1.0, 2.0, "optimizer.clip_norm")
    verdict = Verification("failed", differences=[found], checked=["both accept their job"])
    add_text(verdict, text_findings(megatron(), megatron("--clip-grad 2")), ())
    assert verdict.differences == [found]


def test_a_scheduler_that_is_stepped_twice_fails_the_verdict():
    assert verdict_on(deepspeed(), deepspeed(more="scheduler.step()")).status == "failed"


def test_a_usual_fixed_loss_scale_is_rounding():
    assert compare_readings(megatron("--fp16"), megatron("--fp16 --loss-scale 1024")).same_training is True


def test_a_model_that_both_state_and_that_did_not_run_makes_the_verdict_partial():
    verdict = verdict_on(megatron(), megatron(), ran=["objective"])
    assert (verdict.status, verdict.covered["model"]) == ("partial", "not-compared")


def test_a_part_that_one_side_does_not_state_is_named():
    bare = read({"ds_config.json": json.dumps(CONFIG)}, world_size=2)
    comparison = compare_readings(megatron(), bare)
    assert comparison.covered == {**dict.fromkeys(comparison.covered, "not-stated"), "recipe": "compared"}
    assert comparison.scope.startswith("for the recipe; B states no model, objective, data or launch")


def test_an_unknown_flag_is_in_the_verdicts_line():
    assert verdict_on(megatron("--fork-flag"), megatron("--fork-flag")).limits.endswith("--fork-flag")


def test_a_model_that_ddp_loads_in_bf16_has_no_master_weights():
    zero = trainer_script("bfloat16", engine=f", deepspeed={ZERO}")
    half = trainer_script("bfloat16")
    assert half.plan.precision.weights == "half"
    assert "precision.weights" in [
        each.key for each in compare_readings(half, zero).differences if each.certain
    ]
    assert compare_readings(trainer_script(), trainer_script()).same_training is True
    assert "from_pretrained(torch_dtype=)" in changed(half, "megatron")
    assert changed(half, "huggingface") == []


@pytest.mark.parametrize(("release", "codes"), [("4.40.0", ["batch-recut"]), ("4.57.1", [])])
def test_another_cut_of_the_batch_is_a_note_under_a_mean_of_means(release, codes):
    narrow = "--per_device_train_batch_size 1 --gradient_accumulation_steps 16"
    comparison = compare_readings(
        *(trainer(flags, dialect=f"huggingface@{release}") for flags in ("", narrow))
    )
    assert (comparison.same_training, [finding.code for finding in comparison.findings]) == (True, codes)


@pytest.mark.parametrize(
    ("flags", "row"),
    [("--norm-epsilon 1e-6", "model"), ("--adam-eps 1e-6", "optimizer"), ("--eod-mask-loss", "data")],
)
def test_same_in_the_summary_means_every_key_of_the_row(flags, row):
    assert [name for name, _, words in side_by_side(megatron(), megatron(flags)) if words != "same"] == [row]


def test_a_bundle_keeps_what_the_text_showed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, flags in (("a.sh", ""), ("b.sh", "--num-layers 8")):
        (tmp_path / name).write_text(f"{MEGATRON} {flags}")
    cfgx.api.verifying.bundle("a.sh", "b.sh", "fresh")
    unpack_bundle(RELEASED / "0.1.0", "ran")
    stored = tmp_path / "ran/cfgx-bundle.json"
    assert cfgx.verify("ran").covered["model"] == "not-compared"

    text = json.loads((tmp_path / "fresh/cfgx-bundle.json").read_text())["text"]
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"text": text}))

    assert cfgx.verify("ran").first_difference.setting == "model.layers"
    assert cfgx.verify("ran", allow=["--num-layers"]).first_difference is None
