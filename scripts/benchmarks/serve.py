"""Load `cfgx serve` on loopback, with bad clients among the good, and watch its memory.

python scripts/benchmarks/serve.py [--clients 50] [--seconds 30]
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator

import httpx
import psutil

from cfgx.service.examples import examples

ENDLESS_SCRIPT = {"files": {"run.sh": "while true; do N=$((N + 1)); done\ntorchrun train.py --lr $N\n"}}


async def good_client(
    client: httpx.AsyncClient, number: int, end: float, answers: list[tuple[int, float]]
) -> None:
    offered = examples()
    for turn in itertools.count(number):
        if (start := time.monotonic()) > end:
            return
        example, route = offered[turn % len(offered)], ("convert", "check", "show")[turn // len(offered) % 3]
        # No two requests are the same, so a cache that only grows would show.
        files = {name: text + "\n" * (turn % 50) + " " * number for name, text in example.files.items()}
        body = {"files": files, "world_size": 8, **({"to": example.to} if route == "convert" else {})}
        response = await client.post(f"/api/{route}", json=body)
        answers.append((response.status_code, time.monotonic() - start))


async def bad_client(client: httpx.AsyncClient, end: float, outcomes: Counter[str]) -> None:
    async def endless_body() -> AsyncIterator[bytes]:
        while True:
            yield b" " * 65536

    while time.monotonic() < end:
        kinds = {
            "oversized": {"content": b" " * 3_000_000},
            "endless body": {"content": endless_body()},
            "endless script": {"json": ENDLESS_SCRIPT},
        }
        for kind, options in kinds.items():
            try:
                outcomes[f"{kind}: {(await client.post('/api/show', **options)).status_code}"] += 1
            except httpx.TransportError:
                outcomes[f"{kind}: connection closed"] += 1


async def load(url: str, pid: int, clients: int, seconds: float) -> bool:
    end, server = time.monotonic() + seconds, psutil.Process(pid)
    answers: list[tuple[int, float]] = []
    outcomes: Counter[str] = Counter()
    sizes = []
    async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as client:
        good = (good_client(client, number, end, answers) for number in range(clients))
        running = asyncio.gather(bad_client(client, end, outcomes), *good)
        for _ in range(6):
            await asyncio.sleep(seconds / 6)
            sizes.append(sum(each.memory_info().rss for each in (server, *server.children())) // 2**20)
        await running
    times = [taken for _, taken in answers]
    print(f"{clients} clients, {seconds:g} s: {dict(Counter(status for status, _ in answers))}")
    print(f"  answered in {statistics.median(times):.2f} s (median), {max(times):.2f} s at most")
    print(f"  bad inputs beside them: {dict(outcomes)}")
    print(f"  MB in the server and its workers, every {seconds / 6:.0f} s: {sizes}")
    return all(status == 200 for status, _ in answers) and not any(": 5" in each for each in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    command = [sys.executable, "-m", "cfgx", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[2]
            fine = asyncio.run(load(url, server.pid, options.clients, options.seconds))
        finally:
            server.terminate()
    raise SystemExit(not fine)


if __name__ == "__main__":
    main()
