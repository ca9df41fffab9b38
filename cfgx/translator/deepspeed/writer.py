"""Writes `ds_config.json`, and a setup module for what JSON cannot say."""

from __future__ import annotations

import json

from cfgx.translator.deepspeed.module_writer import CONFIG_FILE, write_module
from cfgx.translator.ds_config.json_writer import write_config
from cfgx.translator.model_config import write_model_config
from cfgx.translator.output import Output
from cfgx.translator.read import SETUP_MODULE


def write(output: Output) -> None:
    write_model_config(output)
    config, layout = write_config(output)
    module = write_module(output, config, layout)
    files = {CONFIG_FILE: json.dumps(config, indent=2) + "\n", SETUP_MODULE: module}
    output.files = files | output.files
