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

# For what is too long for the scripted model.
DRAW = """async (text) => {
    const view = new (await import("/web/markdown.js")).MarkdownView();
    view.show(text, true);
    document.getElementById("turns").append(view.element);
}"""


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


def test_formulas_are_drawn_and_code_is_coloured(tab, model):
    code = "/* " + "if\n" * 900 + "*/ if"  # The comment outlasts a piece.
    answer = r"Take \(ax^2\) in $\mathbb{R}$, for $5." + "\n\n\\[\n\\boxed{\\frac{1}{2}}\n\\]\n\n\\(\\nothing{a}\\)"
    model.will_say(thought("") + answer + "\n```py\nif 'a': 1 # b\n```" + END)
    tab.ask("Show me")
    expect(tab.answers.locator("math")).to_have_text(["ax2", "ℝ", "12"])
    expect(tab.answers.locator(".formula").first).to_have_attribute("title", r"\(ax^2\)")
    above, below = (part.bounding_box() for part in tab.answers.locator("[display=block] .boxed mfrac > *").all())
    assert above["y"] + above["height"] <= below["y"]
    expect(tab.answers.locator(".tex")).to_have_text(r"\(\nothing{a}\)")
    expect(tab.answers.locator("code :is(.keyword, .string, .number, .comment)")).to_have_text(
        ["if", "'a'", "1", "# b"]
    )
    tab.page.evaluate(DRAW, r"$$a = b \\ c = d \tag{1}$$")
    expect(tab.page.locator("mtr")).to_have_text(["a=b", "c=d(1)"])
    colours = "parts => new Set(parts.map(part => getComputedStyle(part).color)).size"
    assert tab.answers.locator("code span").evaluate_all(colours) == 5
    tab.page.evaluate(DRAW, f"```c\n{code}")
    expect(tab.page.locator("#turns > .prose .keyword")).to_have_count(1)


@pytest.mark.parametrize("bypass_csp", [False, True])
def test_hostile_formulas_and_code_stay_in_their_box(visit, model, bypass_csp):
    tab = visit(model.url, bypass_csp=bypass_csp)
    formulas = [
        r"\href{javascript:ran=1}{a} \url{http://127.0.0.1:1/} \includegraphics{http://127.0.0.1:1/a.png}",
        r"\htmlStyle{position:fixed}{a} \htmlId{message}{b} \htmlClass{error}{c}",
        r"\text{<img src=x onerror=ran=1></math><script>ran=1</script>} \fcolorbox{red}{red}{a} \pmb{b}",
        r"\def\a{\a\a}\a",
        r"\edef\a{aa}" + r"\edef\a{\a\a}" * 60,
        "{" * 4000 + "a" + "}" * 4000,
        r"\sqrt{" * 300 + "a" + "}" * 300,
        r"\left(\frac{1}{" * 17 + "a" + r"}\right)" * 17,
        r"\left(" * 35 + "a" + r"\right)" * 35,
        r"\begin{alignat}{999999999} a \end{alignat}",
        r"\begin{align\relax at}{999999999} a \end{alignat}",
        r"\rule{9999em}{9999em} \kern-9999em \raisebox{9999em}{a} \llap{over other text}",
    ]
    code = '"</span><img src=x onerror=ran=1>" /* <script>ran=1</script>'
    text = "".join(f"\\[\n{formula}\n\\]\n\n" for formula in formulas) + f"```js\n{code}\n```"
    tab.page.evaluate(DRAW, text)
    shown = tab.page.locator("#turns")
    expect(shown.locator(".formula, .tex")).to_have_count(len(formulas))
    expect(shown.locator("a, img, script, mglyph, .error, [id], [style], [src], [onerror], math [href]")).to_have_count(
        0
    )
    expect(shown.locator("code")).to_have_text(code)
    assert shown.locator(".formula").last.bounding_box()["height"] < 1000
    assert tab.page.evaluate("[window.ran, scroller.scrollWidth - scroller.clientWidth]") == [None, 0]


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
    """Counts the characters in the nodes that are added or changed, for answers that are all one block."""
    growths = tab.page.evaluate("""async () => {
        const { MarkdownView } = await import("/web/markdown.js");
        const work = (start, unit, length) => {
            const view = new MarkdownView(), text = start + unit.repeat(length / unit.length);
            const observer = new MutationObserver(() => {});
            observer.observe(view.element, { childList: true, subtree: true, characterData: true });
            for (let end = 0; end < text.length; end += 23) view.show(text.slice(0, end), false);
            const changed = observer.takeRecords().flatMap(({ type, target, addedNodes }) =>
                type === "characterData" ? [target] : [...addedNodes]);
            return changed.reduce((sum, node) => sum + node.textContent.length, 0);
        };
        const line = "a line of some length, as prose has them\\n";
        const answers = [["", line], ["```\\n", line], ["", `- ${line}`], ["a|b\\n-|-\\n", `a|${line}`], ["", "word "]];
        return answers.map(([start, unit]) => work(start, unit, 40_000) / work(start, unit, 10_000));
    }""")
    assert all(3 < growth < 5 for growth in growths), growths  # 16 if it were quadratic.


def test_a_long_paragraph_is_laid_out_in_parts(tab):
    """A browser lays out a whole box again when its text changes, so no box may grow without bound."""
    longest, lag = tab.page.evaluate("""async () => {
        const view = new (await import("/web/markdown.js")).MarkdownView();
        const text = "Some words, and more. ".repeat(5000), solid = (some) => some.replace(/\\s/g, "").length;
        for (let end = 0; end < text.length; end += 50) view.show(text.slice(0, end), false);
        view.show(text, false);
        const boxes = [...view.element.querySelectorAll(".lines")].map((box) => box.textContent.length);
        return [Math.max(...boxes), solid(text) - solid(view.element.textContent)];
    }""")
    assert longest <= 4000 and lag == 0


def test_a_selection_outlasts_the_growth_of_its_line(tab):
    selected = tab.page.evaluate("""async () => {
        const view = new (await import("/web/markdown.js")).MarkdownView();
        document.getElementById("turns").append(view.element);
        view.show("- Some **words** and", false);
        getSelection().selectAllChildren(view.element.querySelector("strong"));
        view.show("- Some **words** and *more* of them", false);
        return String(getSelection());
    }""")
    assert selected == "words"
