"""The page, used in both browsers. Each wait is for something that the page shows."""

import json
import shlex
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from cfgx.service.examples import examples
from tests.service.conftest import serving
from tests.service.user import CONTROL, DESKTOP, DOWN, ENTER, PHONE, User
from tests.service.webdriver import PATIENCE, browser_session

pytestmark = pytest.mark.browser
CONFIG = (
    '{\n  "train_batch_size": 64,\n  "train_micro_batch_size_per_gpu": 4,\n  "bf16": {"enabled": true}\n}'
)
SCRIPT = "deepspeed --num_gpus 2 train.py --deepspeed_config ds_config.json\n"
SHAPE = '{"model_type": "llama", "num_hidden_layers": 6, "hidden_size": 512, "num_attention_heads": 8}'
(LLAMA,) = examples()[0].files.values()
DECOUPLED = LLAMA.replace("--swiglu", "--swiglu --decoupled-lr 1e-3")
FROM_MEGATRON, FROM_DEEPSPEED = "Megatron to ColossalAI", "DeepSpeed to Megatron"
TABS = "#source-tabs button"
# For what uses no part of a browser that the other tests leave out. It saves CI's time.
in_one_browser = pytest.mark.parametrize("browser", ["chromium"], indirect=True)
WORLD_SIZE = '[name="--world-size"]'


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a server that does not give up on a request because the machine is busy."""
    with serving(tmp_path_factory.mktemp("served"), PATIENCE) as server:
        yield server.url


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    with browser_session(request.param, tmp_path_factory.mktemp("profile")) as session:
        yield User(session, tmp_path_factory.mktemp("downloads"))


@pytest.fixture
def user(browser, address):
    browser.arrive(address)
    yield browser
    assert browser.faults() == []


@contextmanager
def relayed(address):
    """The same service on another port, which is closed afterwards. A second server would cost seconds."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            answer = client.request(self.command, self.path, content=body, headers=self.headers.items())
            self.send_response(answer.status_code)
            self.send_header("content-type", answer.headers["content-type"])
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = relay

    with (
        httpx.Client(base_url=address, timeout=PATIENCE, trust_env=False) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay,
    ):
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_port}"
        relay.shutdown()


def load_example(user, title):
    user.click("#examples button", title)
    return user.verdict()


def switch_to(user, task):
    user.click("#tasks a", task)
    user.wait_for_text("#tasks [aria-current]", task)
    return user.verdict()


def can_download(user):
    return user.ask("all('#copy, #download, #download-all').map((button) => !button.disabled)")


def test_a_pasted_script_is_used_with_the_config_and_the_model_that_are_dropped_on_it(user):
    user.paste(SCRIPT)
    user.drop({"ds_config.json": CONFIG})
    assert user.verdict().startswith("Converted.")
    assert "4 micro x 8 accum x 2 data = 64" in user.text("#summary")
    user.drop({"config.json": SHAPE})
    assert user.verdict().startswith("Converted.")
    assert "6 layers, hidden 512" in user.text("#summary")
    assert "Read pasted as a deepspeed job, with ds_config.json" in user.text("#scope")


@in_one_browser
def test_a_file_that_the_job_does_not_use_is_named_and_can_be_renamed_or_removed(user):
    user.paste(SCRIPT)
    user.drop({"zero.json": CONFIG.encode("utf-16"), "weights.bin": b"\0\1"})
    assert user.verdict() == "A fact is missing."
    assert "Not used: zero.json" in user.text("#scope")
    assert "weights.bin was left out" in user.text("#notice")
    assert user.texts('[name="deepspeed_config"] option') == ["choose", "pasted", "zero.json"]
    user.type("#file-name", "ds_config.json" + ENTER)
    assert user.verdict().startswith("Converted.")
    user.drop({"other.json": CONFIG})
    assert "Some of your files were not used" in user.verdict()
    user.click("#remove")
    assert "not used" not in user.verdict()
    assert user.texts(TABS) == ["pasted", "ds_config.json"]


def test_dropped_files_replace_an_example_but_a_model_config_completes_it(user):
    load_example(user, FROM_DEEPSPEED)
    user.drop({"config.json": SHAPE})
    user.verdict()
    assert "6 layers, hidden 512" in user.text("#summary")
    load_example(user, FROM_DEEPSPEED)
    user.drop({"start.sh": SCRIPT, "ds_config.json": CONFIG})
    user.verdict()
    assert user.texts(TABS) == ["ds_config.json", "start.sh"]
    assert "x 2 data = 64" in user.text("#summary")


def test_a_misspelling_is_named_and_the_corrected_text_holds_over_the_answer(user):
    user.paste(LLAMA.replace("--micro-batch-size", "--micro-bacth-size"))
    assert user.run() == "A fact is missing."
    assert "--micro-bacth-size" in user.text("#findings")
    user.type('[name="batch.micro"]', "8" + ENTER)
    assert "warning" in user.verdict()
    assert "8 micro" in user.text("#summary")
    user.retype("bacth", "batch")
    assert user.run() == "Converted."
    assert "2 micro" in user.text("#summary")
    assert "bacth" not in user.text("body")
    assert user.text("#questions") == ""


def test_accepted_differences_and_ranks_do_not_carry_over_to_another_job(user):
    user.paste(DECOUPLED)
    user.choose("#to", "colossalai")
    user.click("#findings button", "Accept this difference")
    assert user.verdict().startswith("Converted. Training differs in 1 accepted setting.")
    user.type("#world", "16")
    user.paste(DECOUPLED.replace("1e-3", "2e-3"))
    assert user.value("#world") == ""
    assert user.text("#output") == ""
    assert "errors" in user.run()
    user.click("#findings button", "Accept this difference")
    assert user.verdict().startswith("Converted.")
    user.choose("#to", "deepspeed")
    assert "errors" in user.verdict()
    user.type("#world", "16")
    user.paste(CONFIG)
    assert user.run() == "A fact is missing."


def test_json_that_is_pasted_over_an_example_is_read_as_json_and_alone(user):
    load_example(user, FROM_DEEPSPEED)
    user.paste(CONFIG)
    assert user.texts(TABS) == ["pasted"]
    user.type("#file-name", "ds.json" + ENTER)
    user.verdict()  # an answer that arrives later would move the next button
    user.click("#new-file")
    assert user.texts(TABS) == ["ds.json", "pasted"]
    user.click("#remove")
    user.verdict()
    assert user.texts(TABS) == ["ds.json"]
    assert user.run() == "A fact is missing."
    assert user.ask("document.activeElement.name") == "--world-size"
    user.press("8", ENTER)
    user.verdict()
    assert "4 micro x 2 accum x 8 data = 64" in user.text("#summary")


def test_a_config_is_found_without_its_folder_and_in_a_dropped_folder(user):
    script = SCRIPT.replace("ds_config.json", "configs/ds_config.json")
    user.drop({"run.sh": script, "ds_config.json": CONFIG})
    assert user.verdict().startswith("Converted.")
    assert "ds_config.json stands for configs/ds_config.json" in user.text("#scope")
    user.click("#ledger button", "ds_config.json:3")
    selected = "one('#source').value.slice(one('#source').selectionStart, one('#source').selectionEnd)"
    assert user.ask(selected) == CONFIG.splitlines()[2]
    configs = {"ds_config.json": CONFIG.replace("64", "32")}
    folder = {"scripts": {"go.sh": script}, "configs": configs, ".git": {"a.sh": SCRIPT}, "w.bin": b"\0"}
    user.drop({"project": folder})
    assert user.verdict().startswith("Converted.")
    assert user.texts(TABS) == ["configs/ds_config.json", "scripts/go.sh"]
    assert "x 2 data = 32" in user.text("#summary")


def test_work_survives_a_reload_and_going_back_and_an_example_can_be_undone(user, address):
    user.paste(CONFIG)
    user.type("#world", "4")
    user.reload()
    assert (user.value("#source"), user.value("#world")) == (CONFIG, "4")
    user.visit(f"{address}/style.css")
    user.go_back()
    assert (user.value("#source"), user.value("#world")) == (CONFIG, "4")
    load_example(user, FROM_MEGATRON)
    user.click("#undo")
    user.verdict()
    assert (user.value("#source"), user.value("#world")) == (CONFIG, "4")
    assert "x 4 data = 64" in user.text("#summary")
    user.click("#redo")
    assert user.value("#source") == LLAMA


def test_an_edit_during_or_after_a_conversion_makes_the_result_stale(user):
    load_example(user, FROM_MEGATRON)
    assert all(can_download(user))
    user.retype("3e-4", "4e-4")
    assert "stale" in user.verdict()
    assert not any(can_download(user))
    # The next requests are held back until the edit has been made.
    hold = "((real) => window.fetch = async (...sent) => (await held, real(...sent)))(fetch)"
    user.ask(f"void (window.held = new Promise((go) => (window.release = go)), {hold})")
    user.click("#run")
    assert user.text("#status") == "Converting…"
    user.retype("4e-4", "5e-4")
    user.ask("release()")
    user.wait_for_text("#summary", "lr 0.0004")
    assert "stale" in user.verdict()
    assert not any(can_download(user))
    assert user.run() == "Converted."
    assert all(can_download(user))


def test_arrow_keys_change_the_target_and_keep_the_focus(user):
    user.paste(CONFIG)
    user.focus("#to")
    for target in ("deepspeed", "colossalai"):
        user.press(DOWN)
        assert user.verdict() == "A fact is missing."
        assert (user.value("#to"), user.ask("document.activeElement.id")) == (target, "to")
    assert (user.value("#world"), user.value(WORLD_SIZE)) == ("", "")


def test_a_download_with_the_server_stopped_says_so(browser, address):
    with relayed(address) as url:
        browser.arrive(url)
        assert load_example(browser, FROM_MEGATRON) == "Converted."
    browser.click("#download-all")
    browser.wait_for_text("#status", "The service does not answer")
    assert browser.faults() == []


@in_one_browser
def test_every_example_converts_at_one_click(user):
    for example in examples():
        assert load_example(user, example.title).startswith("Converted."), example.title
        assert "Not used" not in user.text("#scope")
        assert "--set" not in "".join(user.texts("#verdict, #questions, #findings, #report"))


def test_the_downloads_and_the_smoke_run_s_command_give_the_same_files(user, tmp_path):
    load_example(user, FROM_MEGATRON)
    user.type("#set", "TP=4 RUN_DIR='my runs'")
    user.type("#to-world", "16")
    user.choose("#to", "huggingface")
    user.choose("#engine", "fsdp2")
    user.verdict()
    assert "16 data = 16" in user.text("#summary")
    assert "Compared as text: recipe, model" in user.text("#covered")
    assert user.ask("all('#curves polyline').length") == 2
    (tmp_path / "pretrain_llama_7b.sh").write_text(LLAMA)
    command = shlex.split(user.text("#smoke-run").replace("--verify", "--no-verify"))
    subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True)
    paths = (path for path in (tmp_path / "cfgx-out").rglob("*") if path.is_file())
    expected = {str(path.relative_to(tmp_path)): path.read_bytes() for path in paths}
    with zipfile.ZipFile(user.download("#download-all")) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == expected
    user.click("#output-tabs button", "train.py")
    program = expected["cfgx-out/huggingface/train.py"]
    assert user.download("#download").read_bytes() == program
    assert user.texts("#output") == [program.decode()]
    assert "import" in user.texts("#output .syntax-keyword")
    user.click("#copy")
    user.wait_for_text("#notice", "train.py was copied")
    user.focus("#source")
    user.press(CONTROL + "a", CONTROL + "v")
    user.ask("until(() => one('#source').value === args[0], 'the file was not copied')", program.decode())


@in_one_browser
def test_a_question_lists_its_values_and_refuses_others(user):
    user.paste(CONFIG)
    user.run()
    user.type(WORLD_SIZE, "2.5" + ENTER)
    assert user.verdict() == "World size (all ranks) cannot be “2.5”. Allowed: a whole number, 1 or more."
    user.type(WORLD_SIZE, "8" + ENTER)
    user.verdict()
    user.choose("#to", "colossalai")
    user.verdict()
    assert "adam" in user.texts('[name="optimizer.name"] option')
    assert any("optimizer.clip_norm=0 in Set" in hint for hint in user.texts("#findings li"))


@in_one_browser
def test_the_dataset_size_is_offered_for_a_job_that_counts_epochs(user):
    flags = (
        "--output_dir out --per_device_train_batch_size 4 --num_train_epochs 3 --learning_rate 1e-5 --bf16"
    )
    user.paste(f"torchrun --nproc_per_node 2 train.py {flags}\n")
    user.run()
    user.type('[name="--dataset-size"]', "800" + ENTER)
    user.verdict()
    assert "300 steps" in user.text("#summary")
    assert "--dataset-size 800" in user.text("#smoke-run")


def test_markup_in_a_job_stays_text(user, tmp_path):
    markup = "<img src=x id=planted>"
    (tmp_path / f"{markup}.json").write_text(CONFIG.replace('"bf16"', f'"{markup}": "{markup}",\n  "bf16"'))
    user.type("#world", "8")
    user.pick(tmp_path / f"{markup}.json")
    user.verdict()
    for part in ("#ledger", "#findings", "#source-tabs", "#scope", "#smoke-run"):
        assert markup in user.text(part)
    assert user.texts("img") == []


@in_one_browser
def test_check_applies_its_fix_to_the_text(user):
    user.paste(CONFIG.replace('"bf16"', '"gradient_cliping": 1.0,\n  "bf16"'))
    assert switch_to(user, "Check") == "Found 0 errors and 1 warning."
    assert any("gradient_clipping" in line for line in user.texts("#output .syntax-added"))
    user.click("#scope button", "Apply the fix")
    assert user.verdict() == "No problems were found."
    assert json.loads(user.value("#source"))["gradient_clipping"] == 1.0


@in_one_browser
def test_two_jobs_are_compared_each_with_its_own_facts(user):
    user.paste(LLAMA)
    switch_to(user, "Compare")
    user.drop({"b.sh": LLAMA}, onto="#source-b")
    assert user.verdict().startswith("The two jobs train the same, for the recipe")
    user.type("#set-b", "optimizer.lr=0.001" + ENTER)
    assert user.verdict() == "The two jobs train differently."
    assert user.texts("#differences tbody td")[:3] == ["optimizer.lr", "0.0003", "0.001"]


@in_one_browser
def test_memory_is_drawn_against_the_chosen_gpu(user):
    user.paste(LLAMA)
    assert "Choose a GPU" in switch_to(user, "Memory")
    for gpu, verdict, fits in (("80GB", "The job fits.", True), ("16GB", "The job does not fit.", False)):
        user.type("#gpu", gpu + ENTER)
        assert user.verdict().startswith(verdict)
        widths = (
            "all('.meter div').map((bar) => bar.lastChild.getBoundingClientRect().right - bar.offsetLeft)"
        )
        needed, room = user.ask(widths)[:2]
        assert (0 < needed < room) == fits


@in_one_browser
def test_rescale_offers_counts_that_work_and_edits_the_job(user):
    user.paste(LLAMA)
    switch_to(user, "Rescale")
    user.type("#to-world", "17" + ENTER)
    assert user.verdict() == "Not rescaled."
    user.click("#scope button", "16")
    assert user.verdict() == "Rescaled to 16 ranks, with the same global batch."
    user.click("#scope button", "Apply to the job")
    assert "--nodes=2" in user.value("#source")


@in_one_browser
def test_the_key_table_is_searched_and_shows_counterparts(user):
    user.click("#tasks a", "Keys")
    user.wait_for_text("#key-count", " keys")
    user.type("#key-search", "clip_grad")
    name, dialect, _, counterparts = user.texts("#key-list tbody tr:first-child td")
    assert (name, dialect) == ("--clip-grad", "megatron")
    assert "deepspeed: gradient_clipping" in counterparts


def test_at_phone_width_nothing_but_code_scrolls_sideways(user):
    user.resize(PHONE)
    try:
        user.paste(DECOUPLED)
        user.choose("#to", "colossalai")
        assert "errors" in user.verdict()
        parts = "html, #findings, #findings li, #report, #ledger, #ledger td, #summary"
        too_wide = (
            "all(args[0]).filter((node) => node.getBoundingClientRect().left + node.scrollWidth > args[1])"
        )
        assert user.ask(f"{too_wide}.map((node) => node.outerHTML.slice(0, 80))", parts, PHONE[0]) == []
        assert user.ask("one('#findings .error').offsetTop < one('#source').offsetTop")
    finally:
        user.resize(DESKTOP)
