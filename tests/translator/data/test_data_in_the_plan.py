import pytest

from cfgx.api.comparing import compare_readings
from cfgx.api.summary import side_by_side
from cfgx.translator.round_trip import unexplained
from cfgx.translator.write import write_job
from tests.jobs import read, roles, values
from tests.translator.data.jobs import LOCAL, MASKS, NULL, ROPE, STEPS, converted, fates, job, script

BLEND = "--data-path 0.7 a 0.3 b --split 90,10"
TARGETS = ("megatron", "deepspeed", "colossalai", "colossalai-gpc", "huggingface")
JSON = {"train_batch_size": 8, "train_micro_batch_size_per_gpu": 2}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (BLEND, {"data.kind": "indexed", "data.blend": ("0.7", "a", "0.3", "b"), "data.split": (90, 10, 0)}),
        ("--data-path $ROOT/a", {"data.blend": ("${ROOT}/a",), "data.split": (969, 30, 1)}),
        ("--data-path a --seed 3", {"data.seed": 3}),
        ("--data-path a --split $SPLIT", {"data.split": "?"}),
        ("--data-path a --split 1,2,3,4", {"data.split": "?"}),
        ("--train-data-path a --valid-data-path b", {"data.valid_blend": ("b",), "data.split": None}),
        ("--data-args-path blend.txt --split 1", {"data.blend": ("2", "a", "1", "b")}),
        ("--data-args-path lost.txt --split 1", {"data.blend": None, "data.blend_file": "lost.txt"}),
        ("--mock-data --split 9,1", {"data.kind": "mock", "data.split": None}),
        ("--mock-data --dataloader-type cyclic", {"data.order": "sharded", "data.order_cut": (2, 2)}),
        ("--data-path a --sft", {"data.kind": "own", "data.blend": None}),
        ("--data-path a --dataloader-type external", {"data.kind": "own"}),
        ("", {"data.kind": None}),
        (f"--reset-attention-mask {LOCAL} --bf16", {"data.reset_attention": True}),
        ("--reset-attention-mask --bf16", {"data.reset_attention": False}),
        ("--reset-attention-mask", {"data.reset_attention": True}),
        (f"{MASKS} --transformer-impl local --bf16 --seq-length 32", {"data.reset_attention": False}),
        ("--save out --load in --save-interval 5", {"checkpoint.load": "in", "checkpoint.save_interval": 5}),
    ],
)  # fmt: skip
def test_flags_are_read(flags, expected):
    assert values(job(flags, {"blend.txt": "2 a\n1 b\n"}), expected) == expected


def test_an_older_null_tokenizer_adds_its_end_token():
    reading = job(BLEND, dialect="megatron@0.12.0")
    assert reading.plan.data.tokenizer_options == (("vocab_size", 65),)
    assert "--vocab-size 65" in converted(reading, "megatron")[0].files["launch.sh"]


def test_a_program_with_data_code_of_its_own_is_not_taken_for_megatrons():
    program = "def provider(sizes):\n    return load_jsonl()\n\npretrain(provider)\n"
    assert job(BLEND, {"pretrain_gpt.py": program}).plan.data.kind == "own"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "flags",
    [
        f"{BLEND} --seed 9 --data-cache-path cache --eod-mask-loss",
        f"{BLEND} {LOCAL} {MASKS}",
        "--train-data-path 1 a 2 '$b c' --valid-data-path $ROOT/v --mid-level-dataset-surplus 0.1",
        "--data-args-path lost.txt --split 99.5,0.5 --dataloader-type cyclic --no-data-sharding",
        "--data-path a --tokenizer-type GPT2BPETokenizer --vocab-file v.json --merge-file m.txt",
        "--data-path a --tokenizer-type HuggingFaceTokenizer --tokenizer-model t "
        "--tokenizer-special-tokens x y",
        "--mock-data",
    ],
)
def test_data_survives_the_way_there_and_back(flags, target):
    source = job(flags)
    output, there = converted(source, target)
    assert not [row for row, fate in fates(output).items() if fate in ("changed", "manual")]
    assert unexplained(output, there) == []
    assert "from cfgx" not in output.files["train.py"]
    for side in (there, converted(there, "megatron")[1]):
        found, wanted = side.plan.data.model_dump(), source.plan.data.model_dump()
        for each in (found, wanted):
            each["tokenizer_options"] = each["tokenizer_options"] or None
        assert found == wanted


def test_the_planned_samples_survive_the_way_there_and_back():
    source = read({"run.sh": script(f"{NULL} {BLEND} --global-batch-size 8 --train-samples 79")})
    there = converted(source, "deepspeed")[1]
    assert "--train-samples 79" in converted(there, "megatron")[0].files["launch.sh"]


@pytest.mark.parametrize(
    "flag", ["--fim-data", "--phase-transition-iterations", "--allow-ambiguous-pad-tokens"]
)
def test_what_changes_the_samples_and_is_not_carried_is_changed(flag):
    source = job(f"{BLEND} {flag} {'4' if 'phase' in flag else ''}")
    assert fates(converted(source, "deepspeed")[0])[flag] == "changed"
    assert fates(converted(source, "megatron")[0])[flag] == "exact"


def test_a_blend_that_the_script_writes_is_not_read_from_an_old_file():
    def output(blend):
        launch = script(f"{STEPS} {NULL} --data-args-path blend.txt --split 1")
        return converted(read({"run.sh": f'echo "{blend}" > blend.txt\n{launch}'}), "deepspeed")[0]

    assert "--data-path 1 a 2 b" in output("1 a 2 b").files["launch.sh"]
    assert fates(output("1 $A 2 b"))["--data-args-path"] == "changed"


def test_an_older_release_is_not_promised_the_same_order():
    flags = f"{STEPS} {BLEND} --data-impl lazy"
    found = fates(converted(read({"run.sh": script(flags)}, dialect="megatron@3.0"), "deepspeed")[0])
    assert (found["data set builder"], found["--data-impl"]) == ("equivalent", "changed")


@pytest.mark.parametrize("target", ["megatron", "deepspeed"])
def test_a_trainers_data_is_never_left_to_the_user_in_silence(target):
    launch = (
        "torchrun --nproc_per_node 2 run_clm.py --per_device_train_batch_size 2 --max_steps 8 --bf16 "
        "--output_dir out --dataset_name wiki --group_by_length"
    )
    found = fates(write_job(read({"run.sh": launch}), target))
    assert (found["--dataset_name"], found["--group_by_length"]) == ("exact", "changed")


def test_the_kind_of_data_can_be_given():
    mock = converted(job(BLEND, given={"data.kind": "mock"}), "deepspeed")[0]
    assert "--data-path" not in mock.files["launch.sh"].partition("torchrun")[0]
    assert "TRAIN_DATA_PATH" in converted(job("", given={"data.kind": "indexed"}), "deepspeed")[0].inputs


def test_an_option_of_a_feature_that_is_off_is_inert():
    assert roles(job(f"{BLEND} --fim-rate 0.1"))["--fim-rate"] == "inert"


def test_rotary_positions_ignore_a_reset():
    output, _ = converted(job(f"{BLEND} {ROPE} --reset-position-ids"), "deepspeed")
    assert '"position_ids"]' not in output.files["train.py"]


@pytest.mark.parametrize("target", TARGETS[1:])
def test_data_in_the_sources_own_code_is_a_required_input(target):
    output, there = converted(read({"run.sh": script(f"{STEPS} {BLEND}", "pretrain_bert.py")}), target)
    assert "codemod" in output.inputs["load_data()"].reason
    assert fates(output)["--data-path"] == "exact"
    assert there.plan.data.kind is None
    assert "from cfgx" not in output.files["train.py"]


@pytest.mark.parametrize(
    ("flags", "same", "covered"),
    [
        ("--data-path 7 ./a 3 b --split 9,1,0", True, "compared"),
        ("--data-path 0.7 a 0.3 b --split 90,5,5", True, "compared"),
        (f"{BLEND} --data-cache-path x --log-interval 7 --save y", True, "compared"),
        ("--data-path 0.7 a 0.3 b --split 98,2", False, "compared"),
        ("--data-path 0.6 a 0.4 b --split 90,10", False, "compared"),
        ("--data-path 0.7 b 0.3 a --split 90,10", False, "compared"),
        ("--data-path a b --split 90,10", False, "compared"),
        ("--train-data-path 0.7 a 0.3 b", False, "compared"),
        ("--mock-data", False, "compared"),
        (f"{BLEND} --seed 1", False, "compared"),
        (f"{BLEND} --eod-mask-loss", False, "compared"),
        (f"{BLEND} --dataloader-type cyclic", False, "compared"),
        ("--data-path 0.7 a 0.3 c --split 90,10", None, "not-compared"),
        ("--data-path $BLEND --split 90,10", None, "not-compared"),
        ("--data-path 0.7 a 0.3 b --split $SPLIT", None, "not-compared"),
    ],
)
def test_data_is_compared_by_its_meaning_in_any_dialect(flags, same, covered):
    for other in (job(flags), converted(job(flags), "deepspeed")[1]):
        comparison = compare_readings(job(BLEND), other)
        assert comparison.same_training is same
        assert comparison.covered["data"] == covered
        rows = {name: theirs for name, _, theirs in side_by_side(job(BLEND), other)}
        assert same or rows["data"] != "same"


@pytest.mark.parametrize("flags", [BLEND, "--data-path a --split $SPLIT", "--mock-data --eod-mask-loss"])
def test_data_that_one_side_alone_states_is_no_difference(flags):
    comparison = compare_readings(job(flags), read({"ds.json": JSON}, world_size=2))
    named = [*(each.key for each in comparison.differences), *comparison.unknown_keys]
    assert [key for key in named if "data." in key or key.startswith("--")] == []
    assert comparison.covered["data"] == "not-stated"


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("DATA_SEED = 1234", "DATA_SEED = 5", False),
        ("SEQ_LENGTH = 16", "SEQ_LENGTH = 8", False),
        ("DATA_SEED = 1234", "DATA_SEED = int(os.environ['S'])", None),
        ("eod_mask_loss=False", "eod_mask_loss=True", None),
        ("data_size * micro_batch)", "micro_batch)", None),
    ],
)
def test_an_edit_to_the_data_code_is_seen(old, new, same):
    files = converted(job(BLEND), "deepspeed")[0].files
    assert old in files["train.py"]
    edited = {"train_setup.py": "", **files, "train.py": files["train.py"].replace(old, new)}
    assert compare_readings(job(BLEND), read(edited)).same_training is same


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("flags", "flag"),
    [
        ("--data-path 1 a 1 s3://bucket/b", "--data-path"),
        ("--train-data-path a --valid-data-path msc://store/b", "--valid-data-path"),
        ("--data-args-path blend.txt --split 1", "--data-args-path"),
    ],
)
def test_only_megatron_reads_object_storage(target, flags, flag):
    output, _ = converted(job(flags, {"blend.txt": "s3://bucket/b"}), target)
    assert fates(output)[flag] == ("exact" if target == "megatron" else "changed")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("kind", "package"),
    [
        ("HuggingFaceTokenizer", "transformers"),
        ("Llama2Tokenizer", "sentencepiece"),
        ("GPTSentencePieceTokenizer", "sentencepiece"),
        ("TikTokenizer", "tiktoken"),
    ],
)
def test_the_requirements_name_the_tokenizers_package(target, kind, package):
    output, _ = converted(job(f"{BLEND} --tokenizer-type {kind} --tokenizer-model words"), target)
    assert package in [line.partition("==")[0] for line in output.files["requirements.txt"].splitlines()]


def test_special_tokens_are_written_as_the_list_that_megatron_needs():
    source = job(f"{BLEND} --tokenizer-type TikTokenizer --tokenizer-model m --tokenizer-special-tokens a b")
    output, back = converted(source, "deepspeed")
    assert '("special_tokens", ["a", "b"])' in output.files["train.py"]
    assert back.plan.data.tokenizer_options == source.plan.data.tokenizer_options
