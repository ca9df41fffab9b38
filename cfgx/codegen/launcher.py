"""The torchrun command that starts a written job, and the nodes that its ranks are spread over."""

from typing import NamedTuple

USUAL_PORT = "29500"
USUAL_NODE = 8
"""The GPUs of a node, where the job does not say."""


class Nodes(NamedTuple):
    """Equally filled nodes."""

    number: int
    ranks_each: int

    def assignments(self) -> list[str]:
        """The statements that a `torchrun` command with variables needs before it."""
        return [f"NNODES={self.number}", f"GPUS_PER_NODE={self.ranks_each}"]


class NodeHints(NamedTuple):
    """What bash prints where a job on several nodes lacks NODE_RANK or MASTER_ADDR."""

    rank: str = "from 0 on each node"
    address: str = "the host of node 0"


_HINTS = NodeHints()


def fill_nodes(world: int, most: int = USUAL_NODE) -> Nodes:
    """The fewest nodes that share `world` ranks equally, with at most `most` on each."""
    each = next(size for size in range(most, 0, -1) if world % size == 0)
    return Nodes(world // each, each)


def keep_nodes(world: int, stated: int | None) -> Nodes:
    """Nodes of the stated size where `world` ranks fill them, and else of the usual size."""
    return fill_nodes(world, stated if stated and world % stated == 0 else USUAL_NODE)


class Torchrun(list[str]):
    """The lines of a torchrun command, with the parts from which it is rebuilt inside a source's wrappers."""

    def __init__(self, nodes: Nodes, counts: str, rank: str, meeting: str, program: str) -> None:
        super().__init__(filter(None, [f"torchrun {counts}", rank, meeting, program]))
        self.nodes = nodes
        self.counts = counts
        self.rank = rank
        self.meeting = meeting
        self.program = program


def torchrun(nodes: Nodes, program: str, variables: bool = True, hints: NodeHints = _HINTS) -> Torchrun:
    """The lines of the command, for a `ShellScript`.

    Args:
        nodes: On one node, NODE_RANK and MASTER_ADDR have defaults. On several, they are required.
        program: Shell text: the program, with any program that runs it.
        variables: Whether to name the variables of `nodes.assignments()`, or to write the numbers out.
        hints: The texts for the two required variables.
    """
    number, each = ('"$NNODES"', '"$GPUS_PER_NODE"') if variables else nodes
    rank, address = ("-0", "-localhost") if nodes.number == 1 else (f"?{hints.rank}", f"?{hints.address}")
    return Torchrun(
        nodes,
        f"--nnodes {number} --nproc_per_node {each}",
        f'--node_rank "${{NODE_RANK:{rank}}}"',
        f'--master_addr "${{MASTER_ADDR:{address}}}" --master_port "${{MASTER_PORT:-{USUAL_PORT}}}"',
        program,
    )
