"""A client may send a byte that is not UTF-8 as Python's escape for it."""

import io
import json
import zipfile
from pathlib import Path

import pytest

SCRIPT = (Path(__file__).parents[2] / "examples/megatron/pretrain_llama_7b.sh").read_text()
FILES = {"run.sh": SCRIPT.replace("data/", "donn\udce9es/") + "# \ud800\n"}


def post(client, route, **fields):
    body = json.dumps({"files": FILES, **fields})
    return client.post(f"/api/{route}", content=body, headers={"content-type": "application/json"})


@pytest.mark.parametrize("route", ["show", "check", "memory"])
def test_the_job_is_read(client, route):
    assert post(client, route).status_code == 200


def test_the_archive_holds_the_same_bytes(client):
    reply = post(client, "convert.zip", to="megatron")
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("launch.sh"))
        assert b"donn\xe9es/corpus_text_document" in archive.read(name)
