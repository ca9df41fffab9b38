"""The programs that make a setup module or a Megatron launch into a job that starts, from plain values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cfgx.codegen.launcher import Nodes, torchrun
from cfgx.codegen.python_file import PythonFile
from cfgx.codegen.shell import ShellScript, beside_script
from cfgx.codegen.versions import TODAY

TRAIN_FILE = "train.py"
LAUNCH_FILE = "launch.sh"


@dataclass(frozen=True, kw_only=True)
class TrainProgram:
    """What train.py needs to know. A value that is None is read from the environment, as JSON."""

    seed: int
    steps: str | None
    """Code, which may read `train_setup`."""
    micro_batch: str
    """Code, likewise."""
    sequence_length: int | None
    vocabulary: int | None
    knows_model: bool
    """Whether the setup module has a `build_model`."""
    model_inputs: Sequence[str] = ()
    """The keys of that file whose values are not known."""
    masks_tokens: bool = False
    """Whether the loss is a masked LM's."""
    orders_sentences: bool = False
    """Whether it has a sentence-order term too."""
    remarks: Sequence[str] = ()
    """Comment lines for the top of the file."""
    model_todo: Sequence[str] = ()
    """Comment lines for where a model that is not known must be built."""
    data_todo: Sequence[str] = ()
    """Comment lines for where the data is made."""

    def constants(self) -> dict[str, int | str | None]:
        return {
            "SEED": self.seed,
            "TRAIN_STEPS": self.steps,
            "MICRO_BATCH": self.micro_batch,
            "SEQ_LENGTH": self.sequence_length,
            "VOCAB_SIZE": self.vocabulary,
            **dict.fromkeys(key.upper() for key in self.model_inputs),
        }

    def required_inputs(self) -> list[str]:
        """The environment variables without which it does not start."""
        return [name for name, value in self.constants().items() if value is None]


def train_files(script: TrainProgram, nodes: Nodes) -> dict[str, str]:
    return {TRAIN_FILE: _train(script), LAUNCH_FILE: _launch(nodes)}


def _train(script: TrainProgram) -> str:
    file = PythonFile(TODAY.template("train/train"), local_modules=("train_setup",))
    file.remark(script.remarks)
    for name, code in script.constants().items():
        if code is None:
            file.required(name, "json")
        else:
            file.assign(name, str(code))
    file.choose(
        knows_model=script.knows_model,
        has_model_inputs=bool(script.model_inputs),
        masks_tokens=script.masks_tokens,
        orders_sentences=script.orders_sentences,
    )
    file.fill(
        model_inputs=[f"{key}={key.upper()}" for key in script.model_inputs],
        model_todo=script.model_todo,
        data_todo=script.data_todo,
    )
    file.define_all()
    return file.text()


def _launch(nodes: Nodes) -> str:
    remark = "" if nodes.number == 1 else " Run it on every node."
    return ShellScript(
        header=[f"# For {nodes.number * nodes.ranks_each} ranks.{remark}"],
        command=torchrun(nodes, beside_script(TRAIN_FILE), variables=False),
    ).render()
