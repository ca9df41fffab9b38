"""Lists of files, checks, and the folders that a run writes, as real bash runs both scripts."""

import json

import pytest

LAUNCH = "torchrun --nproc_per_node 2 pretrain_gpt.py FLAGS"
TRAINER = (
    "torchrun --nproc_per_node 2 sft.py --per_device_train_batch_size 2 --max_steps 9 "
    "--learning_rate 2e-5 --output_dir saved"
)
OWN_LOOP = "import deepspeed\nengine, *_ = deepspeed.initialize(args=args, model=model)"
CONFIG = {"train_batch_size": 8, "optimizer": {"type": "AdamW", "params": {"lr": 0.1, "weight_decay": 0}}}
BOTH = ("out/launch.sh", "again/launch.sh")


def convert_twice(cluster, script, target="deepspeed", **options):
    conversion = cluster.convert(script.replace("LAUNCH", LAUNCH), target, **options)
    cluster.convert(source="out", target="megatron", output="again")
    return conversion


def values(call, flag):
    rest = [*call.words[call.words.index(flag) + 1 :], "--"]
    return rest[: next(index for index, word in enumerate(rest) if word.startswith("--"))]


def rows_at(conversion, line):
    return [row for row in conversion.ledger if row.position and row.position.line == line and not row.keys]


LISTS = {
    "string": 'D=""\nfor f in data/*.bin; do D="$D 1.0 ${f%.bin}"; done\nLAUNCH --data-path $D',
    "array": 'shopt -s nullglob\nD=()\nfor f in data/*.bin no/*.bin; do D+=("${f%.bin}"); done\n'
    'LAUNCH --data-path "${D[@]}"',
    "pattern": 'D=(data/*.bin)\nLAUNCH --data-path "${D[@]%.bin}"',
    "loop over a pattern": 'F=(data/?.bin); D=""\nfor f in "${F[@]}"; do D+=" 1 ${f%.bin}"; done\n'
    "LAUNCH --data-path $D",
    "inline": "LAUNCH --data-path data/*.bin",
    "file test": 'if [ -d /no/such ]; then D="1 a 2 b"; else D="3 c 4 d"; fi\nLAUNCH --data-path $D',
}


@pytest.mark.parametrize("script", LISTS.values(), ids=LISTS)
def test_a_blend_is_listed_when_the_job_starts(cluster, script):
    assert convert_twice(cluster, script).inputs == []
    for name in "abc":
        cluster.write(f"data/{name}.bin", "")
    theirs = values(cluster.run(script="run.sh").torchrun, "--data-path")
    assert len(theirs) >= 3
    for written in BOTH:
        assert values(cluster.run(script=written).torchrun, "--data-path") == theirs


@pytest.mark.parametrize(
    "script",
    [
        "D=$(make_blend)\nLAUNCH --data-path $D",
        'for f in a/* b/*; do D+=("$(prepare $f)"); done\nLAUNCH --data-path "${D[@]}"',
    ],
)
def test_a_blend_that_cannot_be_carried_can_be_given(cluster, script):
    conversion = cluster.convert(script.replace("LAUNCH", LAUNCH))
    assert "manual" in [row.fate for row in rows_at(conversion, 1)]
    assert values(cluster.run(D="1 a 2 b").torchrun, "--data-path") == ["1", "a", "2", "b"]


@pytest.mark.parametrize("target", ["deepspeed", "megatron"])
def test_a_cache_moves_out_of_the_sources_checkpoints(cluster, target):
    script = 'C=${C:-saved}\nLAUNCH --data-path $C/a --save $C --data-cache-path "$C/my cache"'
    conversion = convert_twice(cluster, script, target)
    assert [row.fate for row in conversion.ledger if row.setting == "--data-cache-path"] == ["equivalent"]
    for written in BOTH:
        call = cluster.run(script=written, OUTPUT_DIR="/new").torchrun
        assert (call.after("--data-cache-path"), call.after("--data-path")) == ("/new/my cache", "saved/a")


def test_other_written_paths_move_too(cluster):
    flags = "--memory-snapshot-path saved/m/s.pkl --config-logger-dir ./saved/c --data-cache-path saved2"
    cluster.convert(f"{LAUNCH} --data-path a --save saved --record-memory-history {flags}", "megatron")
    call = cluster.run(OUTPUT_DIR="/new").torchrun
    assert list(map(call.after, flags.split()[::2])) == ["/new/s.pkl", "/new/c", "saved2"]


def test_deepspeeds_monitors_move_and_its_variables_are_exported(cluster):
    cluster.write("train.py", OWN_LOOP)
    cluster.write(".deepspeed_env", "# the fabric\nX=eth1\nY=secret\n")
    monitors = {"tensorboard": "saved/tb", "csv_monitor": "elsewhere"}
    sections = {name: {"enabled": True, "output_path": path} for name, path in monitors.items()}
    cluster.write("ds.json", json.dumps(CONFIG | sections))
    script = "deepspeed --num_nodes 2 --num_gpus 2 train.py --deepspeed_config ds.json --save_dir saved"
    cluster.convert(script, values={"run.steps": "9"})
    config = json.loads((cluster.folder / "out/ds_config.json").read_text())
    paths = [config[name]["output_path"] for name in monitors]
    assert paths == [f"{cluster.folder}/out/output/tb", "elsewhere"]
    assert cluster.rows["tensorboard.output_path"].fate == "equivalent"
    environment = cluster.run(NODE_RANK="0", MASTER_ADDR="node0").torchrun.environment
    assert (environment["X"], environment["Y"], "secret" in cluster.text) == ("eth1", "secret", False)


FOLDERS = {
    "array": ("S=(a b); D=${S[$SLURM_ARRAY_TASK_ID]}", "c/$D", "SLURM_ARRAY_TASK_ID", "output/task-1"),
    "PBS array": ("D=a", "c$PBS_ARRAY_INDEX", "PBS_ARRAY_INDEX", "output/task-1"),
    "chain": ("D=a; export X=$SLURM_ARRAY_TASK_ID", "c", "SLURM_ARRAY_TASK_ID", "output"),
    "variable": ("D=${D:-a}", "c/$D", "D", "output-1"),
    "its default": ("D=${D:-1}", "c/$D", "D", "output"),
    "the site's": ("D=a", "$SCRATCH/c", "SCRATCH", "output"),
}


@pytest.mark.parametrize(("lines", "saved", "name", "folder"), FOLDERS.values(), ids=FOLDERS)
def test_runs_that_the_source_keeps_apart_stay_apart(cluster, lines, saved, name, folder):
    convert_twice(cluster, f"{lines}\nLAUNCH --data-path data/$D --save {saved}")
    for written in ("out", "again"):
        call = cluster.run(script=f"{written}/launch.sh", **{name: "1"}).torchrun
        assert call.environment["OUTPUT_DIR"] == f"{cluster.folder}/{written}/{folder}"
    given = cluster.run(OUTPUT_DIR="/new", **{name: "1"}).torchrun.environment["OUTPUT_DIR"]
    assert given == ("/new/task-1" if "task" in folder else "/new")


def test_an_argument_that_names_the_run_gives_it_a_folder(cluster):
    cluster.convert(f"{LAUNCH} --data-path ${{1:-a}} --save saved/${{1:-a}}")
    folders = [cluster.run(*each).torchrun.environment["OUTPUT_DIR"] for each in ([], ["a"], ["../b"])]
    assert folders == [f"{cluster.folder}/out/{name}" for name in ("output", "output", "output-.._b")]


def test_a_train_scripts_own_flags_stay_variables(cluster):
    flags = '--data_path "${1:-data.json}" --workers ${COUNT:-4} --cache_dir saved/cache --files f/*.txt'
    cluster.convert(f"{TRAINER} {flags}", "huggingface", dialect="huggingface")
    cluster.write("f/a.txt", "")
    call = cluster.run("my data", COUNT="64", OUTPUT_DIR="/new").torchrun
    assert list(map(call.after, flags.split()[::2])) == ["my data", "64", "/new/cache", "f/a.txt"]
    assert cluster.run().torchrun.after("--data_path") == "data.json"


CHECKS = {
    "variable": '[ -z "$KEY" ] && { echo "set KEY" >&2; exit 4; }',
    "folder": '[ -d "${KEY:-none}" ] || exit 3',
    "stop file": 'if [ ! -e "${KEY:-none}" ]; then exit 0; fi',
    "program": "printenv KEY > /dev/null || exit 5",
    "function": 'die() { echo "$1" >&2; exit 6; }\n[[ -n $KEY ]] || die "set KEY"',
    "expansion": ': "${KEY:?is needed}"',
    "set -e": 'set -e\ntest -n "$KEY"',
    "a program under set -e": 'set -e\ngrep -q . <<< "$KEY"',
    "before the launch": "printenv KEY > /dev/null && \\",
}


@pytest.mark.parametrize("lines", CHECKS.values(), ids=CHECKS)
def test_a_check_stops_the_job_as_it_stopped_the_source(cluster, lines):
    convert_twice(cluster, f"{lines}\nLAUNCH --mock-data")
    theirs = cluster.run(script="run.sh")
    for written in BOTH:
        ours = cluster.run(script=written)
        assert (ours.status, ours.calls, "KEY" in ours.errors) == (theirs.status, [], "KEY" in theirs.errors)
        assert cluster.run(script=written, KEY=".").torchrun


LEFT = {
    "checkpoints": "[ -f saved/stop ] && exit 0\nLAUNCH",
    "program": "[ -f pretrain_gpt.py ] || exit 1\nLAUNCH",
    "status": "prepare; if [ $? -eq 0 ]; then :; else exit 1; fi\nLAUNCH",
    "made folder": "mkdir -p logs; [ -d logs ] || exit 1\nLAUNCH",
    "submits itself": "if [ ! -d /no/such ]; then notify; exit 0; fi\nLAUNCH",
    "retries": "for i in 1 2 3; do\nLAUNCH && break; done",
    "until it ends": "while true; do\nLAUNCH && break; done",
    "around": "if [ -d /no/such ]; then\nLAUNCH; fi",
}


@pytest.mark.parametrize("script", LEFT.values(), ids=LEFT)
def test_a_check_or_loop_that_is_left_out_has_a_row(cluster, script):
    conversion = cluster.convert(script.replace("LAUNCH", f"{LAUNCH} --mock-data --save saved"))
    cluster.write("saved/stop", "")
    notes = [row.note for row in rows_at(conversion, 1) if row.fate == "manual"]
    assert any(word in note for note in notes for word in ("this check", "loop", "this test"))
    assert cluster.run().torchrun


def test_a_login_shell_and_a_free_port_stay(cluster):
    script = "#!/bin/bash -l\ntorchrun --standalone --nproc_per_node 2 pretrain_gpt.py FLAGS --mock-data"
    assert convert_twice(cluster, script).start == "bash -l out/launch.sh"
    assert cluster.text.startswith("#!/bin/bash -l\n")
    for written in BOTH:
        words = cluster.run(script=written).torchrun.words
        assert ("--standalone" in words, "--master_port" in words) == (True, False)


@pytest.mark.parametrize(("trap", "stays"), [("trap 'scontrol requeue 7' USR1", False), ("", True)])
def test_a_signal_goes_with_its_trap(cluster, trap, stays):
    cluster.convert(f"#!/bin/bash\n#SBATCH --signal=B:USR1@300\n{trap}\n{LAUNCH} --mock-data")
    assert (bool(cluster.header), "#SBATCH --signal" in cluster.rows) == (stays, not stays)


@pytest.mark.parametrize("lines", ["MASTER_ADDR=n1 MASTER_PORT=6000", "MASTER_ADDR=${MASTER_ADDR:-n1}"])
def test_an_inherited_address_wins_only_where_it_did(cluster, lines):
    flags = "--node_rank $RANK --master_addr $MASTER_ADDR --master_port $MASTER_PORT"
    launch = f"torchrun --nnodes 2 --nproc_per_node 2 {flags} pretrain_gpt.py FLAGS --mock-data"
    convert_twice(cluster, f"export {lines}\n{launch}")
    stale = {"MASTER_ADDR": "old", "MASTER_PORT": "1", "NODE_RANK": "0", "RANK": "1"}
    theirs, *ours = (cluster.run(script=each, **stale).torchrun for each in ("run.sh", *BOTH))
    for call in ours:
        assert list(map(call.after, flags.split()[::2])) == list(map(theirs.after, flags.split()[::2]))


@pytest.mark.parametrize("flags", ["--num-workers 0 $MORE", "--lr 0.1 $MORE", "--log-throughput ${MORE}"])
def test_further_flags_in_a_variable_stop_the_job(cluster, flags):
    convert_twice(cluster, f"LAUNCH --data-path a {flags}")
    for written in BOTH:
        assert cluster.run(script=written).status == 0
        stopped = cluster.run(script=written, MORE="--lr 1e-5")
        assert (stopped.status, "--set MORE=VALUE" in stopped.errors) == (1, True)


def test_an_array_of_seeds_is_not_passed_off_as_one_job(cluster):
    script = (
        f"#SBATCH --array=0-2\nS=(1 2 3)\n{LAUNCH} --data-path a --seed ${{S[${{SLURM_ARRAY_TASK_ID:-0}}]}}"
    )
    assert "DATA_SEED" in {each.name for each in cluster.convert(script).inputs}
    assert cluster.run(SLURM_ARRAY_TASK_ID="1", DATA_SEED="2").torchrun.environment["SEED"] == "2"
    submitted_as_array = cluster.convert(script.partition("\n")[2], output="other")
    assert "one-array-task" in [finding.code for finding in submitted_as_array.findings]


@pytest.mark.parametrize("target", ["deepspeed", "colossalai", "colossalai-gpc"])
def test_a_seed_that_is_not_known_is_required(cluster, target):
    conversion = cluster.convert(f"{LAUNCH} --data-path a --seed $SLURM_JOB_ID", target)
    assert {"SEED", "DATA_SEED"} <= {each.name for each in conversion.inputs}
