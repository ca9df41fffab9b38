"""Builds a job's model and a changed job's, and says whether they agree. Runs in a framework's environment.

`python -m scripts.model_sweeping.real SIDE` answers request.json in the working folder with answer.json.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import os
import re
import sys
import warnings
import zlib
from pathlib import Path

import torch

from cfgx.runtime.drivers.dropout import DropoutWatch
from cfgx.runtime.drivers.protocol import Refused

TOLERANCE = 1e-5
# Another random stream gives a tensor of a few hundred numbers another spread. Changed values are 2x apart.
SPREAD_TOLERANCE = 0.25
HIDDEN, END = 48, 99
# No small number is among them, so no padding token is.
TOKENS = torch.randint(10, END, (2, 32), generator=torch.Generator().manual_seed(0))
TOKENS[:, 12] = END
ORDER = torch.tensor([0, 1])


class Observer:
    """What a model starts from, and what it computes from weights that depend on their names alone."""

    def __init__(self):
        self._model = None
        self._dropout = DropoutWatch(HIDDEN)
        self._dropout.turn_off()
        self._dropout.follow(lambda: self._model.named_modules())

    def observe(self, model, step):
        self._model, self._dropout.rates = model.train(), {}
        weights = dict(model.named_parameters())
        shapes = {name: (weight.shape, weight.requires_grad) for name, weight in weights.items()}
        spreads = {name: weight.data.square().mean().sqrt().item() for name, weight in weights.items()}
        for name, weight in weights.items():
            mean = 1.0 if weight.dim() == 1 and name.endswith("weight") else 0.0
            weight.data.normal_(mean, 0.1, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        logits, loss = step(model)
        loss.backward()
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights.values()]
        numbers = {"logits": logits, "loss": loss, "gradients": torch.cat([g.flatten() for g in gradients])}
        for weight in weights.values():  # the watch keeps each module
            weight.grad, weight.data = None, weight.new_empty(0)
        return shapes, spreads, self._dropout.rates, {key: each.detach() for key, each in numbers.items()}


def judge(base, changed):
    (shapes, spreads, dropout, numbers), (new_shapes, new_spreads, new_dropout, new_numbers) = base, changed
    if shapes != new_shapes:
        return "differs", "parameters"
    for name, ours in numbers.items():
        if not (gap := (ours.float() - new_numbers[name].float()).abs().max().item()) < TOLERANCE:
            return "differs", f"{name} by {gap:.1g}"
    if dropout != new_dropout:
        return "differs", "dropout"
    for name, spread in spreads.items():
        is_large = shapes[name][0].numel() >= 200 or not (spread and new_spreads[name])
        if is_large and abs(spread - new_spreads[name]) > SPREAD_TOLERANCE * max(spread, new_spreads[name]):
            return "differs", f"initial spread of {name}"
    return "agrees", ""


def reason(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:160]


class TransformersSide:
    def __init__(self):
        import transformers

        transformers.logging.set_verbosity(50)
        self._library, self._observer = transformers, Observer()

    def describe(self, configs):
        saved = {
            name: json.loads(self._library.AutoConfig.for_model(**config).to_json_string())
            for name, config in configs.items()
        }
        common = json.loads(self._library.PretrainedConfig().to_json_string(use_diff=False))
        return {"saved": saved, "common": common}

    def answer(self, base, jobs):
        unchanged = self._run(base["job"])
        for job in jobs:
            try:
                changed = self._run(job)
            except Exception as error:
                yield "refused", reason(error)
            else:
                yield judge(unchanged, changed)

    def _run(self, config):
        Path("config.json").write_text(json.dumps(config))
        config = self._library.AutoConfig.from_pretrained("config.json")
        is_bert = "bert" in config.model_type
        auto = self._library.AutoModelForPreTraining if is_bert else self._library.AutoModelForCausalLM

        def step(model):
            more = {"token_type_ids": TOKENS % 2, "next_sentence_label": ORDER} if is_bert else {}
            output = model(input_ids=TOKENS, labels=TOKENS, **more)
            losses = [at for at in range(2) if output[at].dim() == 0]  # a balancing loss comes second
            return output[len(losses)], output[0]

        torch.manual_seed(0)
        return self._observer.observe(auto.from_config(config, torch_dtype=torch.float32), step)


class MegatronSide:
    _MASKS = ("reset_position_ids", "reset_attention_mask", "eod_mask_loss", "create_attention_mask")
    # What else decides the labels or the loss function.
    _OF_THE_LOSS = re.compile(r"inter_document|^sft$|^fim_data$|^logits_load_dir$")

    def __init__(self):
        from tests.models.real_models import start_megatron

        start_megatron()
        from megatron.core.extensions import transformer_engine
        from megatron.training.models import gpt

        self._observer = Observer()
        sources = [
            path.read_text() for path in Path(transformer_engine.__file__).parent.glob("transformer_e*")
        ]
        sources.append(inspect.getsource(gpt._te_or_local_layer_spec))
        self._read_by_engine = set(
            re.findall(r"(?:config|transformer|cfg)(?:\.|, *['\"])(\w+)", "".join(sources))
        )

    def describe(self, _configs):
        from megatron.core.transformer import MLATransformerConfig
        from megatron.training import argument_utils
        from megatron.training.models.bert import BertModelConfig
        from megatron.training.models.gpt import GPTModelConfig

        from cfgx.runtime.drivers.megatron import flags

        actions = [each for each in flags.parser()._actions if not isinstance(each, argparse._HelpAction)]
        classes = (MLATransformerConfig, GPTModelConfig, BertModelConfig)
        read = {field.name for each in classes for field in dataclasses.fields(each)}
        builders = (
            argument_utils.core_transformer_config_from_args,
            argument_utils._apply_yarn_config_from_args,
            argument_utils.gpt_config_from_args,
            argument_utils.bert_config_from_args,
            argument_utils._model_config_kwargs_from_args,
        )
        read |= set(re.findall(r"args(?:\.|, ['\"])(\w+)", "".join(map(inspect.getsource, builders))))
        dests = {each.dest for each in actions}
        return {
            "flags": sorted({each.option_strings[0] for each in actions}),
            "read": sorted(dest for dest in dests if dest in read or self._is_of_the_loss(dest)),
        }

    def answer(self, base, jobs):
        from cfgx.runtime.drivers.megatron.model_flags import PLAIN_KERNELS

        is_bert, plain = base["name"] == "bert", PLAIN_KERNELS.split()
        stated = self._state(base["job"], is_bert)
        unchanged = self._run([*plain, *base["job"]], is_bert)
        not_run = _apart(stated, self._state([*plain, *base["job"]], is_bert)) | self._read_by_engine
        for job in jobs:
            try:
                fields = _apart(stated, self._state(job, is_bert))
                verdict = judge(unchanged, self._run([*plain, *job], is_bert)) if fields else ("unread", "")
            except Refused as error:
                yield "refused", reason(error)
            except (Exception, SystemExit) as error:
                yield "unbuilt", reason(error)
            else:
                if losses := [name for name in fields if self._OF_THE_LOSS.search(name)]:
                    verdict = "differs", losses[0]
                elif verdict[0] == "agrees" and fields & not_run:
                    verdict = "unbuilt", f"a GPU's kernels read {', '.join(sorted(fields & not_run))}"
                yield verdict

    def _is_of_the_loss(self, dest):
        return dest.startswith(self._MASKS) or self._OF_THE_LOSS.search(dest)

    def _configure(self, argv, is_bert):
        from megatron.training import argument_utils, arguments, global_vars
        from megatron.training.models.bert import BertModelConfig
        from megatron.training.vocab_utils import build_tokenizer_and_pad_vocab_size

        global_vars.unset_global_variables()
        for name in [name for name in os.environ if name.startswith("NVTE_")]:  # the last model set them
            del os.environ[name]
        sys.argv = ["pretrain.py", *argv]
        args = arguments.parse_and_validate_args()
        model = argument_utils.model_config_from_args(
            args, model_config_cls=BertModelConfig if is_bert else None
        )
        config = argument_utils.pretrain_cfg_container_from_args(args, model)
        global_vars.set_run_config(config)
        if args.tokenizer_type != "NullTokenizer":
            raise FileNotFoundError("the tokenizer needs its files")
        build_tokenizer_and_pad_vocab_size(config.tokenizer, args.make_vocab_size_divisible_by, 1)
        argument_utils.resolve_tokenizer_vocab_size(config)
        return args, model

    def _state(self, argv, is_bert):
        """All that the model and the loss are made from, on a machine with a GPU and Transformer Engine."""
        from cfgx.runtime.drivers.megatron import cluster, job

        with cluster.pretend(1), job.refusals():
            args, model = self._configure(argv, is_bert)
        of_loss = {name: value for name, value in vars(args).items() if self._is_of_the_loss(name)}
        state = vars(model) | vars(model.transformer) | of_loss | {"transformer": None}
        return {name: re.sub(r" at 0x\w+", "", repr(value)) for name, value in state.items()}

    def _run(self, argv, is_bert):
        from megatron.core import tensor_parallel
        from megatron.core.datasets.gpt_dataset import _get_ltor_masks_and_position_ids
        from megatron.core.process_groups_config import ProcessGroupCollection
        from megatron.training.losses import language_model_loss
        from megatron.training.models.gpt import GPTModelBuilder

        from cfgx.runtime.drivers.megatron import objectives

        torch.manual_seed(0)
        tensor_parallel.model_parallel_cuda_manual_seed(0)
        args, config = self._configure(argv, is_bert)
        groups = ProcessGroupCollection.use_mpu_process_groups()
        if is_bert:
            model = objectives.bert_model(args, config.transformer, pg_collection=groups)
        else:
            model = GPTModelBuilder(config).build_model(groups)
        logits = []
        model.output_layer.register_forward_hook(
            lambda _layer, _input, output: logits.append(output[0].clone())
        )

        def step(model):
            if is_bert:
                output = model(TOKENS, torch.ones_like(TOKENS), TOKENS % 2, TOKENS)
                return logits[0], objectives._bert_loss(TOKENS % 3 == 0, ORDER, output)[0]
            switches = [getattr(args, name, args.create_attention_mask_in_dataloader) for name in self._MASKS]
            mask, scored, positions = _get_ltor_masks_and_position_ids(TOKENS[0], END, *switches)
            mask = None if mask is None else mask[None]
            output = model(TOKENS, positions.expand_as(TOKENS), mask, labels=TOKENS.roll(-1, 1))
            total, count, _ = language_model_loss(scored.repeat(len(TOKENS)), output)
            if not args.calculate_per_token_loss:
                return logits[0], total / count
            # Megatron divides these gradients after the backward pass.
            for weight in model.parameters():
                weight.register_hook(lambda gradient: gradient / count)
            return logits[0], total - (total - total / count).detach()

        return self._observer.observe(model, step)


def _apart(a, b):
    return {name for name in a.keys() | b.keys() if a.get(name) != b.get(name)}


def main(side):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    request = json.loads(Path("request.json").read_text())
    framework = MegatronSide() if side == "megatron" else TransformersSide()
    with contextlib.redirect_stdout(io.StringIO()):
        if "configs" in request:
            answer = framework.describe(request["configs"])
        else:
            answer = [each for base in request["bases"] for each in framework.answer(base, base["changed"])]
    Path("answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1])
