"""Saved conversations: reloads, two tabs, and a store that is full, damaged, newer or turned off."""

import json
from pathlib import Path

from playwright.sync_api import expect
from scripted import thought
from tab import PREFIX, said, slowly

FILL = """() => {
    for (let size = 1 << 22, key = 0; size > 0; ) {
        try { localStorage[key++] = "x".repeat(size); } catch { size >>= 1; }
    }
}"""


def test_new_switch_reload_and_delete(tab, model):
    model.will_say(*said("One."), slowly(thought("") + "Two"))
    tab.ask("First")
    tab.go("New chat")
    tab.send("Second")
    expect(tab.answers).to_contain_text("Two")
    tab.go("First")
    expect(tab.answers).to_have_text(["One."])
    tab.page.go_back()
    expect(tab.button("Stop")).to_be_visible()

    tab.message.fill("A draft")
    tab.page.reload()
    expect(tab.answers).to_contain_text("Two")
    expect(tab.summaries).to_have_text("Not finished")
    expect(tab.message).to_have_value("A draft")
    expect(tab.titles).to_have_text(["Second", "First"])

    model.will_say(slowly(thought("") + "Again"))
    tab.button("Regenerate").click()
    expect(tab.answers).to_contain_text("Again")
    tab.delete("Second")
    expect(tab.questions).to_have_count(0)
    assert model.server.wait_for_running(0) < 10
    [record] = map(json.loads, tab.stored().values())
    assert (record["version"], record["turns"][0]["question"], record["turns"][0]["answer"]) == (1, "First", "One.")


def test_two_tabs_lose_nothing_of_each_other(tab, visit, model):
    other = visit(model.url, beside=tab)
    model.will_say(*said("One.", "Two."), slowly(thought("") + "Three"), *said("Four."))
    tab.ask("First")
    other.ask("Second")
    expect(tab.titles).to_have_text(["Second", "First"])

    other.go("First")
    tab.send("Here")
    expect(tab.answers.last).to_contain_text("Three")
    expect(other.questions).to_have_text(["First", "Here"])
    other.send("There")
    expect(other.questions).to_have_count(3)
    tab.page.wait_for_function("() => Object.values(localStorage).join().includes('There')")
    tab.button("Stop").click()
    expect(other.answers.last).to_have_text("Four.")
    expect(other.titles).to_have_text(["First", "First", "Second"])
    tab.page.reload()
    expect(tab.questions).to_have_text(["First", "Here"])
    expect(tab.answers.last).to_contain_text("Three")


def test_what_cannot_be_read_is_left_as_it_is(tab, model):
    records = {
        PREFIX + "cut": '{"version": 1, "updated": 1, "tur',
        PREFIX + "null": "null",
        PREFIX + "odd": '{"version": 1, "updated": 1, "turns": [{"question": 7}]}',
        PREFIX + "new": '{"version": 2, "pages": []}',
        "moraine.settings": '{"version": 2}',
    }
    tab.page.evaluate("records => Object.assign(localStorage, records)", records)
    tab.page.reload()
    expect(tab.titles.filter(has_text="Damaged conversation")).to_have_count(3)
    tab.page.get_by_role("link", name="Saved by a newer version").click()
    expect(tab.warning).to_contain_text("newer version")
    tab.button("Settings").click()
    expect(tab.page.get_by_text("The saved settings are from a newer version")).to_be_visible()
    tab.page.get_by_label("System text").fill("For now")
    tab.button("Save").click()
    model.will_say(*said("Fine."))
    tab.ask("Hello")
    assert tab.sent[0]["instructions"] == "For now"
    assert tab.stored().items() > records.items()


def test_a_full_store_is_reported_and_saves_once_there_is_room(tab, model):
    model.will_say(*said("One.", "Two."))
    tab.ask("The older one")
    tab.page.evaluate(FILL)
    tab.go("New chat")
    tab.ask("Newer")
    expect(tab.warning).to_contain_text("storage is full")
    tab.go("The older one")
    tab.go("Not saved: Newer")
    expect(tab.answers).to_have_text("Two.")

    tab.page.evaluate("localStorage.removeItem(0)")
    tab.delete("The older one")
    expect(tab.warning).to_be_hidden()
    tab.page.reload()
    expect(tab.answers).to_have_text("Two.")


def test_a_failed_write_is_reported_and_costs_nothing_older(tab, model):
    model.will_say(*said("One.", "Two."))
    tab.ask("First")
    tab.button("Settings").click()
    tab.button("Save").click()
    tab.page.evaluate(FILL)
    before = tab.stored()

    tab.button("Settings").click()
    tab.page.get_by_label("System text").fill("Be brief.")
    tab.button("Save").click()
    expect(tab.warning).to_contain_text("settings will last only until")
    tab.rename("A longer title")
    expect(tab.warning).to_contain_text("not saved")
    tab.ask("Second")
    expect(tab.warning).to_contain_text("storage is full")
    assert "Two." in tab.export()[1]
    tab.page.evaluate(FILL.replace("localStorage", "sessionStorage"))
    tab.message.fill("A draft")
    expect(tab.warning).to_contain_text("did not take what you have typed")
    assert tab.stored() == before


def test_what_the_first_release_stored_opens_whole(tab, model):
    saved = json.loads((Path(__file__).parents[1] / "fixtures/page-0.1/storage.json").read_text(encoding="utf-8"))
    records = saved["localStorage"]
    tab.page.evaluate("all => Object.keys(all).forEach(store => Object.assign(window[store], all[store]))", saved)
    tab.page.reload()
    expect(tab.message).to_have_value(saved["sessionStorage"]["moraine.draft"])
    conversations = {key: json.loads(text)["turns"] for key, text in records.items() if key.startswith(PREFIX)}
    endings = {turn["ending"] for turns in conversations.values() for turn in turns}
    assert endings == {"completed", "stopped", "length", "failed", "open"}
    expect(tab.titles).to_have_count(len(conversations))

    def letters(text):
        return "".join(filter(str.isalpha, text))

    for key, turns in conversations.items():
        tab.page.locator(f"a[href='#chat/{key.removeprefix(PREFIX)}']").click()
        expect(tab.questions).to_have_text([turn["question"] for turn in turns])
        expect(tab.errors).to_have_text([turn["error"] for turn in turns if turn["error"]])
        for member, views in {"answer": tab.answers, "reasoning": tab.page.locator("details > .prose")}.items():
            assert list(map(letters, views.all_text_contents())) == [letters(turn[member]) for turn in turns]
    settings = json.loads(records["moraine.settings"])
    tab.button("Settings").click()
    for name in settings.keys() - {"version"}:
        expect(tab.page.locator(f"#settings [name={name}]")).to_have_value(settings[name])
    tab.button("Cancel").click()
    assert tab.stored() == records

    key, turns = next((key, turns) for key, turns in conversations.items() if len(turns) > 1)
    tab.page.locator(f"a[href='#chat/{key.removeprefix(PREFIX)}']").click()
    expect(tab.questions).to_have_count(len(turns))
    model.will_say(*said("Again."))
    tab.ask("And now?")
    assert (tab.sent[0]["instructions"], tab.sent[0]["temperature"]) == (settings["system"], 0)
    assert {"role": "assistant", "content": turns[0]["answer"]} in tab.sent[0]["input"]
    assert json.loads(tab.stored()[key])["turns"][:-1] == turns


def test_it_chats_where_storage_is_turned_off(visit, model):
    refuse = """for (const name of ["localStorage", "sessionStorage"]) {
        Object.defineProperty(window, name, { get() { throw new DOMException("denied", "SecurityError"); } });
    }"""
    tab = visit(model.url, before=refuse)
    model.will_say(*said("Fine."))
    tab.ask("Hello")
    expect(tab.answers).to_have_text("Fine.")
    expect(tab.warning).to_contain_text("storage is turned off")
