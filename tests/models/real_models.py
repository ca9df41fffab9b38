"""Builds models in the real frameworks, and prints how far they are apart. It runs in their environments.

`real_models.py megatron FOLDER` compares Megatron with Transformers 4 for each case in FOLDER/cases.json, and
leaves the weights and Megatron's results there. `real_models.py 5 FOLDER` holds Transformers 5 to those.
"""

import importlib.util
import json
import sys
import traceback
from pathlib import Path

import torch
import transformers

from cfgx.models.families import family_named
from cfgx.models.reading import read_architecture
from cfgx.models.weight_map import WeightMap

TOKENS = torch.randint(1, 100, (2, 32), generator=torch.Generator().manual_seed(0))
BATCH = {"input_ids": TOKENS, "attention_mask": torch.ones_like(TOKENS), "token_type_ids": TOKENS % 2}


def stock_model(case, folder):
    """From the config.json as a file, with what the written Python adds to it, if there is any."""
    (folder / "model").mkdir(parents=True, exist_ok=True)
    (folder / "model/config.json").write_text(json.dumps(case["config"]))
    config = transformers.AutoConfig.from_pretrained(folder / "model")
    model = getattr(transformers, family_named(config.model_type).class_name)(config)
    if "def complete_model" in case["code"]:
        (folder / "written.py").write_text(case["code"])
        spec = importlib.util.spec_from_file_location("written", folder / "written.py")
        written = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(written)
        written.complete_model(model)
    return model.eval()


def stock_results(model):
    """The logits, and what the loss has beyond their cross-entropy."""
    if "Bert" in type(model).__name__:
        output = model(**BATCH)
        return torch.cat([output.prediction_logits.flatten(), output.seq_relationship_logits.flatten()]), None
    output = model(TOKENS, labels=TOKENS, use_cache=False)
    own = torch.nn.functional.cross_entropy(output.logits[:, :-1].flatten(0, 1), TOKENS[:, 1:].flatten())
    return output.logits.flatten(), output.loss - own


def gaps(model, logits, balance):
    theirs, their_balance = stock_results(model)
    found = {"logits": (theirs - logits).abs().max().item(), "spread": logits.std().item()}
    return found | {
        "balance": balance,
        "their_balance": 0.0 if their_balance is None else their_balance.item(),
    }


def start_megatron():
    from cfgx.runtime.drivers import megatron

    megatron.prepare("cpu")
    from megatron.core import parallel_state, tensor_parallel

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel(create_gloo_process_groups=False)
    tensor_parallel.model_parallel_cuda_manual_seed(0)


def megatron_model(argv, is_bert):
    """From the flags as they are, with the kernels that need a GPU turned off."""
    from megatron.core.process_groups_config import ProcessGroupCollection
    from megatron.training import global_vars
    from megatron.training.models.gpt import GPTModelBuilder

    from cfgx.runtime.drivers.megatron import job, model_flags, objectives

    global_vars.unset_global_variables()
    no_dropout = ["--hidden-dropout", "0", "--attention-dropout", "0"]
    args, config = job.configure([*argv, *model_flags.PLAIN_KERNELS.split(), *no_dropout])
    groups = ProcessGroupCollection.use_mpu_process_groups()
    if is_bert:
        return args, objectives.bert_model(args, config.model.transformer, pg_collection=groups)
    config.model.vocab_size = config.model.vocab_size or args.vocab_size  # the tokenizer would give it
    return args, GPTModelBuilder(config.model).build_model(groups)


def with_megatron(case, folder):
    from megatron.core.transformer.moe import router

    from cfgx.runtime.drivers.megatron import objectives

    family, model = family_named(case["config"]["model_type"]), stock_model(case, folder)
    weights = {name: parameter.data for name, parameter in model.named_parameters()}
    for name, weight in weights.items():  # norms of 1 and biases of 0 would hide a wrong map
        weight.normal_(1.0 if weight.dim() == 1 and name.endswith("weight") else 0.0, 0.1)
    args, ours = megatron_model(case["argv"], family.fixed["family"] == "bert")
    architecture = read_architecture(case["config"]).completed()
    mapped = WeightMap(family, architecture, interleaved=args.rotary_interleaved, rotated=args.rotary_percent)
    used = dict.fromkeys(weights, 0)
    for name, parameter in ours.named_parameters():
        blocks = mapped.blocks(name)
        whole = torch.cat([block.of(weights) for block in blocks])
        assert whole.shape == parameter.shape, name
        parameter.data.copy_(whole)
        for block in blocks:
            used[block.name] += block.of(weights).numel()
    assert used == {name: weight.numel() for name, weight in weights.items()}

    # Megatron does not return its balancing losses. It hands each one to autograd here.
    losses, attach = [], router.MoEAuxLossAutoScaler.apply
    router.MoEAuxLossAutoScaler.apply = lambda value, loss: losses.append(loss.item()) or value
    logits = objectives.logits(ours, BATCH).detach()
    router.MoEAuxLossAutoScaler.apply = attach
    # A loss by the token is a sum, whose gradients are divided later.
    balance = sum(losses) / (TOKENS.numel() if args.calculate_per_token_loss else 1)
    torch.save((weights, logits, balance), folder / "megatron.pt")
    return gaps(model, logits, balance)


def in_transformers_5(case, folder):
    weights, logits, balance = torch.load(folder / "megatron.pt")
    family, model = family_named(case["config"]["model_type"]), stock_model(case, folder)
    theirs = {name: parameter.data.fill_(torch.nan) for name, parameter in model.named_parameters()}
    architecture = read_architecture(case["config"]).completed()
    for name, weight in weights.items():
        family.in_transformers_5(architecture, name).store(theirs, weight)
    model.config.save_pretrained(folder / "saved")
    return gaps(model, logits, balance) | {"saved": json.loads((folder / "saved/config.json").read_text())}


def main(side, folder):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if side == "megatron":
        start_megatron()
    found = {}
    for number, (name, case) in enumerate(json.loads((folder / "cases.json").read_text()).items()):
        try:
            found[name] = (with_megatron if side == "megatron" else in_transformers_5)(
                case, folder / str(number)
            )
        except Exception:
            found[name] = {"error": traceback.format_exc()}
    (folder / f"{side}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
