import pytest

from cfgx.base.files import Files
from cfgx.base.values import Unknown
from cfgx.job.launch import find_launches
from cfgx.syntax.shell import evaluate

OTHERS = {
    "hosts": "a slots=8\n# b slots=8\nc slots=8\nd slots=8\n",
    "names": "a\nb\n",
    "acc.yaml": "num_machines: 2\nnum_processes: 16\n",
    "inner.sh": "#SBATCH --ntasks-per-node=8\nsrun python t.py --x 1\n",
}
SLURM = "#SBATCH --nodes=4\n#SBATCH --ntasks-per-node=2 # remark\n#SBATCH --gres=gpu:a100:8\n"


def launches(script, **given):
    files = Files({"job.sh": script, **OTHERS}, disk=False)
    return find_launches(evaluate(files.read("job.sh"), files, given))


@pytest.mark.parametrize(
    ("command", "launcher", "world"),  # A tuple holds the inputs of an unknown world size.
    [
        ("torchrun --nproc_per_node 8 --nnodes 2 @", "torchrun", 16),
        ("torchrun --standalone --nproc-per-node=4 @", "torchrun", 4),
        ("torchrun @", "torchrun", 1),
        ("torchrun --nnodes 1:4 --nproc_per_node 8 @", "torchrun", ()),
        ("torchrun --nnodes 2:2 --nproc_per_node 8 @", "torchrun", 16),
        ("export WORLD_SIZE=4; torchrun --nproc_per_node gpu @", "torchrun", ()),
        ("CUDA_VISIBLE_DEVICES=0,1 torchrun --nproc_per_node auto @", "torchrun", 2),
        ("torchrun $DISTRIBUTED_ARGS @", "torchrun", ("DISTRIBUTED_ARGS",)),
        ("torchrun --nproc_per_node 8 $MORE @", "torchrun", ("MORE",)),
        ("torchrun --nproc_per_node $G --nnodes $N @", "torchrun", ("N", "G")),
        ("torchrun --nproc_per_node 2 --no-python python -u @", "torchrun", 2),
        (
            "python3 -u -m torch.distributed.launch --use_env --nproc_per_node 2 @",
            "torch.distributed.launch",
            2,
        ),
        ("$PYTHON -m torch.distributed.run --nproc_per_node 2 @", "torch.distributed.run", 2),
        ("deepspeed @", "deepspeed", ()),
        ("deepspeed --num_gpus 4 @", "deepspeed", 4),
        ("deepspeed --num_nodes=2 --num_gpus=4 @", "deepspeed", 8),
        ("deepspeed --include localhost:0,2,3 @", "deepspeed", 3),
        ("deepspeed -i a:0,1@b:0 @", "deepspeed", 3),
        ("deepspeed --hostfile hosts @", "deepspeed", 24),
        ("deepspeed --hostfile hosts --num_nodes 2 @", "deepspeed", 16),
        ("deepspeed -H hosts --exclude a@c:0,1 @", "deepspeed", 14),
        ("deepspeed --hostfile gone --num_gpus 8 @", "deepspeed", ()),
        ("echo 'a slots=2' > h; deepspeed --hostfile h @", "deepspeed", 2),
        ("colossalai run --nproc_per_node 4 @", "colossalai", 4),
        ("colossalai run --nproc_per_node 4 --hostfile names @", "colossalai", 8),
        ("colossalai run --nproc_per_node 4 --host a,b,c @", "colossalai", 12),
        ("accelerate launch --multi_gpu --num_processes 4 @", "accelerate", 4),
        ("accelerate launch --config_file acc.yaml @", "accelerate", 16),
        ("mpirun --allow-run-as-root -mca a b -np 16 -x A=1 python @", "mpirun", 16),
        ("python @", "python", ()),
        ("./@", "python", ()),
        ("WORLD_SIZE=1; python @", "python", 1),
        ("other-run --nnodes 2 --nproc_per_node 2 @", "other-run", 4),
        ("$LAUNCHER @", "${LAUNCHER}", ("LAUNCHER",)),
        (SLURM + "srun -l python @", "srun", 8),
        (SLURM + "srun -N 2 --ntasks-per-node=8 python @", "srun", 16),
        (SLURM + "srun -n $T python @", "srun", ("T",)),
        (SLURM + "srun torchrun --nnodes $SLURM_NNODES --nproc_per_node gpu @", "torchrun", 32),
        (SLURM + 'srun --container-image i bash -c "cd /w; python @"', "srun", 8),
        (SLURM + "export C='torchrun --nnodes 3 @'; srun singularity exec i.sif bash -c '$C'", "torchrun", 3),
        ("sbatch --nodes=2 inner.sh", "srun", 16),
        (
            "time nohup env A=1 numactl -N 0 nsys profile -o o torchrun --nproc_per_node 2 @ > log &",
            "torchrun",
            2,
        ),
        ("exec uv run torchrun --nproc_per_node 2 @ 2>&1 | tee log", "torchrun", 2),
        ("conda run -n deepspeed torchrun --nproc_per_node 2 @", "torchrun", 2),
        ("docker run -e G=4 image bash -c 'deepspeed --num_gpus $G @'", "deepspeed", 4),
        ('ssh node "torchrun --nproc_per_node 2 @"', "torchrun", 2),
    ],
)
def test_launchers(command, launcher, world):
    (launch,) = launches(command.replace(" @", " t.py --x 1").replace("/@", "/t.py --x 1"))
    assert launch.launcher == launcher
    assert launch.script.value.endswith("t.py")
    assert [word.value for word in launch.arguments] == ["--x", "1"]
    assert (launch.world.inputs if isinstance(launch.world, Unknown) else launch.world) == world


@pytest.mark.parametrize(
    ("command", "script", "is_module"),
    [
        ("torchrun --nproc_per_node 2 -m pkg.train --x", "pkg.train", True),
        ("deepspeed --module pkg.train --x", "pkg.train", True),
        ("python -m pkg.train --x", "pkg.train", True),
        ("torchrun --nproc_per_node 2 $SCRIPT --x", "${SCRIPT}", False),
        ("torchrun $DIST_ARGS $SCRIPT --x", "${SCRIPT}", False),
        ("torchrun $DIST_ARGS $ROOT/t.py --x", "${ROOT}/t.py", False),
    ],
)
def test_scripts_and_modules(command, script, is_module):
    (launch,) = launches(command)
    assert (launch.script.shown, launch.is_module) == (script, is_module)
    assert [word.value for word in launch.arguments] == ["--x"]


@pytest.mark.parametrize(
    "command",
    [
        "cp t.py x",
        "python -c 'print(x)'",
        "python -m pip install deepspeed",
        "pip install deepspeed",
        "echo python t.py",
        "man python t.py",
    ],
)
def test_other_commands_are_no_launch(command):
    assert launches(command) == []


def test_the_world_size_knows_its_line():
    (launch,) = launches("\n#SBATCH -N 4\ntorchrun --nnodes $SLURM_NNODES --nproc_per_node 8 t.py")
    assert (launch.nodes, launch.ranks_per_node, launch.world_position.line) == (4, 8, 2)


def test_a_given_node_count_overrides_the_directive():
    assert launches(SLURM + "srun python t.py", SLURM_NNODES="1")[0].world == 2
