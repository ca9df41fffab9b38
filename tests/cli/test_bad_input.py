import codecs
from pathlib import Path

import pytest

JSON = ("--format", "json")
FLAGS = "--micro-batch-size 2 --global-batch-size 16 --lr 1e-4 --train-iters 10"


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("job.sh", b"", None),
        ("job.sh", b"\x7fELF\x00\x01\x02", None),
        ("job.sh", b"echo hello\n", None),
        ("job.sh", f'A=1\nB="never closed\ntorchrun pretrain_gpt.py {FLAGS}\n'.encode(), 2),
        ("job.sh", b"# " + b"x" * 2_000_000, None),
        ("job.sh", f"X=a\nwhile true; do X=$X$X; done\ntorchrun pretrain_gpt.py {FLAGS}\n".encode(), 2),
        ("ds.json", b'{"train_batch_size": 8,\n"fp16": {"enabled": true}\n]', 3),
        ("ds.json", b'{"train_batch_size": ' + b"[" * 5000, 1),
        ("config.py", b"BATCH_SIZE = 8\nparallel = dict(pipeline=2\n", 2),
        ("config.py", b"parallel = dict(pipeline=2)\nBATCH_SIZE = 10**10**10\n", 2),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_unreadable_input_names_file_line_and_next_step(cfgx, name, content, line):
    Path(name).write_bytes(content)
    result = cfgx("convert", "--to", "colossalai", name, *JSON)
    finding = result.json["findings"][0]
    assert (result.status, finding["path"], finding["line"]) == (2, name, line)
    assert finding["hint"]
    assert finding["code"] != "internal-error"
    assert not Path("cfgx-out").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("convert", "megatron->colosalai", "job.sh"), "Did you mean colossalai?"),
        (("convert", "megatron->deepspeed@new", "job.sh"), "not a release"),
        (("convert", "megatron", "job.sh"), "SOURCE->TARGET"),
        (("convert", "job.sh"), "--from and --to"),
        (("convert", "megatron->deepspeed", "absent.sh"), "no such file"),
        (("convert", "megatron->deepspeed", "job.sh", "--to", "colossalai"), "contradicts"),
        (("show", "job.sh", "--set", "optimizer.lrr=1"), "Did you mean optimizer.lr?"),
        (("show", "job.sh", "--set", "sharding.stage=7"), "less than or equal to 3"),
        (("show", "job.sh", "--set", "GPUS"), "NAME=VALUE"),
        (("show", "job.sh", "--world-size", "0"), "--world-size"),
        (("show", "job.sh", "--wrold-size", "8"), "--world-size"),
        (("verify", "job.sh"), "two jobs"),
    ],
)
def test_bad_usage(cfgx, arguments, said):
    Path("job.sh").write_text(f"torchrun --nproc_per_node 2 pretrain_gpt.py {FLAGS}")
    text, data = cfgx(*arguments), cfgx(*arguments, *JSON)
    assert (text.status, text.out, data.status) == (2, "", 2)
    assert said in text.err
    assert "Traceback" not in text.err
    assert data.json["findings"][0]["severity"] == "error"


SAVED_AS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "tabs": lambda text: text.replace("\n  ", "\n\t").replace("\n\t  ", "\n\t").encode(),
    "Chinese comment": lambda text: (text + "# 训练配置\n").encode(),
    "Chinese comment in GBK": lambda text: (text + "# 训练配置\n").encode("gbk"),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(
    "example", ["megatron/pretrain_llama_7b.sh", "deepspeed/ds_config.json", "colossalai-gpc/gpt2_medium.py"]
)
def test_a_file_reads_the_same_however_it_was_saved(cfgx, examples, example, form):
    clean = examples / example
    Path(clean.name).write_bytes(SAVED_AS[form](clean.read_text()))
    plans = [cfgx("show", path, "--world-size", 32, *JSON).json["plan"] for path in (clean, clean.name)]
    assert plans[0] == plans[1]
    assert plans[0]["batch"]["global"] is not None


def test_control_codes_in_a_job_do_not_reach_the_terminal(cfgx):
    Path("job.sh").write_text(f"torchrun --nproc_per_node 2 pretrain_gpt.py {FLAGS} --fork '\x1b[2J[bold]x'")
    result = cfgx("convert", "megatron->deepspeed", "job.sh", "--verbose")
    assert "[bold]x" in result.out
    assert "\x1b" not in result.out
