"""The page in one tab, as its user handles it."""

import json

from playwright.sync_api import expect
from scripted import END, thought

PATIENCE_MS = 30_000
PREFIX = "moraine.conversation."


def said(*answers):
    return [thought("") + answer + END for answer in answers]


def slowly(start):
    """An answer that begins so, and then takes a minute."""
    return [start, *[0.05, "."] * 1200]


class Tab:
    def __init__(self, page, url):
        self.page, self.host = page, url.split("/")[2]
        self.requests, self.faults, self.sent = [], [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", self._watch)
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))
        page.goto(url)

        self.message = page.get_by_role("textbox", name="Message")
        self.questions = page.locator(".question")
        self.answers = page.locator(".reply > .prose")
        self.summaries = page.locator(".summary")
        self.errors = page.locator(".reply .error")
        self.titles = page.locator("#conversations a")
        self.warning = page.get_by_role("alert")
        self.state = page.locator("#state")

    def _watch(self, socket):
        self.requests.append(socket.url)
        socket.on("framesent", lambda text: self.sent.append(json.loads(text)))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def go(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name, exact=True).click()
        expect(self.page.get_by_role("link", name=name, exact=True)).to_have_attribute("aria-current", "page")

    def send(self, text):
        self.message.fill(text)
        self.message.press("Enter")

    def ask(self, text):
        """Waits for the end of the answer."""
        ended = self.summaries.count()
        self.send(text)
        expect(self.summaries).to_have_count(ended + 1)

    def delete(self, title):
        self.titles.filter(has_text=title).hover()
        self.button(f"Delete {title}").click()
        self.button("Delete").click()

    def rename(self, title):
        self.button("Rename").click()
        self.page.get_by_role("textbox", name="Title").fill(title)
        self.button("Save").click()

    def export(self):
        """The file's name and text."""
        with self.page.expect_download() as started:
            self.button("Export").click()
        return started.value.suggested_filename, started.value.path().read_text(encoding="utf-8")

    def stored(self):
        return self.page.evaluate("({...localStorage})")
