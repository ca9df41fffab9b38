"""What `convert` writes for a model, and what it calls changed. test_against_megatron.py runs the former."""

import json

import pytest

from cfgx.schemas.keys import schema
from cfgx.translator.comparison import compare
from cfgx.translator.ledger import build_ledger
from cfgx.translator.model_config import LABEL, PATH
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.jobs import read
from tests.models.cases import (
    CONFIGS,
    DEEPSEEK,
    EXPERTS,
    FLAGS,
    LLAMA,
    RECIPE,
    SIZES,
    config_of,
    flags_of,
    megatron_job,
    named_job,
    trainer_job,
)

MIXTRAL = f"{LLAMA} {EXPERTS}"
LLAMA3 = CONFIGS["llama 3.1"]["rope_scaling"]


def changed(ledger):
    return [row.setting.removeprefix(LABEL) for row in ledger if row.fate == "changed"]


def model_differences(left, right):
    return [found.key for found in compare(left, right) if found.key.startswith("model.")]


@pytest.mark.parametrize("name", FLAGS)
def test_flags_are_written_as_their_family_and_read_back(name):
    output = write_job(named_job(name), "deepspeed")
    assert json.loads(output.files[PATH])["model_type"] == name.split()[0]
    assert changed(build_ledger(output)) == []
    assert unexplained(output, read_back(output, "out")) == []


@pytest.mark.parametrize("name", FLAGS)
def test_megatron_to_megatron_is_the_same_model(name):
    written, ledger = flags_of(source := named_job(name))
    assert (model_differences(source, written), changed(ledger)) == ([], [])


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_is_written_as_flags_with_a_row_for_each_key(name):
    written, ledger = flags_of(source := trainer_job(CONFIGS[name]))
    assert (model_differences(source, written), changed(ledger)) == ([], [])
    assert {LABEL + key for key in CONFIGS[name]} <= {row.setting for row in ledger}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"activation_function": "gelu_new"}),
        ("--no-bias-gelu-fusion", {"activation_function": "gelu"}),
        (f"{LLAMA} --use-rope-scaling", {"rope_scaling": LLAMA3}),
        (f"{LLAMA} --window-size 7,0", {"sliding_window": 8}),
        (f"{LLAMA} --add-qkv-bias", {"sliding_window": None, "use_sliding_window": False}),
        (MIXTRAL, {"intermediate_size": 24, "output_router_logits": False, "rope_theta": 10000}),
        (
            f"{MIXTRAL} --moe-aux-loss-coeff 0.02",
            {"output_router_logits": True, "router_aux_loss_coef": 0.03},
        ),
        (f"{LLAMA} --qk-layernorm", {"head_dim": 12, "rms_norm_eps": 1e-5}),
    ],
)
def test_written_values(flags, expected):
    config, _ = config_of(megatron_job(flags))
    assert {key: config[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        (f"{LLAMA} --rotary-percent 0.5", "--rotary-percent"),
        (f"{LLAMA} --window-size 7,3", "--window-size"),
        (f"{LLAMA} --window-size $WINDOW", "--window-size"),
        (f"{LLAMA} --window-size 7,0 --window-attn-skip-freq 2", "--window-attn-skip-freq"),
        (f"{LLAMA} --attention-output-gate", "--attention-output-gate"),
        (f"{LLAMA} --hybrid-layer-pattern 'M*M'", "--hybrid-layer-pattern"),
        (f"{LLAMA} --multi-latent-attention", "--multi-latent-attention"),
        (f"{MIXTRAL} --moe-shared-expert-intermediate-size 24", "--moe-shared-expert-intermediate-size"),
        (f"{MIXTRAL} --moe-router-score-function sigmoid", "--moe-router-score-function"),
        (f"{MIXTRAL} --moe-layer-freq 2", "--moe-layer-freq"),
        (f"{MIXTRAL} --moe-router-load-balancing-type sinkhorn", "--moe-router-load-balancing-type"),
        (f"{DEEPSEEK} --moe-router-group-topk 1", "--moe-router-group-topk"),
        ("--position-embedding-type alibi", "--position-embedding-type"),
    ],
)
def test_a_model_that_no_class_has_is_changed_by_name(flags, setting):
    config, ledger = config_of(megatron_job(flags))
    assert "architectures" not in config
    assert setting in changed(ledger)


@pytest.mark.parametrize(
    ("program", "flags", "setting"),
    [("t5", "", "program"), ("mamba", "", "program"), ("bert", "--bert-no-binary-head", "model.token_types")],
)
def test_another_kind_of_model_is_changed(program, flags, setting):
    config, ledger = config_of(megatron_job(flags, program))
    assert "architectures" not in config
    assert setting in changed(ledger)


@pytest.mark.parametrize(
    "flags",
    ["--moe-router-enable-expert-bias", "--moe-z-loss-coeff 0.1", "--moe-aux-loss-coeff 0.1"],
)
def test_a_class_that_only_trains_otherwise_is_written_and_changed(flags):
    config, ledger = config_of(megatron_job(f"{DEEPSEEK} {flags}"))
    assert config["model_type"] == "deepseek_v3"
    assert changed(ledger) == flags.split()[:1]


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("llama 2", {"a_key_of_a_fork": 2}),
        ("llama 2", {"hidden_act": "relu"}),
        ("llama 2", {"attention_bias": True}),
        ("llama 2", {"partial_rotary_factor": 0.5}),
        ("llama 2", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}),
        ("llama 2", {"rope_scaling": {**LLAMA3, "original_max_position_embeddings": 4096}}),
        ("llama 2", {"rope_scaling": {**LLAMA3, "a_key_of_a_fork": 2}}),
        ("llama 2", {"rope_scaling": "llama3"}),
        ("llama 2", {"rope_parameters": {"rope_theta": 5e5}, "rope_theta": 1e4}),
        ("llama 2", {"pad_token_id": 2, "eos_token_id": 2}),
        ("llama 2", {"architectures": ["LlamaForSequenceClassification"]}),
        ("llama 2", {"model_type": "gemma"}),
        ("gpt2", {"embd_pdrop": 0.0}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("gpt_neox", {"use_parallel_residual": True}),
        ("mixtral", {"output_router_logits": True}),
        ("mixtral", {"router_jitter_noise": 0.1}),
        ("mixtral", {"num_experts_per_tok": 1}),
        ("deepseek_v3", {"norm_topk_prob": False}),
        ("deepseek_v3", {"rms_norm_eps": 1e-5}),
        ("deepseek_v3", {"topk_group": 2}),
        ("megatron-bert", {"model_type": "bert"}),
        ("megatron-bert", {"hidden_act": "gelu_new"}),
    ],
    ids=str,
)
def test_a_key_that_megatron_cannot_follow_is_changed(name, edit):
    ledger = build_ledger(write_job(trainer_job(CONFIGS[name] | edit), "megatron"))
    assert next(iter(edit)) in changed(ledger)


def test_the_rope_base_is_read_where_transformers_5_keeps_it():
    config = CONFIGS["llama 2"] | {"rope_parameters": {**LLAMA3, "rope_theta": 5e5}}
    written, _ = flags_of(trainer_job(config))
    assert (written.plan.model.rope_base, written.plan.model.rope_scaling) == (5e5, "llama3")


@pytest.mark.parametrize(
    "edit", [{"a_key_of_a_fork": 2}, {"model_type": "gemma"}, {"hidden_act": "relu"}], ids=str
)
def test_a_config_stays_whole_between_transformers_targets(edit):
    source = CONFIGS["llama 2"] | edit
    config, ledger = config_of(trainer_job(source))
    assert ({key: config[key] for key in source}, changed(ledger)) == (source, [])


def test_an_addition_counts_only_where_written_code_applies_it():
    config, _ = config_of(megatron_job(f"{LLAMA} --hidden-dropout 0.1"))
    model = trainer_job(config).plan.model
    assert (model.hidden_dropout, model.output_init) == (0, "plain")


@pytest.mark.parametrize("flag", ["--rotary-scaling-factor", "--moe-layer-freq", "--moe-aux-loss-coeff"])
def test_an_unknown_value_stays_an_input_of_a_megatron_job(flag):
    output = write_job(megatron_job(f"{DEEPSEEK} {flag} $VALUE"), "megatron")
    assert (len(output.inputs), changed(build_ledger(output))) == (1, [])


def test_a_config_adds_no_trait_to_a_megatron_job():
    files = {
        "run.sh": f"torchrun pretrain_gpt.py {SIZES} {RECIPE} {LLAMA}",
        "config.json": CONFIGS["mistral"],
    }
    reading = read(files, model="config.json")
    assert reading.plan.model.window is None
    assert any(
        "model.window" in found.message for found in reading.findings if found.code == "model-conflict"
    )


def some_value(key):
    if key.nargs == 0:
        return ""
    other = [choice for choice in key.choices if choice != key.default]
    return other[0] if other else {"float": 0.5}.get(key.type, 6)


@pytest.mark.thorough
def test_no_flag_of_the_model_is_lost():
    """Each one changes the written config, or is changed, or is marked as one that does nothing."""
    plain, _ = config_of(megatron_job(MIXTRAL))
    # The job has these already, or they say what it has in another way.
    known = {*f"{SIZES} {MIXTRAL}".split(), "--no-position-embedding", "--use-rotary-position-embeddings"}
    known |= {"--openai-gelu", "--squared-relu", "--quick-geglu"}
    for key in schema("megatron"):
        is_common = key.exists_in("0.21.0") and "entry-point" not in key.marks
        if (
            key.affects == "training"
            and key.topic in ("model", "moe")
            and is_common
            and key.name not in known
        ):
            reading = megatron_job(f"{MIXTRAL} {key.name} {some_value(key)}")
            config, ledger = config_of(reading)
            row = next(row for row in ledger if row.setting == key.name)
            assert config != plain or row.fate != "exact" or row.note, key.name
            if row.fate != "inert" and key.name != "--encoder-num-layers":
                assert (
                    key.name in write_job(reading, "megatron").files["launch.sh"].split("torchrun")[0].split()
                )
