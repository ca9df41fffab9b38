"""LLaMA-Factory."""

from cfgx.translator.huggingface.front_end import TrainerFrontEnd


class LlamaFactory(TrainerFrontEnd):
    name = "llamafactory"
    title = "LLaMA-Factory"
    sequence_argument = "cutoff_len"


FRONT_END = LlamaFactory
