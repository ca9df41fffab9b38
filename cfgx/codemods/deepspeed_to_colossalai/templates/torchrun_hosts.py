"""Starts torchrun over ssh on each host of a host file, and takes the options of the deepspeed launcher.

Each line of the file is `HOST slots=GPUS`. Without the file, the job runs on this machine.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

EXPORTED = ("MLFLOW", "MV2", "NCCL", "PYTHON", "UCX")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-H", "--hostfile", default="/job/hostfile")
    parser.add_argument("-i", "--include", default="", help="such as worker-0@worker-1:0,2")
    parser.add_argument("-e", "--exclude", default="", help="in the same form")
    parser.add_argument("--num_nodes", type=int, default=-1)
    parser.add_argument("--num_gpus", type=int, default=-1)
    parser.add_argument("--master_addr")
    parser.add_argument("--master_port", default="29500")
    parser.add_argument("--ssh_port")
    parser.add_argument("--module", action="store_true")
    parser.add_argument("--force_multi", action="store_true", help="use ssh even for one host")
    parser.add_argument("--launcher", type=str.lower, choices=["pdsh"], help="has no effect")
    parser.add_argument("--no_ssh_check", "--no_local_rank", action="store_true", help="have no effect")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser.parse_args()


def read_hosts(path):
    hosts = {}
    for line in map(str.strip, Path(path).read_text().splitlines()):
        if line and not line.startswith("#"):
            found = re.match(r"(\S+)\s+slots=(\d+)", line)
            if not found or found[1] in hosts:
                sys.exit(f"{path}: expected `HOST slots=GPUS`, once for each host, but found: {line}")
            hosts[found[1]] = list(range(int(found[2])))
    return hosts


def named_gpus(hosts, text):
    named = {host: set() for host in hosts}
    for part in filter(None, text.split("@")):
        host, _, listed = part.partition(":")
        gpus = {int(each) for each in listed.split(",")} if listed else set(hosts.get(host, ()))
        if not gpus or not gpus <= set(hosts.get(host, ())):
            sys.exit(f"{part} is not among the hosts and GPUs: {hosts}")
        named[host] |= gpus
    return named


def choose_gpus(hosts, options):
    """The numbers of the GPUs to use on each host."""
    included, excluded = named_gpus(hosts, options.include), named_gpus(hosts, options.exclude)
    chosen = {}
    for host, gpus in hosts.items():
        kept = sorted((included[host] if options.include else set(gpus)) - excluded[host])
        if kept and len(chosen) != options.num_nodes:
            chosen[host] = list(range(options.num_gpus)) or kept
    if not chosen:
        sys.exit("no GPU is left to run on")
    return chosen


def local_gpus(options):
    visible = os.environ.pop("CUDA_VISIBLE_DEVICES", "")
    if options.num_nodes > 1:
        sys.exit(f"{options.num_nodes} nodes need a host file, and {options.hostfile} is not found")
    if options.num_gpus > 0:
        return list(range(options.num_gpus))
    if visible and not (options.include or options.exclude):
        return visible.split(",")
    import torch

    return choose_gpus({"localhost": list(range(torch.cuda.device_count()))}, options)["localhost"]


def remote_environment():
    """As under DeepSpeed, other variables reach the hosts through a file of NAME=VALUE lines."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(EXPORTED)}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, (os.getcwd(), variables.get("PYTHONPATH"))))
    for folder in (Path.home(), Path.cwd()):
        file = folder / os.environ.get("DS_ENV_FILE", ".deepspeed_env")
        lines = file.read_text().splitlines() if file.is_file() else ()
        for name, _, value in (line.partition("=") for line in lines if "=" in line):
            variables[name.strip()] = value.strip()
    return [f"{name}={value}" for name, value in variables.items()]


def torchrun(options, gpus, nodes, node_rank):
    return [
        f"CUDA_VISIBLE_DEVICES={','.join(map(str, gpus))}",
        *(sys.executable, "-m", "torch.distributed.run"),
        *(f"--nproc_per_node={len(gpus)}", f"--nnodes={nodes}", f"--node_rank={node_rank}"),
        *(f"--master_addr={options.master_addr}", f"--master_port={options.master_port}"),
        *["--module"] * options.module,
        *("--", options.script, *options.arguments),
    ]


def commands(options):
    """One for each host."""
    has_file = os.path.isfile(options.hostfile)
    hosts = choose_gpus(read_hosts(options.hostfile), options) if has_file else {"": local_gpus(options)}
    first = next(iter(hosts))
    if len(hosts) == 1 and not (has_file and options.force_multi):
        options.master_addr = "127.0.0.1"
        return [["env", *torchrun(options, hosts[first], 1, 0)]]
    ssh = ["ssh", *(("-p", options.ssh_port) if options.ssh_port else ())]
    if not options.master_addr:
        options.master_addr = subprocess.check_output([*ssh, first, "hostname -I"], text=True).split()[0]
    start = f"cd {shlex.quote(os.getcwd())} && exec env {shlex.join(remote_environment())}"
    # With a terminal, the ranks on a host stop when its ssh does.
    return [
        [*ssh, "-tt", host, f"{start} {shlex.join(torchrun(options, gpus, len(hosts), rank))}"]
        for rank, (host, gpus) in enumerate(hosts.items())
    ]


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    running = [subprocess.Popen(each, stdin=subprocess.DEVNULL) for each in commands(parse_options())]
    try:
        while True:
            statuses = [each.poll() for each in running]
            if any(statuses) or None not in statuses:
                return next(filter(None, statuses), 0)
            time.sleep(0.2)
    finally:
        for each in running:
            each.terminate()


if __name__ == "__main__":
    sys.exit(main())
