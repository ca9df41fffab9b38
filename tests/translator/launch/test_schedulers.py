"""Headers, srun, mpirun and containers, as real bash runs what is written."""

import os

import pytest

from cfgx.translator.dialects import TARGETS

SLURM = """
    #!/bin/bash
    #SBATCH --nodes=2  # two of them
    #SBATCH --ntasks-per-node=1
    #SBATCH --gres=gpu:a100:4
    #SBATCH -p long --output=logs/%j.out
    module load cuda/12.4
    export NCCL_IB_HCA=mlx5
    DATA=${DATA:-data/a}
    HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
    srun --label torchrun --nnodes "$SLURM_NNODES" --nproc_per_node 4 --rdzv_backend c10d \\
        --rdzv_endpoint "${HEAD}-ib:6001" pretrain_gpt.py FLAGS --data-path "$DATA" --save checkpoints
"""
PER_RANK = """
    #!/bin/bash
    #SBATCH -N 2 -n 8
    #SBATCH --cpus-per-task=6
    #SBATCH --gpus-per-task=1
    #SBATCH --gpu-bind=closest
    #SBATCH --output=train.log
    export MASTER_PORT=6002 WORLD_SIZE=$SLURM_NTASKS
    srun --cpu-bind=cores bash -c 'export RANK=$SLURM_PROCID CUDA_VISIBLE_DEVICES=$SLURM_LOCALID
        export CACHE=/tmp/$SLURM_NODEID
        python pretrain_gpt.py FLAGS --data-path data/a'
"""


def ranks(run):
    assert run.status == 0, run.errors
    flags = ("--node_rank", "--nnodes", "--nproc_per_node", "--master_addr", "--master_port")
    return [tuple(map(call.after, flags)) for call in run.of("torchrun")]


@pytest.mark.parametrize("target", TARGETS)
def test_a_submitted_copy_starts_each_node_with_the_sources_environment(cluster, target):
    conversion = cluster.convert(SLURM, target, allow=["data"])
    assert conversion.start == "sbatch out/launch.sh"
    assert cluster.text.split("\n")[1:5] == [line.strip() for line in SLURM.split("\n")[2:6]]
    run = cluster.submit("--stop-at-step", "3", DATA="my data")
    assert ranks(run) == [(node, "2", "4", "node0-ib", "6001") for node in "01"]
    assert [call.words for call in run.of("module")] == [["load", "cuda/12.4"]]
    assert "--label" in run.of("srun")[0].words
    for call in run.of("torchrun"):
        assert f"{cluster.folder}/out/train.py" in call.words
        assert (call.after("--data-path"), call.words[-2:]) == ("my data", ["--stop-at-step", "3"])
        assert call.environment["NCCL_IB_HCA"] == "mlx5"
        assert call.environment["OUTPUT_DIR"] == f"{cluster.folder}/out/output"


def test_the_copy_finds_a_folder_that_was_moved_and_does_without_scontrol(cluster):
    cluster.convert(SLURM)
    assert f"{cluster.folder}/out/train.py" in cluster.submit(SUBMITTED="").of("torchrun")[0].words
    os.rename("out", "moved on")
    call = cluster.submit(script="moved on/launch.sh").of("torchrun")[0]
    assert f"{cluster.folder}/moved on/train.py" in call.words


def test_another_allocation_stops_the_job(cluster):
    cluster.convert(SLURM)
    run = cluster.submit(SLURM_JOB_NUM_NODES="3")
    assert (run.status, run.of("srun")) == (1, [])
    assert "SLURM_JOB_NUM_NODES='2'" in run.errors


def test_a_task_for_each_rank_becomes_one_for_each_node(cluster):
    cluster.convert(PER_RANK)
    assert cluster.header == [
        "#SBATCH -N 2 --ntasks=2",
        "#SBATCH --cpus-per-task=24",
        "#SBATCH --gpus-per-task=4",
    ]
    run = cluster.submit()
    assert ranks(run) == [(node, "2", "4", "node0", "6002") for node in "01"]
    assert run.of("srun")[0].words[:5] == [
        *("--nodes=2", "--ntasks=2", "--ntasks-per-node=1", "--cpus-per-task=24", "bash")
    ]
    environment = run.of("torchrun")[1].environment
    assert environment["CACHE"] == "/tmp/1"
    assert not environment.keys() & {"RANK", "WORLD_SIZE", "CUDA_VISIBLE_DEVICES"}
    assert cluster.rows["export CUDA_VISIBLE_DEVICES"].fate == "manual"
    assert cluster.rows.keys() >= {"#SBATCH --gpu-bind", "#SBATCH --output", "srun --cpu-bind", "export RANK"}


@pytest.mark.parametrize(("world", "nodes", "gpus"), [(16, "4", "4"), (2, "1", "2")])
def test_the_header_follows_another_rank_count(cluster, world, nodes, gpus):
    cluster.convert(SLURM, to_world_size=world)
    assert (f"--nodes={nodes}" in cluster.header[0], cluster.header[2]) == (
        True,
        f"#SBATCH --gres=gpu:a100:{gpus}",
    )
    assert [each[:3] for each in ranks(cluster.submit())] == [
        (str(n), nodes, gpus) for n in range(int(nodes))
    ]


def test_srun_is_added_where_the_source_reached_its_nodes_in_another_way(cluster):
    cluster.convert("""
        #!/bin/bash
        #SBATCH --nodes=2
        deepspeed --num_nodes 2 --num_gpus 2 --hostfile hosts pretrain_gpt.py FLAGS --mock-data
    """)
    assert ranks(cluster.submit()) == [(node, "2", "2", "node0", "29500") for node in "01"]


def test_a_script_that_submits_another(cluster):
    cluster.write(
        "job.slurm", "#!/bin/bash\n#SBATCH -N 2\n#SBATCH -t 60\nexport B=$A-b\nsrun bash node.sh $1"
    )
    cluster.write(
        "node.sh",
        """
        export HOST=$(hostname)-$SLURM_NODEID
        DATA=$1
        torchrun --nnodes 2 --nproc_per_node 2 --node_rank $SLURM_NODEID \\
            pretrain_gpt.py FLAGS --data-path $DATA
        """,
    )
    conversion = cluster.convert('export A=a\nsbatch --qos=high --comment="$WHY" job.slurm ${CORPUS:-data/a}')
    assert cluster.header == ["#SBATCH -N 2", "#SBATCH -t 60", "#SBATCH --qos=high"]
    assert conversion.start == "sbatch out/launch.sh"
    assert [row.fate for row in conversion.ledger if "--comment" in row.setting] == ["manual"]
    call = cluster.submit(CORPUS="other").of("torchrun")[1]
    assert (call.after("--data-path"), call.environment["B"]) == ("other", "a-b")
    assert call.environment["HOST"].endswith("-1")


def test_pbs_and_mpirun(cluster):
    conversion = cluster.convert("""
        #!/bin/bash
        #PBS -l select=2:ngpus=4:mpiprocs=4
        #PBS -o train.log
        cd "$PBS_O_WORKDIR"
        mpirun -np 8 -npernode 4 -x NCCL_DEBUG python pretrain_gpt.py FLAGS --mock-data
    """)
    assert (conversion.start, cluster.header) == (
        "qsub out/launch.sh",
        ["#PBS -l select=2:ngpus=4:mpiprocs=1"],
    )
    cluster.write("nodes", "first\nsecond\n")
    run = cluster.submit(PBS_O_WORKDIR=str(cluster.folder), PBS_NODEFILE="nodes", OUTPUT_DIR="runs")
    assert ranks(run) == [(node, "2", "4", "first", "29500") for node in "01"]
    assert " ".join(run.of("mpirun")[0].words[:8]) == "-np 2 --map-by ppr:1:node --bind-to none -x NCCL_DEBUG"
    assert run.of("torchrun")[1].environment["OUTPUT_DIR"] == f"{cluster.folder}/runs"


CONTAINERS = {
    "docker": ('docker run --gpus all -v "$SCRATCH:/data" image', "docker", "--volume"),
    "apptainer": ('apptainer exec --cleanenv --bind "$SCRATCH:/data" image.sif', "apptainer", "--bind"),
    "pyxis": ('--container-image=image --container-mounts="$SCRATCH:/data"', "srun", "--container-mounts"),
}


def in_container(words):
    return f"""
        #!/bin/bash
        #SBATCH --nodes=2
        VENV=${{VENV:-/opt/venv}}
        srun {words} bash -c "export INSIDE='$VENV'/bin; module load \\$INSIDE &&
            torchrun --nnodes 2 --nproc_per_node 2 --node_rank \\$SLURM_PROCID \\
            pretrain_gpt.py FLAGS --data-path /data/a"
    """


@pytest.mark.parametrize(("words", "program", "flag"), CONTAINERS.values(), ids=CONTAINERS)
def test_a_container_sees_the_written_folder_and_the_run(cluster, words, program, flag):
    cluster.convert(in_container(words))
    run = cluster.submit(SCRATCH="/my scratch", VENV="/my venv", OUTPUT_DIR="runs")
    assert ranks(run) == [(node, "2", "2", "node0", "29500") for node in "01"]
    mounts = ",".join(run.of(program)[0].words).replace(f"{flag}=", "").split(",")
    paths = (cluster.folder / "out", cluster.folder / "runs")
    assert set(mounts) >= {"/my scratch:/data", *(f"{path}:{path}" for path in paths)}
    assert paths[1].is_dir()
    assert run.of("torchrun")[1].environment["OUTPUT_DIR"] == str(paths[1])
    assert [call.words for call in run.of("module")] == [["load", "/my", "venv/bin"]] * 2
    assert cluster.rows["image"].fate == "manual"


@pytest.mark.parametrize(
    "script", [SLURM, PER_RANK, *(in_container(each[0]) for each in CONTAINERS.values())]
)
def test_a_written_job_converts_again_without_piling_up(cluster, script):
    def calls(folder):
        run = cluster.submit(script=f"{folder}/launch.sh", SCRATCH="/scratch")
        assert run.status == 0, run.errors
        return [(call.program, " ".join(call.words).replace(f"/{folder}", "/")) for call in run.calls]

    cluster.convert(script, output="one")
    lines = cluster.text.count("\n")
    cluster.convert(source="one/launch.sh", target="megatron", output="two")
    cluster.convert(source="two", output="three")
    assert cluster.text.count("\n") <= lines + 10
    assert calls("three") == calls("one")
