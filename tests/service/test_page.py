import zipfile

import pytest
from playwright.sync_api import expect

from cfgx.service.examples import examples
from tests.browser import chromium

pytestmark = pytest.mark.browser
CONFIG = (
    '{\n  "train_batch_size": 64,\n  "train_micro_batch_size_per_gpu": 4,\n  "bf16": {"enabled": true}\n}'
)
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """The page, which may ask no other host for anything and may not raise."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: server.url in sent.url or faults.append(sent.url))
    page.goto(server.url)
    expect(page.locator("#examples button").first).to_be_visible()
    yield page
    context.close()
    assert not faults


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button, exact=True).click()
    return download.value.path()


def test_an_example_downloads_as_the_command_line_writes_it(page, written):
    example = examples()[0]
    page.get_by_role("button", name=example.title).click()
    expect(page.locator("#status")).to_contain_text("Converted.")
    expected = written(example.files, "--to", example.to)
    with zipfile.ZipFile(downloaded(page, "All as .zip")) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == expected
    for path, content in expected.items():
        page.locator("#output-tabs").get_by_text(path.split("/", 2)[2]).click()
        assert downloaded(page, "Download").read_bytes() == content
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").encode() == content
    expect(page.locator("#curves polyline")).to_have_count(2)


def test_a_ledger_row_leads_to_its_line(page):
    page.get_by_role("button", name=examples()[0].title).click()
    page.locator("#ledger tr", has=page.get_by_text("--clip-grad", exact=True)).get_by_role("button").click()
    selected = page.locator("#source").evaluate(
        "area => area.value.slice(area.selectionStart, area.selectionEnd)"
    )
    assert "--clip-grad" in selected
    assert "\n" not in selected


def test_a_missing_world_size_is_asked_for_in_place(page):
    page.get_by_label("Source text").fill(CONFIG)
    page.locator("#to").select_option("colossalai")
    page.get_by_label("World size (all ranks)").fill("8")
    page.keyboard.press("Enter")
    expect(page.locator("#summary")).to_contain_text("4 micro x 2 accum x 8 data = 64")
    page.locator('[name="optimizer.name"]').fill("adam")
    page.locator("#set").fill("optimizer.lr=0.00025")
    page.keyboard.press("Enter")
    expect(page.locator("#summary")).to_contain_text("adam, lr 0.00025")


def test_a_dropped_file_is_read_in_its_own_encoding(page):
    page.locator("#world").fill("4")
    dropped = page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "ds.json"));
            return transfer;
        }""",
        list(CONFIG.encode("utf-16")),
    )
    page.dispatch_event("#source", "drop", {"dataTransfer": dropped})
    expect(page.locator("#summary")).to_contain_text("4 micro x 4 accum x 4 data = 64")


def test_markup_in_a_job_stays_text(page):
    markup = "<img src=x id=planted>"
    page.locator("#world").fill("8")
    text = CONFIG.replace('"bf16"', f'"{markup}": "{markup}",\n  "bf16"')
    page.locator("#picker").set_input_files(
        {"name": f"{markup}.json", "mimeType": "text/plain", "buffer": text.encode()}
    )
    for part in ("#ledger", "#findings", "#source-tabs"):
        expect(page.locator(part)).to_contain_text(markup)
    assert page.locator("img").count() == 0


def test_the_engine_and_another_world_size_can_be_chosen(page):
    page.get_by_role("button", name=examples()[0].title).click()
    expect(page.locator("#status")).to_contain_text("Converted.")
    expect(page.locator("#engine")).to_be_hidden()
    page.get_by_label("New ranks").fill("16")
    expect(page.locator("#status")).to_contain_text("convert again")
    page.locator("#to").select_option("huggingface")
    expect(page.locator("#summary")).to_contain_text("16 data = 16")
    expect(page.locator("#output-tabs")).to_contain_text("ds_config.json")
    page.locator("#engine").select_option("fsdp2")
    expect(page.locator("#output-tabs")).not_to_contain_text("ds_config.json")
    expect(page.locator("#output")).to_contain_text("fsdp")


def test_a_difference_is_accepted_for_one_target_only(page):
    (text,) = examples()[0].files.values()
    page.get_by_label("Source text").fill(text.replace("--swiglu", "--swiglu --decoupled-lr 1e-3"))
    page.locator("#to").select_option("colossalai")
    page.get_by_role("button", name="Accept this difference").click()
    expect(page.locator("#status")).to_contain_text("Converted.")
    page.locator("#to").select_option("deepspeed")
    expect(page.get_by_role("button", name="Accept this difference")).to_be_visible()


def test_a_model_config_among_the_files_gives_the_shape(page):
    page.get_by_role("button", name="DeepSpeed to Megatron").click()
    expect(page.locator('[name="model.layers"]')).to_be_visible()
    shape = b'{"model_type": "llama", "num_hidden_layers": 6, "hidden_size": 512, "num_attention_heads": 8}'
    page.locator("#picker").set_input_files(
        {"name": "config.json", "mimeType": "text/plain", "buffer": shape}
    )
    expect(page.locator("#summary")).to_contain_text("6 layers, hidden 512")
