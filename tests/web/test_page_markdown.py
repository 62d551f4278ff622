"""What the model writes is shown as Markdown, and never runs or loads anything."""

import json
import select
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect
from scripted import END, thought

HERE = Path(__file__).parent
DOCUMENT = """# Title
Some **bold**, *slanted* and `coded` text.

1. one
   - inner
2. two

> quoted

| a | b |
|---|--:|
| 1 | 2 |

```c
if (a < b)
\treturn;
```"""


def test_the_parser():
    done = subprocess.run(["node", HERE / "markdown.test.mjs"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("secure", [True, False], ids=["localhost", "plain HTTP"])
def test_a_document_is_drawn_and_copied(visit, model, secure):
    context = f"Object.defineProperty(window, 'isSecureContext', {{ value: {json.dumps(secure)} }})"
    tab = visit(model.url, before=context, permissions=["clipboard-read", "clipboard-write"])
    model.will_say(thought("") + DOCUMENT + END)
    tab.ask("Show me")
    for selector, text in {
        "h3": "Title",
        "p strong": "bold",
        "p em": "slanted",
        "p code": "coded",
        "ol > li > ul > li": "inner",
        "blockquote": "quoted",
        "th.end": "b",
        "td.end": "2",
        "figcaption": "c",
    }.items():
        expect(tab.answers.locator(selector)).to_have_text(text)
    for name, text in {"Copy code": "if (a < b)\n\treturn;", "Copy answer": DOCUMENT}.items():
        tab.button(name).click()
        expect(tab.page.locator("#announcer")).to_have_text("Copied")
        assert tab.page.evaluate("navigator.clipboard.readText()") == text


def test_html_and_scripts_stay_text_even_without_the_security_policy(visit, model):
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        other = f"http://127.0.0.1:{bystander.getsockname()[1]}"
        inert = [
            "<script>ran=1</script>",
            "<img src=x onerror=ran=1>",
            "<svg onload=ran=1><style>p{display:none}</style>",
            "[a](javascript:ran=1) [b](JAVA\tSCRIPT:ran=1) [c](data:text/html,x) [d](/unload)",
        ]
        loading = f'<iframe src="{other}/frame"></iframe> ![cat]({other}/cat.png) [e]({other}/"onclick="ran=1)'
        hostile = "\n\n".join([*inert, loading, "```<img src=x onerror=ran=1>\n</code><script>ran=1</script>\n```"])
        tab = visit(model.url, bypass_csp=True)
        model.will_say(thought(hostile) + hostile + END)
        tab.ask(hostile)
        for _ in ("streamed", "stored"):
            tab.page.locator(".reply summary").click()
            for place in [tab.questions, tab.answers, tab.page.locator(".reply details")]:
                expect(place).to_be_visible()
                assert all(text in place.text_content() for text in inert)
            expect(tab.titles).to_contain_text(inert[0])
            links = tab.answers.locator("a").evaluate_all("links => links.map(a => [a.href, a.rel])")
            assert links == [[f"{other}/{path}", "noreferrer"] for path in ("frame", "cat.png", "%22onclick=%22ran=1")]
            made = tab.page.locator("#turns, #conversations")
            expect(made.locator("script, img, iframe, style, [onerror], [onload], [onclick]")).to_have_count(0)
            assert tab.page.evaluate("window.ran") is None
            tab.page.reload()
        assert select.select([bystander], [], [], 0)[0] == []


def test_streaming_ends_with_the_same_nodes_as_drawing_at_once(tab):
    tab.page.route("**/random.js", lambda route: route.fulfill(path=HERE / "random_markdown.mjs"))
    differing = tab.page.evaluate("""async () => {
        const { MarkdownView } = await import("/web/markdown.js");
        const { pieces_of, random_markdown, seeded } = await import("/random.js");
        return Array.from({ length: 400 }, (_, seed) => seed).filter((seed) => {
            const random = seeded(seed), text = random_markdown(random);
            const streamed = new MarkdownView(), whole = new MarkdownView();
            let so_far = "";
            for (const piece of pieces_of(text, random)) streamed.show((so_far += piece), false);
            for (const view of [streamed, whole]) view.show(text, true);
            return !streamed.element.isEqualNode(whole.element);
        });
    }""")
    assert differing == []


def test_the_work_of_drawing_grows_only_as_the_answer_does(tab):
    """Counts the characters that are put into the page, for answers that are all one block."""
    growths = tab.page.evaluate("""async () => {
        const { MarkdownView } = await import("/web/markdown.js");
        const work = (start, unit, length) => {
            const view = new MarkdownView(), text = start + unit.repeat(length / unit.length);
            const observer = new MutationObserver(() => {});
            observer.observe(view.element, { childList: true, subtree: true });
            for (let end = 0; end < text.length; end += 23) view.show(text.slice(0, end), false);
            const added = observer.takeRecords().flatMap((record) => [...record.addedNodes]);
            return added.reduce((sum, node) => sum + node.textContent.length, 0);
        };
        const line = "a line of some length, as prose has them\\n";
        const answers = [["", line], ["```\\n", line], ["", `- ${line}`], ["a|b\\n-|-\\n", `a|${line}`], ["", "word "]];
        return answers.map(([start, unit]) => work(start, unit, 40_000) / work(start, unit, 10_000));
    }""")
    assert all(3 < growth < 5 for growth in growths), growths  # 16 if it were quadratic.
