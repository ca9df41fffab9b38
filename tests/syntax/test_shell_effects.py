"""What a launch gets after commands that change variables, the environment or files, or that may."""

import json

import pytest

from cfgx.base.files import Files
from cfgx.base.values import Unknown
from cfgx.syntax.shell import evaluate, find_written
from scripts.shell_differential.comparing import compare
from scripts.shell_differential.grammar import Grammar

FILES = {
    "ds.json": '{"steps": 2}',
    "big.json": '{"steps": 16}',
    "sub/ds.json": '{"steps": 4}',
    "job.env": "# this run\nLR=2e-4\n",
    "edit.py": "import json\njson.dump({}, open('ds.json', 'w'))\n",
    "count.py": "import json\nprint(json.load(open('ds.json')))\n",
}
UNKNOWN = object()


def launch(script):
    files = Files({**FILES, "job.sh": script}, disk=False)
    run = evaluate(files.read("job.sh"), files, {})
    return run, run.commands[-1]


def plain(word):
    return UNKNOWN if isinstance(word.value, Unknown) or word.condition is not None else word.value


@pytest.mark.parametrize(
    ("script", "rate"),
    [
        ("declare -u S; S=7b; case $S in 7B) LR=2e-4;; esac", "2e-4"),
        ("LR=1; pick() { local -n out=$1; out=2e-4; }; pick LR", "2e-4"),
        ("shopt -s nocasematch; case 7b in 7B) LR=2e-4;; esac", "2e-4"),
        ("case 7b-long in 7b*) LR=1;;& *-long) LR=2e-4;; esac", "2e-4"),
        ("export $(grep -v '^#' job.env | xargs)", "2e-4"),
        ("A=2e-4; export A=1 LR=$A", "2e-4"),
        ("export $(grep -v '^#' site.env | xargs)", UNKNOWN),
        ("source site.sh", UNKNOWN),
        ("LR=1; source site.sh", UNKNOWN),
        ("source site.sh; LR=2e-4", "2e-4"),
        ('LR=2e-4; source venv/bin/activate; eval "$(conda shell.bash hook)"', "2e-4"),
        ('LR=1; eval "$(settings)"', UNKNOWN),
        ("LR=1; nvidia-smi || LR=2", UNKNOWN),
        ("LR=1; trap 'LR=2' ERR", UNKNOWN),
        ("LR=1; set -k", UNKNOWN),
        ('#SBATCH -N 4\nif [ -n "$SLURM_JOB_ID" ]; then LR=$SLURM_NNODES; fi', "4"),
        ('#PBS -l select=2\n[ -z "$PBS_JOBID" ] || LR=2e-4', "2e-4"),
        ("#SBATCH --array=0-3\nLR=${SLURM_ARRAY_TASK_ID:-0}", UNKNOWN),
        ('[ -z "$SLURM_JOB_ID" ] || LR=2e-4', "1e-4"),
    ],
)
def test_variables(script, rate):
    assert plain(launch(script + "\ntorchrun train.py ${LR:-1e-4}")[1].words[-1]) == rate


@pytest.mark.parametrize(
    ("wrapper", "rate"),
    [
        ("docker run --rm image", None),
        ("docker run -e LR image", "1"),
        ("podman run --env=LR=3 image", "3"),
        ("docker run --env-file job.env image", "2e-4"),
        ("docker run -e LR=3 --env-file job.env image", "3"),
        ("docker run --env-file site.env image", UNKNOWN),
        ("docker run $OPTIONS image", UNKNOWN),
        ("docker run --rm $IMAGE", None),
        ("enroot start image", None),
        ("singularity exec --nv image.sif", "1"),
        ("singularity exec --cleanenv image.sif", None),
        ("APPTAINERENV_LR=3 apptainer exec -e image.sif", "3"),
        ("apptainer exec --env A=1,LR=3 image.sif", "3"),
        ("srun --container-image=image", "1"),
        ("srun --export=NONE", None),
        ("srun --export=ALL,A=1,LR=3", "3"),
        ("env -i", None),
        ("env -u LR", None),
        ("sudo", None),
        ("sudo -E", "1"),
        ("sudo --preserve-env=LR", "1"),
        ("ssh node", None),
    ],
)
def test_what_a_wrapper_passes_on(wrapper, rate):
    inner = "'torchrun train.py'" if wrapper.startswith("ssh") else "bash -c 'torchrun train.py'"
    for rest in ("torchrun train.py", inner):
        command = launch(f"export LR=1\n{wrapper} {rest}")[1]
        if "LR" in command.environment:
            assert plain(command.environment["LR"]) == rate
        else:
            assert (None if command.may_set("LR") is None else UNKNOWN) == rate


@pytest.mark.parametrize(
    ("script", "steps"),
    [
        ("ln -sf big.json ds.json", 16),
        ("cp sub/ds.json .", 4),
        ("cd sub; sed -i s/2/8/ ../ds.json; cd ..", 8),
        ("jq '.steps = 16' ds.json > t && mv t ds.json", 16),
        ("yq -i '.steps = 16' ds.json", 16),
        ("yq -i '.steps *= 8' ds.json", UNKNOWN),
        ("python - <<EOF\nopen('ds.json', 'w').write(text)\nEOF", UNKNOWN),
        ("python edit.py", UNKNOWN),
        ("retune --config=ds.json", UNKNOWN),
        ("cp /site/ds.json .", UNKNOWN),
        ("git checkout other", UNKNOWN),
        ("[ -d /data ] && sed -i s/2/8/ ds.json", UNKNOWN),
        ("[ -d /data ] && cd sub", UNKNOWN),
        ("ln -sf big.json ds.json; sed -i s/16/8/ big.json", UNKNOWN),
        ("python count.py ds.json; diff ds.json big.json; git log; cp ds.json $OUT/ds.json", 2),
        ("python train.py ds.json; deepspeed other.py ds.json", 2),
    ],
)
def test_configs(script, steps):
    run, command = launch(script + "\ndeepspeed train.py ds.json")
    name = command.words[-1]
    written = find_written(command.written, name, command.folder)
    text = written.text if written else FILES[run.locate(name, command.folder)]
    assert (UNKNOWN if written and written.holes else json.loads(text)["steps"]) == steps


def test_generated_scripts_have_no_wrong_value_and_are_mostly_known():
    results = [compare(Grammar(f"0/{number}").case()) for number in range(80)]
    assert [wrong for _, wrong in results if wrong] == []
    known, unknown = (
        sum(counts["arguments", each] for counts, _ in results) for each in ("known", "unknown")
    )
    assert known > 2 * unknown


@pytest.mark.parametrize("seed", ["5/4616", "5/4923"])
def test_an_export_without_a_value_and_a_copy_from_an_undecided_name(seed):
    assert not compare(Grammar(seed).case())[1]
