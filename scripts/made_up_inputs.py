"""python made_up_inputs.py SCRIPT ARGS: runs a public script, seeded, on made-up data and a tiny model.

It stands in for the packages and downloads that bring data, and for nothing that trains.
"""

import ast
import os
import random
import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import tokenizers
import torch
import transformers

WORDS = [f"w{n}" for n in range(59)]
SPECIAL = {f"{name}_token": f"<{name}>" for name in ("bos", "pad", "eos", "unk", "mask")}


class Rows(list):
    def filter(self, keep):
        return Rows(filter(keep, self))

    def map(self, change):
        return Rows(map(change, self))


def load_dataset(*_, split=None, **__):
    pick = random.Random(0)
    fields = ("text", "prompt", "chosen", "rejected")
    rows = Rows({name: " ".join(pick.choices(WORDS, k=10)) for name in fields} for _ in range(48))
    return rows if split else {"train": rows, "test": rows}


def tokenizer(*_, **__):
    vocabulary = {word: index for index, word in enumerate([*SPECIAL.values(), *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    made = transformers.PreTrainedTokenizerFast(tokenizer_object=words, name_or_path="tiny", **SPECIAL)
    made.model_input_names, made.save_vocabulary = ["input_ids", "attention_mask"], MagicMock()
    return made


def pictures(*_, **__):
    source = torch.Generator().manual_seed(0)
    labels = torch.randint(10, (128,), generator=source)
    return torch.utils.data.TensorDataset(torch.randn(128, 3, 32, 32, generator=source), labels)


def fire(function):
    def value(text):
        return ast.literal_eval(text) if text[0].isdigit() else text

    function(**{name[2:]: value(text) for name, text in (word.split("=") for word in sys.argv[1:])})


for name in ("datasets", "fire", "loguru", "sh", "torchvision", "torchvision.transforms", "pytz"):
    sys.modules[name] = MagicMock(load_dataset=load_dataset, Fire=fire, __spec__=None)
sys.modules["torchvision"].datasets.CIFAR10 = pictures
sys.modules["pytz"].timezone.return_value = None
sys.modules["sh"].git.log.return_value.stdout = sys.modules["sh"].git.diff.return_value.stdout = b""
transformers.AutoTokenizer.from_pretrained = tokenizer
if not torch.cuda.is_available():
    for name in ("set_device", "reset_peak_memory_stats", "synchronize"):
        setattr(torch.cuda, name, MagicMock())


def resize_and_seed(model, size, resize=transformers.PreTrainedModel.resize_token_embeddings):
    """Building a model in shards draws other random numbers, and DeepSpeed-Chat ends its build with this."""
    resize(model, size)
    torch.manual_seed(0)


transformers.PreTrainedModel.resize_token_embeddings = resize_and_seed
torch.manual_seed(0)
np.random.seed(0)
tiny = f"tiny{os.environ['RANK']}"
shape = {"hidden_size": 16, "ffn_dim": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
transformers.OPTForCausalLM(transformers.OPTConfig(vocab_size=64, **shape)).save_pretrained(tiny)
script = next(word for word in sys.argv[1:] if word.endswith(".py"))
sys.argv = [script, *(tiny if word == "TINY" else word for word in sys.argv[1:] if word != script)]
sys.path[:1] = [str(Path(script).parent.resolve()), os.getcwd()]
runpy.run_path(script, run_name="__main__")
