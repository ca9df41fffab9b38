"""No claim is made of code that cfgx does not follow, and a fine-tune never starts from new weights."""

import json
import subprocess
from pathlib import Path

import pytest

import cfgx
from cfgx.api.comparing import compare_readings
from cfgx.api.verifying import native_of
from tests.api.test_claims import MEGATRON, verdict_on

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 4,
    "vocab_size": 256,
}
LAUNCH = """torchrun --nproc_per_node 2 run_clm.py --output_dir out --max_steps 100 --bf16 --block_size 32 \\
    --per_device_train_batch_size 4 {flags}"""
SCRIPT = """
def main():
    model_args, args = HfArgumentParser((ModelArguments, TrainingArguments)).parse_args_into_dataclasses()
    options = {{"cache_dir": model_args.cache_dir, "trust_remote_code": model_args.trust_remote_code}}
    config = AutoConfig.from_pretrained(model_args.config_name, **options)
    if model_args.config_overrides is not None:
        config.update_from_string(model_args.config_overrides)
    if model_args.model_name_or_path:
        model = AutoModelFor{head}.from_pretrained(model_args.model_name_or_path, config=config, token=None)
    else:
        model = AutoModelFor{head}.from_config(config)
        size = sum({{p.data_ptr(): p.numel() for p in model.parameters()}}.values())
    if len(tokenizer) > model.get_input_embeddings().weight.shape[0]:
        model.resize_token_embeddings(len(tokenizer))
    model.config.use_cache = False
    collator = default_data_collator
    {code}
    trainer = Trainer(model=model, args=args, data_collator=collator)
    if args.do_train:
        trainer.train()
    model.merge_and_unload()

if __name__ == "__main__":
    main()
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trainer(code="", flags="--config_name model", head="CausalLM", **config):
    Path("model").mkdir(exist_ok=True)
    Path("model/config.json").write_text(json.dumps(LLAMA | config))
    Path("run_clm.py").write_text(SCRIPT.format(code=code, head=head))
    Path("run.sh").write_text(LAUNCH.format(flags=flags))
    return "run.sh"


def megatron(flags="", program="pretrain_gpt.py"):
    Path("run.sh").write_text(f"{MEGATRON.replace('pretrain_gpt.py', program)} {flags}")
    return "run.sh"


def convert(job, target):
    return cfgx.convert(job, target, output=target, verify=False, force=True)


def status(conversion):
    return verdict_on(conversion.source, conversion.target).status


def is_warned(conversion):
    return "not-compared" in [finding.code for finding in conversion.findings]


@pytest.mark.parametrize("target", ["megatron", "deepspeed", "huggingface"])
def test_an_ordinary_script_converts_whole(target):
    port = convert(trainer(), target)
    assert (port.ok, is_warned(port), status(port)) == (True, False, "passed")


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("for n, p in model.named_parameters(): p.requires_grad = 'head' in n", "requires_grad"),
        ("config.num_hidden_layers = 2", "num_hidden_layers"),
        ("body = model.model; body.layers = body.layers[:2]", "layers"),
        ("model.resize_token_embeddings(512)", "resize_token_embeddings"),
        ("torch.nn.init.zeros_(model.lm_head.weight)", "zeros"),
        ("model.add_adapter(LoraConfig())", "add_adapter"),
        ("config = AutoConfig.from_pretrained('model', rope_theta=1e6)", "rope_theta"),
        ("def cut(net): del net.model.layers[2:]\n    cut(model)", "layers"),
    ],
)
def test_code_that_alters_the_model_is_changed_unless_the_script_runs(code, name):
    assert [row.setting for row in convert(trainer(code), "megatron").changed] == [f"script: {name}"]
    assert cfgx.diff("run.sh", "megatron").same_training is None
    port = convert("run.sh", "huggingface")
    assert (port.ok, status(port)) == (True, "passed")


def test_a_collator_that_masks_labels_is_changed():
    script = Path(trainer()).with_name("run_clm.py")
    script.write_text(script.read_text().replace("default_data_collator", "CompletionOnlyCollator('A:')"))
    assert [row.setting for row in convert("run.sh", "deepspeed").changed] == ["script: data_collator"]


@pytest.mark.parametrize(
    "job",
    [
        lambda: trainer("if args.frozen: model.lm_head.weight.requires_grad = False"),
        lambda: trainer("model = patched(model)"),
        lambda: trainer(flags="--config_name model --trust_remote_code", auto_map={"AutoModel": "own.Net"}),
        lambda: megatron(program="pretrain_gpt_zloss.py"),
    ],
    ids=["guarded", "unknown call", "remote code", "program"],
)
def test_code_that_may_alter_it_is_not_compared(job):
    port = convert(job(), "deepspeed")
    assert (port.ok, is_warned(port), status(port)) == (True, True, "partial")
    assert cfgx.diff("run.sh", "deepspeed").covered["model"] == "not-compared"
    same = convert("run.sh", port.source.dialect)
    assert (is_warned(same), status(same)) == (False, "passed")


@pytest.mark.parametrize(
    ("old", "new", "name", "when_run"),
    [
        ("engine.backward(loss)", "engine.backward(loss * 2)", "train_step", True),
        ("math.sqrt(2 *", "math.sqrt(8 *", "scale_new_weights", True),
        ("return scale_new_weights(", "return (", "scale_new_weights", True),
        ("(MODEL_FOLDER)", "(MODEL_FOLDER, num_hidden_layers=2)", "build_model", None),
        ('.parent / "model"', '.parent / "small"', "MODEL_FOLDER", None),
    ],
)
def test_edited_code_of_a_written_module_is_listed(old, new, name, when_run):
    convert(megatron(), "deepspeed")
    module = Path("deepspeed/train_setup.py")
    module.write_text(module.read_text().replace(old, new))
    found = cfgx.diff("run.sh", "deepspeed")
    assert (found.same_training, found.unknown_keys) == (None, [name])
    assert compare_readings(found.left, found.right, executes=True).same_training is when_run
    assert bool(native_of(found.right)["model_config"]) == bool(when_run)
    assert cfgx.diff("deepspeed", "deepspeed").same_training is True


def test_an_addition_that_the_code_does_not_apply_is_a_warning():
    convert(megatron(), "deepspeed")
    path = Path("deepspeed/model/config.json")
    config = json.loads(path.read_text())
    config["training_additions"]["hidden_dropout"] = 0.1
    path.write_text(json.dumps(config))
    assert "unapplied-addition" in [finding.code for finding in cfgx.diff("run.sh", "deepspeed").findings]


def test_megatron_does_not_start_without_the_weights_of_a_fine_tune():
    port = convert(trainer(flags="--model_name_or_path model"), "megatron")
    given = {each.name: "x" for each in port.inputs if each.name != "PRETRAINED_CHECKPOINT"}
    run = subprocess.run(["/bin/bash", "megatron/launch.sh"], env=given, capture_output=True, text=True)
    assert run.returncode and "PRETRAINED_CHECKPOINT" in run.stderr
    assert "B states no checkpoint" in cfgx.diff("run.sh", "megatron").scope


def test_a_fine_tune_is_not_the_same_as_training_from_new_weights():
    convert(trainer(), "megatron")
    found = cfgx.diff(trainer(flags="--model_name_or_path model"), "megatron")
    assert (found.same_training, found.covered["state"]) == (None, "not-compared")


@pytest.mark.parametrize("target", ["deepspeed", "colossalai", "huggingface"])
@pytest.mark.parametrize(
    ("flags", "is_asked"),
    [("--pretrained-checkpoint a", True), ("--finetune --load a", True), ("--load out --save out", False)],
)
def test_megatrons_starting_weights_are_a_required_input(target, flags, is_asked):
    port = convert(megatron(flags), target)
    assert ("PRETRAINED_MODEL" in [each.name for each in port.inputs]) == is_asked
    assert any("PRETRAINED_MODEL" in text for text in port.contents.values()) == is_asked
    assert status(port) == "passed"


@pytest.mark.parametrize("target", ["deepspeed", "colossalai", "huggingface"])
@pytest.mark.parametrize(
    ("built", "saved"), [("SequenceClassification", "CausalLM"), ("CausalLM", "SequenceClassification")]
)
def test_the_scripts_head_wins_over_the_configs(target, built, saved):
    port = convert(trainer(head=built, architectures=[f"LlamaFor{saved}"]), target)
    assert port.ok
    assert json.loads(port.contents[f"{target}/model/config.json"])["architectures"] == [f"LlamaFor{built}"]
