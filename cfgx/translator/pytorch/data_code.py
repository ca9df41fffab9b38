"""The data code of a written train.py."""

from cfgx.translator.output import Output
from cfgx.translator.pytorch.module import WrittenModule

ALL_MASKS = ("shift_labels", "position_ids", "attention_mask")


def write_data(module: WrittenModule, masks: tuple[str, ...] = ALL_MASKS) -> None:
    module.output.require("build_datasets()", None, "the data is in the source's own code")


def data_arguments(output: Output) -> list[str]:
    return []
