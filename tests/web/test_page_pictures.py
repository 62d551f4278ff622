"""Pictures that are chosen, dropped and pasted, and kept with their conversation."""

import base64

import pytest
from playwright.sync_api import expect
from program import FIXTURES, ROOT
from scripted import serve_scripted
from tab import said
from test_page_conversations import attach

PICTURES = FIXTURES / "pictures"
WIDE, TALL = (PICTURES / "wide.png").read_bytes(), (PICTURES / "tall.jpg").read_bytes()
GIVE = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "image.png"));
    if (kind === "drop") chat.dispatchEvent(new DragEvent("drop", { dataTransfer: data }));
    else message.dispatchEvent(new ClipboardEvent("paste", { clipboardData: data }));
}"""
STORE = """action => new Promise((resolve) => {
    indexedDB.open("moraine").onsuccess = ({ target }) => {
        const request = target.result.transaction("pictures", "readwrite").objectStore("pictures")[action]();
        request.onsuccess = () => resolve(request.result);
    };
})"""


@pytest.fixture(scope="module")
def seeing(browser, program, tmp_path_factory):
    encoder = FIXTURES / "vision/mmproj-qwen4exp-tiny-bf16.gguf"
    with serve_scripted(program, tmp_path_factory.mktemp("script"), "--mmproj", encoder) as running:
        yield running


def data_url(kind, file):
    return f"data:image/{kind};base64,{base64.b64encode(file).decode()}"


def expect_widths(tab, widths):
    images = tab.page.locator(".asked img")
    expect(images).to_have_count(len(widths))
    for index, width in enumerate(widths):
        expect(images.nth(index)).to_have_js_property("naturalWidth", width)


def test_pictures_go_with_their_question_and_outlast_a_reload(visit, seeing):
    tab = visit(seeing.url)
    large = WIDE + bytes(6 << 20)  # More than local storage holds.
    attach(tab, {"a [1].dat": large, "b.txt": b"b"})
    expect(tab.page.locator("#attached li")).to_have_count(2)
    for count, (kind, name) in enumerate([("drop", "tall.jpg"), ("paste", "decode/lossy.webp")], 2):
        tab.page.evaluate(GIVE, [kind, list((PICTURES / name).read_bytes())])
        expect(tab.page.locator("#attached img")).to_have_count(count)
    seeing.will_say(*said("Seen.", "Again."))
    tab.ask("Look")
    assert seeing.has_read().count("<|image_pad|>") == 70 + 66 + 70
    assert tab.page.evaluate(STORE, "count") == 3

    tab.page.reload()
    expect_widths(tab, [333, 208, 46])
    tab.ask("And now?")
    first, again = (request["input"][0] for request in tab.sent)
    assert first == again and first["content"][1] == {"type": "input_image", "image_url": data_url("jpeg", TALL)}
    assert first["content"][3] == {"type": "input_text", "text": "File: b.txt\n```\nb\n```\n\nLook"}
    assert f"![a \\[1\\].dat]({data_url('png', large)})" in tab.export()[1]
    expect(tab.warning).to_be_hidden()


def test_a_picture_goes_with_the_last_conversation_that_shows_it(visit, seeing):
    tab = visit(seeing.url)
    attach(tab, {"a.png": WIDE})
    expect(tab.page.locator("#attached img")).to_have_count(1)
    seeing.will_say(*said("One.", "Two."))
    tab.ask("First")
    tab.button("Edit question").click()
    tab.page.get_by_role("textbox", name="Question").fill("Second")
    tab.button("Ask").click()
    expect(tab.answers).to_have_text("Two.")
    tab.delete("First")
    assert tab.page.evaluate(STORE, "count") == 1
    tab.page.reload()
    expect_widths(tab, [333])
    tab.delete("Second")
    assert tab.page.evaluate(STORE, "count") == 0


def test_a_picture_that_the_browser_has_lost_is_said_to_be(visit, seeing):
    tab = visit(seeing.url)
    attach(tab, {"a.png": WIDE, "vast.png": WIDE + bytes(16 << 20)})
    expect(tab.warning).to_contain_text("vast.png is not attached")
    seeing.will_say(*said("One.", "Two."))
    tab.ask("First")
    tab.page.evaluate(STORE, "clear")
    tab.page.reload()
    expect(tab.page.get_by_alt_text("a.png is no longer stored")).to_be_visible()
    tab.ask("Second")
    assert "[The picture a.png is lost.]" in seeing.has_read()


def test_a_model_that_reads_only_text_says_so_and_the_picture_comes_back(tab):
    attach(tab, {"a.png": WIDE})
    tab.button("Send").click()
    expect(tab.errors).to_contain_text("takes only text")
    tab.page.reload()
    expect_widths(tab, [333])
    tab.button("Edit").click()
    expect(tab.page.locator("#attached img")).to_have_js_property("naturalWidth", 333)


def test_smolvlm_reads_the_sign(visit, program, pytestconfig):
    path = pytestconfig.getoption("--models", ROOT / "models") / "smolvlm/smolvlm-q8_0.gguf"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    real = type(program)(program.path.with_name("moraine"), "cpu")
    with real.serve(path, "--context", 1024, "--image-max-tokens", 64, "--temp", 0) as server:
        tab = visit(f"http://127.0.0.1:{server.port}")
        tab.page.evaluate(GIVE, ["paste", list((PICTURES / "smolvlm/sign.png").read_bytes())])
        expect(tab.page.locator("#attached img")).to_have_count(1)
        tab.ask("What does the sign say?")
        expect(tab.answers).to_have_text("GLACIER 472")
