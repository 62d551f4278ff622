"""Attaching files, editing an earlier question, search, rename and export, each also with text that looks like HTML."""

import json

import pytest
from playwright.sync_api import expect
from scripted import CONTEXT, END, thought
from tab import said, slowly

HOSTILE = '"><img src=x onerror=ran=1><script>ran=1'


@pytest.fixture
def tab(visit, model):
    opened = visit(model.url, bypass_csp=True)
    yield opened
    expect(opened.page.locator("body script, [onerror]")).to_have_count(0)
    assert opened.page.evaluate("window.ran") is None


def attach(tab, files):
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach files").click()
    chooser.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()])


def test_files_go_with_their_question(tab, model):
    chips = tab.page.locator("#attached li")
    attach(tab, {HOSTILE: f"```\n{HOSTILE}\n".encode(), "a.txt": "é\r\nb\r\n".encode("utf-16"), "unwanted": b"x"})
    expect(chips).to_have_text([HOSTILE, "a.txt", "unwanted"])
    tab.button("Remove unwanted").click()
    tab.page.evaluate("""() => {
        const data = new DataTransfer();
        data.items.add(new File(["\\ufeffc"], "b.csv"));
        chat.dispatchEvent(new DragEvent("drop", { dataTransfer: data }));
        message.dispatchEvent(new ClipboardEvent("paste", { clipboardData: data }));
    }""")
    expect(chips).to_have_count(4)
    model.will_say(*said("Seen.", "Again."))
    tab.ask("Look")
    expect(chips).to_have_count(0)

    tab.page.reload()
    tab.page.locator(".asked summary").first.click()
    expect(tab.page.locator(".asked pre").first).to_have_text(f"```\n{HOSTILE}")
    tab.button("Regenerate").click()
    expect(tab.answers).to_have_text("Again.")
    sent = f"File: {HOSTILE}\n````\n```\n{HOSTILE}\n````\n\nFile: a.txt\n```\né\nb\n```\n\n"
    sent += "File: b.csv\n```\nc\n```\n\n" * 2 + "Look"
    assert [request["input"] for request in tab.sent] == [[{"role": "user", "content": sent}]] * 2


def test_a_file_that_cannot_be_sent_is_named_and_not_lost(tab):
    attach(tab, {"a.png": b"\x89PNG\0", "old.txt": "é!".encode("latin-1"), "big.log": b"a" * (2**20 + 1)})
    expect(tab.warning).to_contain_text("a.png is not attached: it is not text")
    assert "old.txt is not" in tab.warning.inner_text() and "1 MiB" in tab.warning.inner_text()
    expect(tab.button("Send")).to_be_disabled()

    attach(tab, {"long.txt": b"x " * CONTEXT})
    tab.button("Send").click()
    expect(tab.errors).to_contain_text("too long for the model")
    expect(tab.titles).to_have_text("long.txt")
    tab.button("Edit").click()
    expect(tab.page.locator("#attached li")).to_have_text("long.txt")


def test_an_edited_question_goes_on_in_a_copy(tab, model):
    model.will_say(*said("One.", "Two."), slowly(thought("") + "Three"))
    tab.ask("First")
    tab.ask("Second")
    tab.send("Third")
    expect(tab.answers.last).to_contain_text("Three")
    box = tab.page.get_by_role("textbox", name="Question")
    tab.button("Edit question").nth(1).click()
    box.press("Escape")
    expect(tab.button("Edit question").nth(1)).to_be_focused()
    tab.button("Stop").click()
    assert model.server.wait_for_running(0) < 10

    model.will_say(*said("Other."))
    tab.button("Edit question").nth(1).click()
    expect(box).to_have_value("Second")
    box.fill(HOSTILE)
    box.press("Enter")
    expect(tab.answers).to_have_text(["One.", "Other."])
    expect(tab.questions).to_have_text(["First", HOSTILE])
    assert [item["content"] for item in tab.sent[-1]["input"] if "role" in item] == ["First", "One.", HOSTILE]
    expect(tab.titles).to_have_text(["First (edited)", "First"])
    tab.page.go_back()
    expect(tab.questions).to_have_text(["First", "Second", "Third"])
    assert sorted(len(json.loads(text)["turns"]) for text in tab.stored().values()) == [2, 3]


def test_search_rename_and_export(tab, model):
    model.will_say(thought("Hm.") + "**Überall** ice." + END, *said("Sand."))
    tab.ask("Glaciers?")
    tab.rename(f"../{HOSTILE}")
    tab.page.reload()
    expect(tab.titles).to_have_text(f"../{HOSTILE}")
    name, text = tab.export()
    assert name == "img src x onerror ran 1 script ran 1.md"
    assert text == f"# ../{HOSTILE}\n\n## You\n\nGlaciers?\n\n## Reasoning\n\nHm.\n\n## Answer\n\n**Überall** ice.\n"

    tab.go("New chat")
    expect(tab.button("Rename")).to_be_hidden()
    tab.ask("Deserts?")
    search = tab.page.get_by_role("searchbox")
    for words, titles in {"überall GLAC": ["../"], "?": ["Deserts", "../"], HOSTILE: ["../"], "(.*": []}.items():
        search.fill(words)
        expect(tab.titles).to_have_count(len(titles))
        expect(tab.titles).to_contain_text(titles)
    expect(tab.page.get_by_text("No conversation has those words")).to_be_visible()
    search.fill("ice")
    tab.titles.click()
    expect(tab.questions).to_have_text("Glaciers?")
    tab.rename(" ")
    expect(tab.titles).to_have_text("Glaciers?")
