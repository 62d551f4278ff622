"""The monitor shows what the server reports, and loads and unloads the model."""

import json
import random
import re

from playwright.sync_api import expect
from program import TINY
from scripted import END, thought
from tab import slowly

# The map as letters again, by the legend's colours.
READ_MAP = """(canvas, [layers, per_layer]) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const swatches = [...document.querySelectorAll("#map-legend .swatch")];
    const colours = swatches.map((swatch) => getComputedStyle(swatch).backgroundColor);
    return Array.from({ length: layers }, (_, layer) => Array.from({ length: per_layer }, (_, expert) => {
        const x = Math.floor((expert + 0.5) * width / per_layer), y = Math.floor((layer + 0.4) * height / layers);
        const at = 4 * (y * width + x);
        return "vrd"[colours.indexOf(`rgb(${data.slice(at, at + 3).join(", ")})`)];
    }).join(""));
}"""
HIDE = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_it_follows_an_answer_and_unloads_only_after_it(tab, model):
    model.will_say(slowly(thought("") + "Well"), thought("") + "Loaded." + END)
    tab.send("Go on")
    tab.go("Monitor")
    expect(tab.page.locator("#requests-value")).to_have_text("1 of 1")
    expect(tab.page.locator("#answers-value")).to_have_text(re.compile(r"^\d+\.\d$"))
    expect(tab.page.locator("#picks")).to_have_text("RAM 100%")
    expect(tab.page.get_by_role("img", name="4 layers of 12 experts: VRAM 0, RAM 48, Disk 0")).to_be_visible()
    experts = model.server.request("GET", "/monitor").json()["plan"]["ram"]["expert_bytes"]
    expect(tab.page.locator("#memories")).to_contain_text(f"Experts {experts / 2**20:.1f} MiB")
    tab.button("Unload").click()
    expect(tab.warning).to_contain_text("in use")

    tab.go("Go on")
    tab.button("Stop").click()
    model.server.wait_for_running(0)
    tab.go("Monitor")
    for name, state in [("Unload", "Unloaded"), ("Load", "Ready"), ("Unload", "Unloaded")]:
        tab.button(name).click()
        expect(tab.state).to_have_text(state)
        expect(tab.button(name)).to_be_disabled()
        assert model.server.request("GET", "/monitor").json()["state"] == state.lower()
    tab.go("New chat")
    tab.ask("Are you there?")
    expect(tab.answers).to_have_text("Loaded.")
    expect(tab.state).to_have_text("Ready")


def test_it_draws_two_cards_and_every_expert_of_a_large_model(tab, program, model):
    """The server's report, with a plan for cards that are not there and made-up tiers."""
    plan = json.loads(program.succeed("plan", "-m", TINY, "--vram", "16GiB,12GiB", "--ram", "1GiB", "--json").stdout)
    dice = random.Random(8)
    tiers = ["".join(dice.choices("vrd", k=512)) for _ in range(48)]
    report = model.server.request("GET", "/monitor").json()
    report |= {"plan": plan, "experts": {"layers": 48, "per_layer": 512, "tiers": tiers}}
    report["status"] |= {"experts_in_vram": 700, "experts_in_ram": 295, "experts_on_disk": 5}
    tab.page.route("**/monitor?experts=1", lambda route: route.fulfill(json=report))
    tab.go("Monitor")
    expect(tab.page.locator("#picks li")).to_have_text(["VRAM 70%", "RAM 30%", "Disk 0.5%"])
    expect(tab.page.locator("#memories h3")).to_contain_text(["VRAM", "VRAM", "RAM"])
    assert tab.page.locator("#map").evaluate(READ_MAP, [48, 512]) == tiers
    tab.page.get_by_text("By layer").click()
    expect(tab.page.locator("#layers tr").last.locator("td")).to_have_text([str(tiers[47].count(t)) for t in "vrd"])

    report["experts"] = None
    expect(tab.page.locator("#experts")).to_be_hidden()


def test_it_polls_only_while_visible(tab):
    def polls_in_a_while():
        tab.page.wait_for_timeout(100)
        before = len(tab.requests)
        for _ in range(3):
            tab.page.clock.fast_forward(20_000)
            tab.page.wait_for_timeout(100)
        return {url.rpartition("/")[2] for url in tab.requests[before:]}

    tab.page.clock.install()
    tab.go("Monitor")
    expect(tab.page.locator("#map")).to_be_visible()
    assert polls_in_a_while() == {"monitor?experts=1"}
    tab.page.evaluate(HIDE, True)
    assert polls_in_a_while() == set()
    with tab.page.expect_response("**/monitor?experts=1"):
        tab.page.evaluate(HIDE, False)
    with tab.page.expect_response("**/monitor"):
        tab.go("New chat")
    assert polls_in_a_while() == {"monitor"}  # For the state in the header.
