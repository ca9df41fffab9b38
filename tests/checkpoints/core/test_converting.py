"""The engine: proof, resuming, ranks and bad input. In fp32 it needs no torch."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints import converting, copying, proving, ranks, tensors, working
from cfgx.checkpoints.formats import writer
from cfgx.checkpoints.messages import Request, result_from_json
from cfgx.checkpoints.notes import with_note_pieces
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.pieces import write_pieces
from cfgx.checkpoints.state import JobFacts
from cfgx.checkpoints.storage import torch_files
from cfgx.checkpoints.workspace import Workspace
from tests.checkpoints.core.states import config_of, slots_of, state_of
from tests.checkpoints.torch_side import ROOT, with_torch

LLAMA, HEAD = config_of(num_hidden_layers=1), "lm_head.weight"
KILLED_MIDWAY = """
import itertools, os, signal, sys
from cfgx.checkpoints import __main__, copying
count, write = itertools.count(), copying._write
def until_killed(path, segment):
    if next(count) == 6:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"half")
        os.kill(os.getpid(), signal.SIGKILL)
    write(path, segment)
copying._write = until_killed
__main__.main(*sys.argv[1:])
"""


def save(folder, state):
    write_pieces(folder, with_note_pieces(writer("huggingface").plan(state, JobFacts()).pieces, state))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def asked(tmp_path):
    save(tmp_path / "source", state_of(LLAMA))
    (tmp_path / "out").mkdir()
    return Request(str(tmp_path / "source"), "deepspeed", str(tmp_path / "out" / "new"))


def refusal(asked):
    with pytest.raises(CfgxError) as caught:
        converting.convert(asked)
    return caught.value.finding


def worker_arguments(asked, result="result.json"):
    folder = Path(asked.source).parent
    (folder / "request.json").write_text(json.dumps(asked.to_json()))
    return [folder / "request.json", folder / result]


def kill_midway(asked):
    run = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, *worker_arguments(asked)], cwd=ROOT)
    assert run.returncode == -signal.SIGKILL
    assert os.listdir(Path(asked.output).parent) == [".new.partial"]


def assert_is_a_plain_conversion(asked):
    plain = Path(asked.source).parent / "plain"
    converting.convert(replace(asked, output=str(plain)))
    assert contents(Path(asked.output)) == contents(plain)
    assert os.listdir(Path(asked.output).parent) == ["new"]


def test_the_worker_answers_in_json_and_leaves_the_source_alone(asked):
    before, arguments = contents(Path(asked.source)), worker_arguments(asked)
    subprocess.run([sys.executable, "-m", "cfgx.checkpoints", *arguments], cwd=ROOT, check=True)
    result = result_from_json(json.loads(arguments[1].read_text()))
    assert (result.progress.step, result.progress.samples, result.resumed_bytes) == (3, 24, 0)
    assert [result.compared[slot] for slot in ("weight", "exp_avg", "exp_avg_sq")] == [19] * 3
    written = contents(Path(asked.output))
    files = json.loads(written.pop(Path("progress.json")))["files"]
    assert files == {str(path): len(data) for path, data in written.items()}
    assert contents(Path(asked.source)) == before

    shutil.rmtree(asked.source)
    assert subprocess.run([sys.executable, "-m", "cfgx.checkpoints", *arguments], cwd=ROOT).returncode == 2
    with pytest.raises(CfgxError, match="no such directory"):
        result_from_json(json.loads(arguments[1].read_text()))


def test_segments_of_any_size_give_the_same_files(asked, monkeypatch):
    asked = replace(asked, target="huggingface")
    with monkeypatch.context() as patch:
        patch.setattr(copying, "SEGMENT_BYTES", 5001)
        patch.setattr(copying, "BLOCK_BYTES", 999)
        converting.convert(asked)
    assert_is_a_plain_conversion(asked)


def test_it_goes_on_after_kill_9(asked):
    kill_midway(asked)
    result = converting.convert(asked)
    assert 0 < result.resumed_bytes < result.bytes
    assert_is_a_plain_conversion(asked)


@pytest.mark.parametrize("keeps_times", [False, True])
def test_it_starts_anew_if_the_source_has_changed_meanwhile(asked, keeps_times):
    kill_midway(asked)
    times = {path: path.stat().st_mtime_ns for path in Path(asked.source).iterdir()}
    state = state_of(LLAMA)
    state.parameters = {
        name: slots_of(f"other {name}", s["weight"].shape) for name, s in state.parameters.items()
    }
    save(Path(asked.source), state)
    for path, time in times.items() if keeps_times else ():
        os.utime(path, ns=(time, time))
    assert converting.convert(asked).resumed_bytes == 0
    assert_is_a_plain_conversion(asked)


def test_it_starts_anew_for_another_target(asked):
    kill_midway(asked)
    asked = replace(asked, target="huggingface")
    assert converting.convert(asked).resumed_bytes == 0
    assert_is_a_plain_conversion(asked)


def test_what_a_crash_lost_is_written_again(asked):
    kill_midway(asked)
    for path in Workspace(Path(asked.output)).files.rglob("*.pt"):
        path.write_bytes(bytes(path.stat().st_size))
    converting.convert(asked)
    assert_is_a_plain_conversion(asked)


def test_a_source_that_changes_during_the_conversion_is_named(asked, monkeypatch):
    write = copying._write
    monkeypatch.setattr(
        copying, "_write", lambda *a: (write(*a), os.utime(f"{asked.source}/optimizer.pt", (1, 1)))
    )
    found = refusal(asked)
    assert (found.code, Path(found.position.path).name) == ("file-changed", "optimizer.pt")
    assert not os.listdir(Path(asked.output).parent)


def without(slots, slot):
    return {own: tensor for own, tensor in slots.items() if own != slot}


FAULTS = {
    "exp_avg of lm_head.weight is not": lambda slots: slots | {"exp_avg": slots["exp_avg_sq"]},
    "weight of lm_head.weight is not": lambda slots: (
        slots | {"weight": tensors.pick(slots["weight"], [*range(126), 127, 126])}
    ),
    "exp_avg_sq of lm_head.weight is not": lambda slots: (
        slots | {"exp_avg_sq": tensors.zeros((128, 32), "float32")}
    ),
    "lm_head.weight": lambda slots: {slot: tensors.narrow(each, 0, 0, 101) for slot, each in slots.items()},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_writers_fault_leaves_no_output(asked, monkeypatch, message):
    plan = writer("deepspeed").plan

    def faulty(state, job):
        return plan(
            replace(state, parameters=state.parameters | {HEAD: FAULTS[message](state.parameters[HEAD])}), job
        )

    monkeypatch.setattr(writer("deepspeed"), "plan", faulty)
    found = refusal(asked)
    assert (found.code, message in found.message) == ("read-back-differs", True), found
    assert not os.listdir(Path(asked.output).parent)


def test_a_wrong_step_is_seen_though_the_notes_have_the_right_one(asked, monkeypatch):
    plan = writer("deepspeed").plan
    monkeypatch.setattr(
        writer("deepspeed"),
        "plan",
        lambda state, job: plan(replace(state, progress=state.progress._replace(optimizer_step=4)), job),
    )
    assert "its optimizer step is 4, not 3" in refusal(asked).message


def test_nothing_is_dropped_or_invented_unsaid():
    source, output = state_of(LLAMA, half=True), Path("out")
    for parameters, message in [
        (without(source.parameters, HEAD), "it lacks lm_head"),
        (source.parameters | {"new": source.parameters[HEAD]}, "it has new"),
        (source.parameters | {HEAD: without(source.parameters[HEAD], "exp_avg")}, "lacks the exp_avg of"),
        (source.parameters | {HEAD: without(source.parameters[HEAD], "master")}, "lacks the master of"),
    ]:
        with pytest.raises(CfgxError, match=message):
            proving.pair_up(source, replace(source, parameters=parameters), [], output)
    moment = tensors.cast(source.parameters[HEAD]["exp_avg"], "bfloat16")
    rounded = replace(
        source, parameters=source.parameters | {HEAD: source.parameters[HEAD] | {"exp_avg": moment}}
    )
    (omission,) = proving.roundings(proving.pair_up(source, rounded, [], output))
    assert "from float32 to bfloat16" in omission.why


@with_torch
def test_masters_are_held_to_their_weights():
    state, alone = state_of(LLAMA, half=True), ranks.Ranks()
    proving.sample_masters(state, alone)
    assert proving.check_masters(state, alone) == 19
    slots = state.parameters[HEAD]
    right = slots["master"]
    slots["master"] = tensors.pick(right, [*range(126), 127, 126])
    with pytest.raises(CfgxError, match=r"master weight of lm_head\.weight"):
        proving.check_masters(state, alone)
    slots["master"] = tensors.pick(right, reversed(range(128)))
    with pytest.raises(CfgxError, match=r"master weight of lm_head\.weight"):
        proving.sample_masters(state, alone)
    slots["weight"] = tensors.cast(slots["master"], "bfloat16")
    assert proving.check_masters(state, alone) == 18


def test_the_output_and_the_source_are_kept_apart(asked, tmp_path):
    before = contents(tmp_path)
    (tmp_path / "link").symlink_to(asked.source)
    for output in (asked.source, f"{asked.source}/a/b", tmp_path / "link" / "a", tmp_path):
        assert refusal(replace(asked, output=str(output), replace=True)).code == "output-in-source"
    assert contents(tmp_path) == before


def test_an_existing_output_is_kept(asked):
    output = Path(asked.output)
    output.mkdir()
    converting.convert(asked)
    first = contents(output)
    again = converting.convert(asked)
    assert (again.resumed_bytes, again.compared["exp_avg"]) == (again.bytes, 19)

    state = state_of(LLAMA)
    state.parameters[HEAD] = slots_of("other", (128, 32))
    save(Path(asked.source), state)
    assert refusal(asked).code == "output-exists"
    (output / "mine.txt").touch()
    assert refusal(replace(asked, replace=True)).code == "output-exists"
    (output / "mine.txt").unlink()
    assert contents(output) == first
    converting.convert(replace(asked, replace=True))
    assert_is_a_plain_conversion(asked)


def test_a_file_in_the_outputs_way_is_refused(asked):
    Path(asked.output).write_text("mine")
    assert refusal(asked).code == "output-exists"
    assert refusal(replace(asked, output=f"{asked.output}/a")).code == "unwritable"


def test_two_conversions_do_not_share_an_output(asked):
    other = Workspace(Path(asked.output))
    other.lock()
    assert refusal(asked).code == "conversion-running"
    other.unlock()
    converting.convert(asked)


def test_too_little_disk_is_refused_before_writing(asked, monkeypatch):
    usage = shutil.disk_usage(asked.source)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
    assert "the disk has 100.0 kB free" in refusal(asked).message
    assert not os.listdir(Path(asked.output).parent)


def test_a_disk_that_fills_up_keeps_what_is_written(asked, monkeypatch):
    write = copying._write

    def until_full(path, segment):
        if path.name == "progress.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, segment)

    with monkeypatch.context() as patch:
        patch.setattr(copying, "_write", until_full)
        assert refusal(asked).code == "no-disk-space"
    assert converting.convert(asked).resumed_bytes > 0


def test_a_converted_folder_that_lost_a_file_is_not_whole(asked):
    converting.convert(asked)
    shutil.rmtree(next(Path(asked.output).rglob(HEAD)))
    with pytest.raises(CfgxError, match=HEAD):
        open_checkpoint(Path(asked.output))


@pytest.mark.parametrize(
    ("config", "counts"), [(LLAMA, True), (LLAMA | {"hidden_size": 64}, False), ([], False)]
)
def test_a_config_that_the_user_saved_counts_if_it_fits(config, counts, tmp_path):
    write_pieces(tmp_path, writer("deepspeed").plan(state_of(LLAMA), JobFacts()).pieces)
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert open_checkpoint(tmp_path).config == (config if counts else None)


def test_the_progress_bar_is_drawn_in_place_on_a_terminal(monkeypatch, capsys):
    clock = iter(range(100))
    monkeypatch.setattr(working.time, "monotonic", lambda: next(clock))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bar = working.ProgressBar("writing", 4 * 10**9, shown=True)
    bar.advance(10**9)
    assert (
        "\rwriting [######------------------]  25% of 4.0 GB, 500.0 MB/s, 0:00:06" in capsys.readouterr().err
    )


def test_an_sbatch_script_is_one_rank(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert ranks.own_rank() == (0, 1)


@pytest.mark.frameworks
def test_ranks_under_srun_finish_what_one_process_began(asked, framework_python):
    kill_midway(asked)
    Path(asked.output).with_name(".new.ranks-7.0.0").write_text("of the start before the requeue")
    slurm = {
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_JOB_ID": "7",
        "SLURM_RESTART_COUNT": "1",
        "SLURM_STEP_ID": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    arguments = [worker_arguments(asked, f"{rank}.json") for rank in range(2)]
    started = [
        subprocess.Popen(
            [framework_python, "-m", "cfgx.checkpoints", *own],
            cwd=ROOT,
            env=os.environ | slurm | {"SLURM_PROCID": str(rank)},
        )
        for rank, own in enumerate(arguments)
    ]
    assert [each.wait(120) for each in started] == [0, 0]
    one, other = (result_from_json(json.loads(own[1].read_text())) for own in arguments)
    assert one == other
    assert (one.compared["exp_avg"], one.resumed_bytes > 0) == (19, True)
    assert_is_a_plain_conversion(asked)


def test_ranks_share_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(copying, "SEGMENT_BYTES", 4096)
    monkeypatch.setattr(copying, "_RUN_BYTES", 8192)
    pieces = [torch_files.piece("optimizer.pt", state_of(LLAMA).parameters)]
    workspace = Workspace(tmp_path / "new")
    sizes = [copying.write_share(pieces, workspace, set(), ranks.Ranks(rank, 3)) for rank in (2, 0, 1)]
    assert max(sizes) - min(sizes) <= 8192
    write_pieces(tmp_path / "plain", pieces)
    assert contents(workspace.files) == contents(tmp_path / "plain")


def test_ranks_get_shares_of_like_size():
    shares = [ranks.Ranks(rank, 3).share([5, 1, 9, 4, 3, 5], lambda size: size) for rank in range(3)]
    assert shares == [[9], [5, 4], [1, 3, 5]]
