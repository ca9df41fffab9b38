"""A request reaches neither the server's files nor its environment, and cannot hold it up."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import anyio
import httpx
import pytest

from cfgx.api.reading import read_checked
from cfgx.base.files import Files
from cfgx.reference.examples import example_texts
from cfgx.service.app import create_app
from cfgx.service.workers import Limits, Workers
from tests.service.conftest import SECRET

FLAGS = (
    "torchrun --nproc_per_node 1 pretrain_gpt.py --train-iters 9 --lr-decay-style cosine --micro-batch-size"
)
INITIALIZE = "import deepspeed, json, os\n{}\ndeepspeed.initialize(model=model, config={})\n"
SMALL = {"files": {"ds.json": '{"train_batch_size": 8}'}}
ROUTES = {"open": {}, "show": {}, "check": {}, "fix": {}}
ROUTES |= {"convert": {"to": "deepspeed"}, "rescale": {"to_world_size": 2}}
FROM_FILES = [
    {"run.sh": f"source FOLDER/site.sh\n{FLAGS} $SIZE\n"},
    {"run.sh": f". ./site.sh\n{FLAGS} $SIZE\n"},
    {"run.sh": "deepspeed train.py --deepspeed_config FOLDER/ds.json\n"},
    {"train.py": INITIALIZE.format("from site_values import SIZE", '{"train_batch_size": SIZE}')},
    {"train.py": INITIALIZE.format("", 'json.load(open("FOLDER/ds.json"))')},
]
FROM_THE_PROCESS = [
    {"run.sh": f"{FLAGS} $SIZE --save $PWD/$(pwd)/$HOME\n"},
    {"train.py": INITIALIZE.format("", '{"train_batch_size": int(os.environ["SIZE"])}')},
    {"train.py": INITIALIZE.format("", '{"train_batch_size": 1, "csv_monitor": {"job_name": __file__}}')},
]


def aimed(files, server):
    return {name: text.replace("FOLDER", str(server.folder)) for name, text in files.items()}


@pytest.mark.parametrize("files", FROM_FILES)
def test_the_command_line_would_read_these_files(server, files, monkeypatch):
    monkeypatch.chdir(server.folder)
    reading = read_checked(next(iter(files)), Files(aimed(files, server)), None, 1, None, None)
    assert SECRET in str(reading.to_json())


@pytest.mark.parametrize("files", FROM_FILES + FROM_THE_PROCESS)
@pytest.mark.parametrize(("route", "more"), ROUTES.items())
def test_the_text_of_a_request_leads_nowhere_else(client, server, files, route, more):
    response = client.post(f"/api/{route}", json={"files": aimed(files, server), "world_size": 1, **more})
    assert response.status_code in (200, 422)
    assert SECRET[:4] not in response.text
    assert "FOLDER" in str(files) or server.folder.name not in response.text


@pytest.mark.parametrize("field", ["path", "model"])
def test_a_field_cannot_name_a_file_of_the_server(client, server, field):
    response = client.post("/api/show", json={**SMALL, field: str(server.folder / "ds.json")})
    assert response.json()["findings"][0]["code"] == "no-such-file"


@pytest.mark.parametrize("route", ["fix", "rescale"])
def test_an_edit_does_not_read_the_server_s_file_of_the_same_name(client, server, route):
    text = '{"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 2, "gradient_cliping": 1}'
    files = {str(server.folder / "ds.json"): text}
    answer = client.post(f"/api/{route}", json={"files": files, "world_size": 1, **ROUTES[route]}).json()
    assert f"-{text}" in answer["diff"]
    assert SECRET not in str(answer)


def test_a_fix_that_would_search_the_disk_is_left_to_the_command_line(client):
    answer = client.post("/api/fix", json={"files": example_texts("stories/2-offload-optimizer")}).json()
    (found,) = (each for each in answer["findings"] if each["code"] == "offload-optimizer")
    assert "cfgx check --fix" in found["hint"]
    assert answer["contents"] == {}


def test_an_endless_body_and_an_endless_script_are_refused_while_others_are_served(client, server):
    def stream_for_ever():
        address = urlsplit(server.url)
        with socket.create_connection((address.hostname, address.port)) as connection:
            connection.sendall(b"POST /api/show HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
            with pytest.raises(ConnectionError):
                for _ in range(10_000):
                    connection.sendall(b"10000\r\n" + b" " * 0x10000 + b"\r\n")

    endless = {"files": {"run.sh": f"while true; do N=$((N + 1)); done\n{FLAGS} $N\n"}}
    with ThreadPoolExecutor(10) as pool:
        streaming = pool.submit(stream_for_ever)
        looping = pool.submit(client.post, "/api/show", json=endless)
        others = list(pool.map(lambda _: client.post("/api/show", json=SMALL).status_code, range(16)))
    streaming.result()
    assert looping.result().status_code == 422
    assert others == [200] * 16
    assert client.post("/api/show", content=b" " * 2_000_001).status_code == 413


def test_a_body_that_stalls_is_refused():
    async def stalling():
        yield b"{"
        await anyio.sleep_forever()

    async def post():
        transport = httpx.ASGITransport(create_app(Limits(seconds=0.05)))
        async with httpx.AsyncClient(transport=transport, base_url="http://cfgx") as client:
            return await client.post("/api/show", content=stalling())

    assert anyio.run(post).status_code == 408


@pytest.mark.parametrize(
    ("limits", "work", "argument", "status", "said"),
    [
        (Limits(seconds=0.5), time.sleep, 3600, 422, b"more than 0.5 s"),
        (Limits(seconds=60), bytearray, 2 << 30, 422, b"more memory"),
        (Limits(waiting=0), dict, (), 429, b"busy"),
    ],
)
def test_work_beyond_a_limit_is_stopped_and_the_next_request_is_answered(
    limits, work, argument, status, said
):
    async def both():
        return await Workers(limits).run(work, argument), await Workers(Limits(seconds=60)).run(dict, ())

    refused, following = anyio.run(both)
    assert refused.status == status
    assert said in refused.body
    assert following == (200, b"{}")
