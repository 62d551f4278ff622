"""The model picker."""

import shutil

from playwright.sync_api import expect
from program import TINY
from scripted import serve_scripted
from tab import said

HOSTILE = "<img src=x onerror=alert(1)>"


def test_one_model_needs_no_picker(tab):
    expect(tab.page.locator("#model")).to_have_text(TINY.stem)
    expect(tab.page.get_by_role("combobox", name="Model")).to_have_count(0)


def test_questions_go_to_the_model_that_was_picked(program, visit, tmp_path):
    shutil.copy(TINY, tmp_path / f"{HOSTILE}.gguf")
    (tmp_path / "damaged.gguf").write_bytes(b"GGUF")
    with serve_scripted(program, tmp_path, "--models-dir", tmp_path) as model:
        tab = visit(model.url)
        picker = tab.page.get_by_role("combobox", name="Model")
        expect(picker.locator("option")).to_have_text([HOSTILE, "damaged", TINY.stem])
        expect(picker).to_have_value(TINY.stem)
        with tab.page.expect_response("**/load"):
            picker.select_option(HOSTILE)
        assert model.server.request("GET", "/monitor").json()["model"] == HOSTILE

        picker.select_option("damaged")
        expect(tab.warning).to_contain_text("could not change to damaged")
        expect(picker).to_have_value(HOSTILE)

        model.server.post("/load", model=TINY.stem)  # As another client may.
        model.will_say(*said("Yes"))
        tab.ask("Is it you?")
        expect(tab.answers).to_have_text(["Yes"])
        assert tab.sent[-1]["model"] == model.server.request("GET", "/monitor").json()["model"] == HOSTILE
        expect(tab.page.locator("header img")).to_have_count(0)
