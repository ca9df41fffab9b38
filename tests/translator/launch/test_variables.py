"""What a source's lines and variables become, as real bash runs both scripts."""

import os

import pytest

import cfgx
from cfgx.cli.running import run
from cfgx.runtime.drivers.catalog import drivers, recipes
from cfgx.translator.dialects import DIALECTS, TARGETS

LAUNCH = "torchrun --nproc_per_node 2 pretrain_gpt.py FLAGS"
SAME_MEANING = {
    "quotes and order": """
        A=1; export X="$A 'a' \\$b"; A=2
        export Y='$A' Z=$A\\ $HOME  # a comment
        export PATH=$PATH:/opt/bin
        LD_LIBRARY_PATH=/opt/lib
    """,
    "branches": """
        if [ -n "$SITE" ]; then rm -f nothing; export X=site
        elif [[ $HOME == /x* ]]; then :; else export X=other; fi
        case "$SITE" in a|b) Y=ab ;; c) echo c ;; *) Y=rest ;; esac
        export Y
        [ -z "$SITE" ] || export Z=$(echo "$SITE" | tr a-z A-Z)
    """,
    "loops and functions": """
        for part in a b; do X="$X:$part"; done
        export X
        join() { local IFS=,; echo "$*"; }
        export Y=$(join 1 2 "$SITE")
        prepare() { touch nothing; export Z=$SITE.z; }
        prepare
    """,
    "sourced files": "source site.sh\n. ./messy.sh\nexport Z=$X$Y",
    "its own place": 'cd "$(dirname "$0")/sub"\nexport X=$(pwd -P)\nunset HOME',
    "a prefix": "export X=1\nX=2 Y=$SITE \\",
    "all exported": "set -a\nX=1\nset +a\nY=2",
}


@pytest.mark.parametrize("site", ["", "b"])
@pytest.mark.parametrize("lines", SAME_MEANING.values(), ids=SAME_MEANING)
def test_the_job_gets_the_environment_that_the_source_got(cluster, lines, site):
    cluster.write("site.sh", "export X=secret$SITE")
    cluster.write("messy.sh", "rm -f nothing\nexport Y=y$SITE")
    cluster.write("sub/file", "")
    cluster.convert(f"{lines.rstrip()}\n{LAUNCH} --mock-data")
    ours, theirs = (cluster.run(script=script, SITE=site).torchrun for script in ("out/launch.sh", "run.sh"))
    for name in ("X", "Y", "Z", "PATH", "LD_LIBRARY_PATH", "HOME"):
        if name != "LD_LIBRARY_PATH" or name in theirs.environment:
            assert ours.environment.get(name) == theirs.environment.get(name), name
    assert os.path.realpath(ours.folder) == os.path.realpath(theirs.folder)
    assert "secret" not in cluster.text


PATHS = {
    "default": ('D=${DATA:-data/a}\nLAUNCH --data-path "$D"', [], {"DATA": "my data"}),
    "inline": ('LAUNCH --data-path="${DATA:-data}/a b"', [], {"DATA": "x"}),
    "blend": ('ARGS="--data-path $BLEND"\nLAUNCH $ARGS', [], {"BLEND": "0.7 a 0.3 b"}),
    "array": ('B=(0.7 "${ROOT:-r}/a" 0.3 b)\nLAUNCH --data-path "${B[@]}"', [], {"ROOT": "my root"}),
    "test": ('if [ -z "$D" ]; then D=data/a; fi\nLAUNCH --data-path $D', [], {"D": "x"}),
    "arguments": ("A=$1; shift; B=${1:-b}\nLAUNCH --data-path $A/$B", ["x"], {}),
    "inline argument": ('LAUNCH --data-path "$2"', ["x", "y z"], {}),
    "changed later": ('D=${DATA:-a}; ARGS="--data-path $D"; D=b\nLAUNCH $ARGS', [], {"DATA": "x"}),
    "eval": ("CMD=\"LAUNCH --data-path '${D:-a}_text'\"\neval $CMD", [], {"D": "x"}),
    "function": ('main() { local d=$1; LAUNCH --data-path "$d"; }\nmain "${D:-a}"', [], {"D": "x y"}),
    "working folder": ("srun bash -c \"cd /; LAUNCH --data-path '$PWD/a'\"", [], {}),
    "home": ("LAUNCH --data-path ~/a", [], {}),
    "options": (
        "D=a\nwhile [ $# -gt 0 ]; do case $1 in --data) D=$2; shift 2 ;; *) exit 2 ;; esac; done\n"
        'LAUNCH --data-path "$D"',
        ["--data", "x y"],
        {},
    ),
    "options by key": (
        "N=1\nwhile [ $# -gt 0 ]; do key=$1; case $key in --data) D=$2; shift ;;\n"
        "--seed) N=$2; shift ;; esac\n"
        'shift; done\nLAUNCH --data-path "${D:-a}" --seed $N',
        ["--data", "x", "--seed", "1"],
        {},
    ),
    "getopts": (
        'D=a\nwhile getopts d: o; do case $o in d) D=$OPTARG ;; esac; done\nLAUNCH --data-path "$D"',
        ["-d", "x"],
        {},
    ),
}


@pytest.mark.parametrize("target", ["deepspeed", "megatron"])
@pytest.mark.parametrize(("script", "arguments", "variables"), PATHS.values(), ids=PATHS)
def test_a_path_stays_a_variable(cluster, script, arguments, variables, target):
    def data(call):
        words = [part for word in call.words for part in (word.split("=", 1) if word[0] == "-" else [word])]
        rest = [*words[words.index("--data-path") + 1 :], "--"]
        return rest[: next(index for index, word in enumerate(rest) if word.startswith("--"))]

    cluster.convert(script.replace("LAUNCH", LAUNCH), target)
    ours = cluster.run(*arguments, "--stop-at-step", "3", **variables).torchrun
    assert data(ours) == data(cluster.run(*arguments, script="run.sh", **variables).torchrun)
    assert ours.words[-2:] == ["--stop-at-step", "3"]
    assert not set(arguments) & {"--data", "-d"} & set(ours.words)


def test_a_missing_argument_stops_the_job_and_a_given_one_is_the_default(cluster):
    script = f"SAVE=$1\nDATA=$2\n{LAUNCH} --data-path $DATA --save $SAVE"
    assert [each.name for each in cluster.convert(script).inputs] == ["DATA"]
    assert "DATA: give it as argument 2" in cluster.run("--stop-at-step", "1").errors
    assert cluster.run(DATA="x").torchrun.after("--data-path") == "x"
    assert "$1 does not set --save" in cluster.run("saved", "x").errors
    cluster.convert(script, values={"1": "saved", "2": "it's"})
    assert cluster.run().torchrun.after("--data-path") == "it's"
    assert cluster.run("saved", "x").torchrun.after("--data-path") == "x"


FIXED = {
    "value": ("LAUNCH --seed ${SEED:-5}", "SEED", "5"),
    "computed": ("N=${N:-2}; SEED=$((N * 3))\nLAUNCH --seed $SEED", "N", "2"),
    "flag": ('if [ "${SWIGLU:-0}" = 1 ]; then A="--swiglu"; else A=""; fi\nLAUNCH $A', "SWIGLU", "0"),
    "size and path": (
        "S=${S:-7}; case $S in 7) F=64 ;; *) F=128 ;; esac\n"
        "LAUNCH --ffn-hidden-size $F --data-cache-path c$S",
        "S",
        "7",
    ),
    "ranks": ("torchrun --nproc_per_node ${GPUS:-2} pretrain_gpt.py FLAGS", "GPUS", "2"),
}


@pytest.mark.parametrize(("script", "name", "value"), FIXED.values(), ids=FIXED)
def test_a_variable_whose_value_is_now_fixed_is_not_ignored(cluster, script, name, value):
    cluster.convert(script.replace("LAUNCH", LAUNCH) + " --data-path a")
    cluster.convert(source="out", target="megatron", output="again")
    for written in ("out/launch.sh", "again/launch.sh"):
        assert cluster.run(script=written).status == cluster.run(script=written, **{name: value}).status == 0
        run = cluster.run(script=written, **{name: "1"})
        assert (run.status, run.calls) == (1, [])
        assert f"--set {name}=VALUE" in run.errors


def test_a_variable_of_a_written_config_is_not_ignored(cluster):
    cluster.write("train.py", "import deepspeed\nengine, *_ = deepspeed.initialize(args=args, model=model)")
    cluster.convert(
        """
        CONFIG=${RUN:-.}/ds.json
        cat > $CONFIG <<END
        {"train_batch_size": ${BATCH:-8},
         "optimizer": {"type": "AdamW", "params": {"lr": 0.001, "weight_decay": 0}}}
        END
        deepspeed --include localhost:2,3 train.py --deepspeed_config $CONFIG
        """,
        values={"run.steps": "9"},
    )
    assert cluster.run(BATCH="16").status == 1
    assert cluster.run(RUN="elsewhere").torchrun.environment["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert not os.path.exists("ds.json")


def test_a_variable_that_the_sources_program_read_is_not_ignored(cluster):
    cluster.write(
        "train.py",
        """
        import os, deepspeed
        optimizer = {"type": "AdamW", "params": {"lr": float(os.getenv("LR", "0.1")), "weight_decay": 0}}
        engine, *_ = deepspeed.initialize(model=model, config={"train_batch_size": 8, "optimizer": optimizer})
        """,
    )
    cluster.convert("deepspeed --num_gpus 2 train.py", values={"run.steps": "9", "LR": "0.2"})
    assert (cluster.run(LR="0.2").status, cluster.run(LR="0.3").status) == (0, 1)
    cluster.convert(values={"run.steps": "9"})
    assert "$LR does not set" in cluster.run(LR="0.3").errors


def test_a_written_jobs_own_variable_works_on_in_the_same_dialect(cluster):
    cluster.convert(f"{LAUNCH} --mock-data", "huggingface", output="first")
    cluster.convert(source="first", target="huggingface")
    assert "mine.py" in cluster.run(TRAIN_SCRIPT="mine.py").torchrun.words


def test_a_variable_that_only_turns_on_reporting_stops_nothing(cluster):
    cluster.convert(f'A=""\nif [ -n "$KEY" ]; then A="--wandb-project p"; fi\n{LAUNCH} --mock-data $A')
    run = cluster.run(KEY="hidden")
    assert (run.status, run.errors) == (0, "In this job, $KEY does not set --wandb-project.\n")


def test_nothing_that_is_carried_writes_or_deletes(cluster):
    cluster.write("saved/weights", "old")
    cluster.write("clean.sh", "rm -rf saved\nexport FROM_FILE=1")
    conversion = cluster.convert(f"""
        OUTPUT_DIR=saved
        rm -rf $OUTPUT_DIR
        source clean.sh
        mkdir -p $OUTPUT_DIR/logs cache
        export WANDB_DIR=$OUTPUT_DIR/logs HF_HOME=cache OUTPUT_DIR
        export STAMP=$(date | tee saved/stamp) EDITED=$(sed -i s/old/new/ saved/weights)
        export LISTED=$(find saved -delete) CODED=$(python -c "open('saved/weights', 'w')")
        if touch saved/lock; then export LOCKED=1; fi
        trap 'rm -rf saved' EXIT
        echo started > saved/log
        {LAUNCH} --mock-data --save $OUTPUT_DIR 2>&1 | tee saved/log
        cp run.sh saved
    """)
    environment = cluster.run().torchrun.environment
    assert (os.listdir("saved"), (cluster.folder / "saved/weights").read_text()) == (["weights"], "old")
    assert environment["OUTPUT_DIR"] == f"{cluster.folder}/out/output"
    assert (environment["FROM_FILE"], environment["HF_HOME"], "WANDB_DIR" in environment) == (
        "1",
        "cache",
        False,
    )
    lines = {row.position.line for row in conversion.ledger if row.position and not row.keys}
    assert lines >= {2, 4, 5, 6, 7, 8, 9, 10, 11, 12}


def test_a_run_stays_out_of_the_folder_that_the_sources_variable_names(cluster):
    cluster.convert(f'source /missing/site.sh\n{LAUNCH} --mock-data --save "${{OUTPUT_DIR:-saved}}"')
    assert cluster.run(OUTPUT_DIR="new").torchrun.environment["OUTPUT_DIR"] == f"{cluster.folder}/new"
    for variables in ({"OUTPUT_DIR": "saved/new"}, {"OUTPUT_DIR": "old", "SOURCE_OUTPUT_DIR": "./old/"}):
        run = cluster.run(**variables)
        assert (run.status, run.calls) == (1, [])
        assert "is in the source's checkpoint folder" in run.errors


def test_other_text_stays_text(cluster):
    name = "a $(touch made) 'b'\ntouch made"
    script = f"""
        #SBATCH --job-name=$(touch made)
        strange '$(touch made)' "line
        touch made"
        export X=$(dirname "$0")
        {LAUNCH} --data-path "${{D:-a}}"'$(touch made)"`touch made`' --seed ${{S:-5}}
    """
    cluster.convert(script, source=f"{name}.sh", output=name, values={"D": "`touch made`;"})
    call = cluster.submit(script=f"{name}/launch.sh", SUBMITTED="").torchrun
    assert call.after("--data-path") == '`touch made`;$(touch made)"`touch made`'
    assert not os.path.exists("made")


def test_the_sources_way_to_number_its_nodes_stays(cluster):
    cluster.convert(
        "torchrun --nnodes 2 --nproc_per_node 2 --node_rank $RANK --master_addr ${CHIEF:-10.0.0.1} "
        "--master_port 6000 pretrain_gpt.py FLAGS --mock-data"
    )
    call = cluster.run(RANK="1").torchrun
    assert list(map(call.after, ("--node_rank", "--master_addr", "--master_port"))) == [
        "1",
        "10.0.0.1",
        "6000",
    ]
    assert "NODE_RANK" in cluster.run().errors


def test_convert_ends_with_the_command_that_starts_the_job(cluster, capsys):
    cluster.write("job/data/a.idx", "")
    cluster.write("job/run.sh", f"{LAUNCH} --data-path data/a")
    run(["convert", "--to", "deepspeed", "job/run.sh", "-o", "my out", "--no-verify"])
    assert "Start it with: cd job && bash '../my out/launch.sh'" in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("name", ["train.py", "ds_config.json", "requirements.txt", "launch.sh"])
def test_force_replaces_no_file_of_the_job(cluster, name):
    cluster.write(name, "{}" if name == "ds_config.json" else "A=1")
    uses = "" if name == "requirements.txt" else f"tool --file={name}"
    cluster.write("run.sh", f"{uses}\n{LAUNCH} --mock-data")
    with pytest.raises(cfgx.CfgxError, match="its own source"):
        cfgx.convert("run.sh", "deepspeed", output=".", force=True, verify=False)
    assert sorted(os.listdir()) == sorted([name, "run.sh"])


@pytest.mark.parametrize("target", TARGETS)
def test_requirements_pin_what_the_environment_has(cluster, target):
    cluster.convert(f"{LAUNCH} --data-path a", target, allow=["data"])
    text = (cluster.folder / "out/requirements.txt").read_text()
    pins = {word for word in text.split() if "==" in word}
    recipe = {package for step in recipes()[drivers()[target].environment].steps for package in step.packages}
    assert pins <= recipe
    assert {pin.partition("==")[0] for pin in pins} >= {
        "torch",
        "megatron-core",
        DIALECTS[target].distribution,
    }
    assert ("Transformer Engine" in cluster.text) == (target == "megatron")


def test_what_runs_in_the_background_has_a_row_and_sets_nothing(cluster):
    cluster.convert(
        """
        export CACHE=cache/a LEVEL=1
        export LEVEL=2 &
        module load cuda &
        mkdir -p cache/a &
        torchrun --nproc_per_node 2 pretrain_gpt.py FLAGS --data-path data/a 2>&1 | tee log &
        wait
        """
    )
    run = cluster.run()
    assert run.torchrun.environment["LEVEL"] == "1"
    assert not run.of("module")
    assert (cluster.folder / "cache/a").is_dir()
    fates = {name: cluster.rows[name].fate for name in ("module", "mkdir", "&")}
    assert fates == {"module": "inert", "mkdir": "equivalent", "&": "equivalent"}
