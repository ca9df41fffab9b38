"""The command line of ColossalAI's older releases."""

import argparse


def get_default_parser():
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", help="the job's config file")
    parser.add_argument("--host")
    parser.add_argument("--backend", default="nccl")
    for flags in (["--port"], ["--world_size"], ["--rank"], ["--local_rank", "--local-rank"]):
        parser.add_argument(*flags, type=int)
    return parser
