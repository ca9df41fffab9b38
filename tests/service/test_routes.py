import json
import subprocess
import sys

import jsonschema
import pytest

from cfgx.service import models
from cfgx.service.examples import examples

UNEVEN = {"ds.json": '{"train_batch_size": 100, "train_micro_batch_size_per_gpu": 4}'}
LLAMA = examples()[0].files


@pytest.mark.parametrize("example", examples(), ids=lambda example: example.title)
def test_each_example_gives_the_files_of_the_command_line(client, written, example):
    request = {"files": example.files, "to": example.to, "world_size": example.world_size}
    facts = ("--world-size", str(example.world_size)) if example.world_size else ()
    answer = client.post("/api/convert", json=request).json()
    assert models.Converted(**answer).ok, answer["findings"]
    assert answer["verification"]["status"] == "not-run"
    contents = {path: text.encode() for path, text in answer["contents"].items()}
    assert contents == written(example.files, "--to", example.to, *facts)


@pytest.mark.parametrize(
    ("route", "request_", "arguments"),
    [
        ("show", {"files": UNEVEN, "world_size": 5}, "ds.json --world-size 5"),
        ("check", {"files": UNEVEN, "world_size": 8}, "ds.json --world-size 8"),
        ("check", {"files": {**UNEVEN, **LLAMA}, "world_size": 8}, ". --world-size 8"),
        ("diff", {"left": {"files": UNEVEN}, "right": {"files": LLAMA}}, f"ds.json {next(iter(LLAMA))}"),
        ("memory", {"files": LLAMA, "gpu": "a100-80g"}, f"{next(iter(LLAMA))} --gpu a100-80g"),
    ],
)
def test_a_route_answers_as_its_command_does(client, tmp_path, route, request_, arguments):
    for name, text in {**UNEVEN, **LLAMA}.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "cfgx", route, *arguments.split(), "--format", "json"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    answer = client.post(f"/api/{route}", json=request_).json()
    assert answer.pop("ok", True) == (printed.returncode == 0)
    assert answer == json.loads(printed.stdout)


def test_explain_knows_a_key_and_suggests_for_a_near_miss(client):
    assert "clip" in client.get("/api/explain", params={"key": "--clip-grad"}).text
    missed = client.get("/api/explain", params={"key": "NUM_MICRO_BATCHS"})
    assert missed.status_code == 422
    assert "NUM_MICRO_BATCHES" in missed.json()["findings"][0]["hint"]


def test_a_missing_fact_is_named(client):
    response = client.post("/api/convert", json={"files": UNEVEN, "to": "megatron"})
    assert response.status_code == 422
    assert models.Refusal(**response.json()).needs == ["--world-size"]


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("convert", b"{", 422),
        ("convert", b"\xff\xfe", 422),
        ("convert", b"[" * 100_000, 400),
        ("convert", {"files": {}, "to": "megatron"}, 422),
        ("convert", {"files": UNEVEN, "to": "nothing"}, 422),
        ("convert", {"files": UNEVEN, "to": "megatron", "verify": True}, 422),
        ("convert.zip", {"files": UNEVEN, "to": "megatron", "world_size": 8}, 422),
        ("show", {"files": UNEVEN, "path": "other.json"}, 422),
        ("show", {"files": UNEVEN, "world_size": 0}, 422),
        ("show", {"files": {"a\0b": "x"}}, 422),
        ("show", {"files": {"a.sh": "x" * 1_000_001}}, 413),
        ("check", {"files": UNEVEN, "select": ["nothing"]}, 422),
        ("memory", {"files": UNEVEN, "gpu": "abacus"}, 422),
        ("verify", {}, 405),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_a_finding(client, route, body, status):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = client.post(f"/api/{route}", content=content, headers={"content-type": "application/json"})
    assert response.status_code == status
    assert models.Refusal(**response.json()).findings[0].severity == "error"


def test_an_infinite_value_is_still_strict_json(client):
    files = {"ds.json": '{"train_batch_size": 8, "gradient_clipping": 1e999, "steps_per_print": 1e999}'}
    response = client.post("/api/convert", json={"files": files, "to": "megatron", "world_size": 8})
    assert json.loads(response.text, parse_constant=pytest.fail)["findings"]


@pytest.mark.parametrize(
    "route",
    ["open", "convert", "show", "diff", "compare", "check", "fix", "rescale", "memory", "explain", "catalog"],
)
def test_an_answer_is_as_openapi_describes_it(client, route):
    job = {"files": client.get("/api/catalog").json()["examples"][0]["files"]}
    bodies = {"convert": {**job, "to": "deepspeed"}, "rescale": {**job, "to_world_size": 16}}
    body = {"left": job, "right": job} if route in ("diff", "compare") else bodies.get(route, job)
    described = client.get("/openapi.json").json()
    ((method, operation),) = described["paths"][f"/api/{route}"].items()
    sent = {"json": body} if method == "post" else {"params": {"key": "lr"}}
    answer = client.request(method, f"/api/{route}", **sent)
    assert answer.status_code == 200
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(answer.json(), {**schema, "components": described["components"]})


def test_openapi_describes_each_route(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {f"/api/{name}" for name in ("convert", "show", "diff", "check", "memory", "explain")} <= set(
        paths
    )


def test_the_chart_draws_each_curve_that_is_known(client):
    answer = client.post("/api/convert", json={"files": LLAMA, "to": "deepspeed"}).json()
    assert answer["chart"].count("<polyline") == len(answer["curves"]) == 2
    unknown = {"ds.json": '{"train_batch_size": 32, "train_micro_batch_size_per_gpu": 4}'}
    answer = client.post("/api/convert", json={"files": unknown, "to": "deepspeed", "world_size": 8}).json()
    assert (answer["curves"], answer["chart"]) == ([None, None], "")
