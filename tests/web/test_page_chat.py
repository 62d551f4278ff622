"""Asking, stopping and regenerating, by mouse, keyboard and touch, and what goes wrong meanwhile."""

import contextlib
import json
import re

from playwright.sync_api import expect
from program import COMPLETIONS, TINY, raw_post
from scripted import CONTEXT, END, TEMPLATE, Scripted, serve_scripted, thought
from tab import slowly


def test_a_second_question_finds_the_reasoning_and_the_answer_cached(tab, model):
    expect(tab.state).to_have_text("Ready")
    expect(tab.page.get_by_role("heading", level=1)).to_have_text(TINY.stem)
    model.will_say([thought("Let me see."), "Blue", 1.0, "." + END])
    tab.ask("The sky?")
    expect(tab.answers).to_have_text("Blue.")
    reasoning = tab.page.get_by_text("Let me see.")
    expect(reasoning).to_be_hidden()
    tab.page.get_by_text("Thought for").click()
    expect(reasoning).to_be_visible()
    speed, tokens = re.fullmatch(r"([\d.]+) tokens/s · (\d+) tokens", tab.summaries.inner_text()).groups()
    assert int(tokens) == len(model.tokens(thought("Let me see.")) + model.tokens("Blue") + model.tokens("." + END))
    assert 0.5 < int(tokens) / float(speed) < 10  # The seconds that it took.

    tab.page.reload()
    model.will_say(thought("") + "Green." + END)
    tab.ask("The grass?")
    expect(tab.answers).to_have_text(["Blue.", "Green."])
    expect(tab.summaries.last).to_contain_text("% cached")
    assert "The grass?" in model.has_read() and "Blue" not in model.has_read()


def test_stop_keeps_what_was_written_and_regenerate_replaces_it(tab, model):
    model.will_say(slowly(thought("") + "A **bold start"), thought("") + "Another." + END)
    tab.send("Go on")
    expect(tab.answers.locator("strong")).to_contain_text("bold start")
    tab.message.fill("Typed meanwhile")
    tab.message.press("Enter")
    tab.button("Stop").click()
    expect(tab.summaries).to_have_text("Stopped")
    expect(tab.answers).to_contain_text("bold start")
    assert model.server.wait_for_running(0) < 10

    tab.button("Regenerate").click()
    expect(tab.answers).to_have_text(["Another."])
    assert [request["input"] for request in tab.sent] == [[{"role": "user", "content": "Go on"}]] * 2
    expect(tab.message).to_have_value("Typed meanwhile")


def test_the_keyboard_is_enough(tab, model):
    keys = tab.page.keyboard
    model.will_say(slowly(thought("") + "Well"))
    expect(tab.message).to_be_focused()
    keys.press("Enter")
    keys.type("a")
    keys.press("Shift+Enter")
    composition = {"text": "日本", "selectionStart": 2, "selectionEnd": 2}
    session = tab.page.context.new_cdp_session(tab.page)
    session.send("Input.imeSetComposition", composition)
    session.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    keys.insert_text("日本")
    expect(tab.message).to_have_value("a\n日本")
    expect(tab.questions).to_have_count(0)

    keys.press("Enter")
    expect(tab.answers).to_contain_text("Well..")
    assert tab.questions.text_content() == "a\n日本"
    assert tab.page.locator("#announcer").text_content() == ""
    keys.press("Escape")
    expect(tab.page.locator("#announcer")).to_have_text("Stopped")

    reached = []
    for _ in range(12):
        keys.press("Shift+Tab")
        reached.append(tab.page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText"))
    assert reached[:5] == ["Attach files", "Regenerate", "Copy answer", "Edit question", "Transcript"]
    assert reached[5:] == ["Export", "Rename", "Settings", "Monitor", "Delete a 日本", "a 日本", "New chat"]
    keys.press("Shift+Tab")
    expect(tab.button("Skip the list of conversations")).to_be_focused()
    keys.press("Enter")
    expect(tab.message).to_be_focused()


def test_a_phone_has_a_drawer_and_never_scrolls_sideways(visit, model):
    tab = visit(model.url, viewport={"width": 360, "height": 640}, is_mobile=True, has_touch=True)
    wide = "w" * 70
    model.will_say(thought("") + f"{wide}\n\n```\n{wide}\n```\n\n|a|b|\n|-|-|\n|{wide}|c|" + END)
    tab.send(wide)
    expect(tab.message).to_have_value(wide + "\n")
    tab.button("Send").tap()
    expect(tab.summaries).to_have_count(1)
    overflow = "id => [document.documentElement, document.getElementById(id)].map(box => box.scrollWidth)"
    assert tab.page.evaluate(overflow, "scroller") == [360, 360]

    expect(tab.titles).to_be_hidden()
    tab.button("Menu").tap()
    tab.page.get_by_role("link", name="Monitor").tap()
    expect(tab.page.locator("#map")).to_be_visible()
    expect(tab.titles).to_be_hidden()
    assert tab.page.evaluate(overflow, "monitor") == [360, 360]


def test_the_end_stays_in_view_until_the_user_scrolls_up(tab, model):
    model.will_say([thought("") + "a\n\n" * 30 + "middle", *[0.05, "\n\nb"] * 300])
    tab.send("Go on")
    expect(tab.page.get_by_text("middle")).to_be_in_viewport()
    tab.page.mouse.move(700, 300)
    tab.page.mouse.wheel(0, -5000)
    expect(tab.questions).to_be_in_viewport()
    expect(tab.answers.locator("p").nth(tab.answers.locator("p").count() + 5)).to_be_attached()
    expect(tab.questions).to_be_in_viewport()
    tab.button("Scroll to the end").click()
    tab.button("Stop").click()
    expect(tab.summaries).to_be_in_viewport()


def test_settings_are_kept_and_sent(visit, model):
    tab = visit(model.url, color_scheme="dark")
    root = tab.page.locator("html")
    expect(root).to_have_css("background-color", "rgb(25, 27, 29)")
    tab.button("Settings").click()
    expect(tab.page.get_by_label("API key")).to_be_hidden()
    tab.page.get_by_label("System text").fill("Be brief.")
    tab.page.get_by_label("Reasoning effort").select_option("Low")
    tab.page.get_by_label("Temperature").fill("0")
    tab.page.get_by_label("Theme").select_option("Light")
    tab.button("Save").click()
    tab.page.reload()
    expect(root).to_have_css("background-color", "rgb(252, 252, 251)")
    model.will_say(thought("") + "Yes." + END)
    tab.ask("Ready?")
    assert "effort low\nBe brief." in model.has_read() and tab.sent[0]["temperature"] == 0


def test_samplers_are_sent_only_when_set(tab, model):
    model.will_say(*[thought("") + "word " * 50 + END] * 2)
    tab.ask("Plain")
    fields = {"Top-k": 5, "Top-p": 0.5, "Min-p": 0, "Repeat penalty": 1.1, "Presence penalty": -1}
    fields |= {"Frequency penalty": 0.25, "Seed": 7, "Most tokens": 20}
    tab.button("Settings").click()
    tab.page.get_by_text("Sampling").click()
    tab.page.get_by_label("Top-p").fill("2")
    tab.page.get_by_text("Sampling").click()
    tab.button("Save").click()
    expect(tab.page.get_by_label("Top-p")).to_be_focused()
    for label, value in fields.items():
        tab.page.get_by_label(label).fill(str(value))
    tab.button("Save").click()
    tab.page.reload()
    tab.ask("Sampled")
    expect(tab.summaries.last).to_contain_text(re.compile("your limit on tokens.* 20 tokens"))
    names = "top_k top_p min_p repeat_penalty presence_penalty frequency_penalty seed max_output_tokens".split()
    assert {name: tab.sent[1][name] for name in tab.sent[1].keys() - tab.sent[0].keys()} == dict(
        zip(names, fields.values(), strict=True)
    )


def test_a_question_that_is_too_long_is_kept_but_blocks_nothing(tab, model):
    long = "x " * CONTEXT + "y"
    tab.ask(long)
    expect(tab.errors).to_contain_text(re.compile(f"too long for the model.*{CONTEXT}"))
    tab.message.fill("Typed meanwhile")
    tab.button("Edit").click()
    expect(tab.message).to_have_value(long + "\n\nTyped meanwhile")
    expect(tab.titles).to_have_count(0)

    tab.ask(long)
    model.will_say(thought("") + "Better." + END)
    tab.ask("Short")
    expect(tab.answers.last).to_have_text("Better.")
    expect(tab.questions).to_have_text([long, "Short"])


def test_the_prompt_has_a_progress_bar(tab, model):
    model.will_say([2.0, thought("") + "Read." + END])
    tab.send("Take your time")
    expect(tab.page.get_by_text(re.compile(r"Reading the prompt: \d+ of \d+ tokens"))).to_be_visible()
    expect(tab.page.get_by_role("progressbar")).to_be_visible()
    expect(tab.answers).to_have_text("Read.")
    expect(tab.page.get_by_role("progressbar")).to_be_hidden()


def test_a_full_queue_does_not_cost_the_answer_that_was_to_be_replaced(tab, model):
    model.will_say(thought("") + "First." + END, slowly("Busy"))
    tab.ask("Hello")
    with contextlib.ExitStack() as others:
        for waiting in range(65):
            others.enter_context(model.server.connect()).sendall(raw_post(COMPLETIONS, {"prompt": "a b c"}))
            if waiting == 0:
                model.server.wait_for_running(1)
        while model.server.metrics()["requests_waiting"] < 64:
            tab.page.wait_for_timeout(20)
        tab.button("Regenerate").click()
        expect(tab.warning).to_contain_text("queue is full")
    expect(tab.answers).to_have_text(["First."])
    assert [json.loads(text)["turns"][0]["answer"] for text in tab.stored().values()] == ["First."]


def test_it_outlasts_a_restart_and_waits_for_the_load(visit, program, model, tmp_path):
    with serve_scripted(program, tmp_path) as first:
        tab = visit(first.url)
        first.will_say(slowly(thought("") + "Half"))
        tab.send("One")
        expect(tab.answers).to_contain_text("Half")
    expect(tab.errors).to_contain_text("connection to the server was lost")
    expect(tab.answers).to_contain_text("Half")
    expect(tab.state).to_have_text("Reconnecting")
    tab.ask("Two")
    expect(tab.errors.last).to_contain_text("cannot be reached")

    (tmp_path / "hold").touch()
    flags = ["--context", CONTEXT, "--threads", 1, "--chat-template", TEMPLATE, "--script", tmp_path]
    with program.start(TINY, "--port", first.server.port, *flags) as second:
        Scripted(second, tmp_path, model.server).will_say(thought("") + "Back." + END)
        expect(tab.state).to_have_text("Loading")
        tab.button("Try again").click()
        expect(tab.page.get_by_text("Loading the model")).to_be_visible()
        (tmp_path / "hold").unlink()
        expect(tab.answers.last).to_have_text("Back.")
        expect(tab.state).to_have_text("Ready")


def test_it_asks_for_the_key_that_the_server_wants(visit, program, model, tmp_path):
    key = 'a/B+"c=;%'
    with serve_scripted(program, tmp_path, "--api-key", key) as locked:
        Scripted(locked.server, tmp_path, model.server).will_say(thought("") + "Welcome." + END)
        tab = visit(locked.url)
        field = tab.page.get_by_label("API key")
        expect(field).to_be_focused()
        field.fill("wrong")
        field.press("Enter")
        expect(tab.page.get_by_text("The server has refused this one")).to_be_visible()
        field.press("Escape")
        tab.ask("Hello")
        expect(tab.errors).to_contain_text("wants a valid API key")

        tab.button("Settings").click()
        field.fill(f" {key} ")
        field.press("Enter")
        tab.page.reload()
        expect(tab.state).to_have_text("Ready")
        tab.button("Try again").click()
        expect(tab.answers).to_have_text("Welcome.")
