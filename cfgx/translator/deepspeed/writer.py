"""Writes `ds_config.json`, and a setup module for what JSON cannot say."""

from __future__ import annotations

import json

from cfgx.translator.deepspeed.module_writer import CONFIG_FILE, honoured_masks, write_module
from cfgx.translator.ds_config import support
from cfgx.translator.ds_config.json_writer import write_config
from cfgx.translator.fallback import Fallback, fall_back
from cfgx.translator.model_config import write_model_config
from cfgx.translator.output import Output
from cfgx.translator.pytorch.model_code import stock_config
from cfgx.translator.pytorch.train_code import write_train
from cfgx.translator.read import SETUP_MODULE


def write(output: Output) -> None:
    write_model_config(output)
    fallback = _fit_layout(output)
    config, layout = write_config(output, fallback.why)
    module = write_module(output, config, layout)
    fallback.settle()
    write_train(output, module, honoured_masks(output))
    files = {CONFIG_FILE: json.dumps(config, indent=2) + "\n", SETUP_MODULE: module.render()}
    output.files = files | output.files


def _fit_layout(output: Output) -> Fallback:
    model = stock_config(output)
    missing = support.missing_layouts(output, model)
    stays_piped = output.plan.parallel.pipeline != 1 and "parallel.pipeline" not in missing
    return fall_back(
        output, missing, highest_stage=1 if stays_piped else support.highest_stage(output, model)
    )
