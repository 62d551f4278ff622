"""`moraine chat`, in a pipe and at a terminal."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time

import pytest
from program import PATIENCE, TINY

ESCAPES = "\x1b]52;c;aGk=\x07\x9b2J"  # Sets the clipboard, and clears the screen.
PLAIN = "{% for each in messages %}{{ each.content }}{% endfor %}"
TELL = """{{ raise_exception('<<' ~ messages | length ~ ' ' ~ messages[-1].content | length ~ ' '
    ~ (messages | map(attribute='content') | join('|'))[:40] | tojson ~ '>>') }}"""
# Refuses every chat from the command line, with what it was given.
TELLING = "{% if tells %}" + TELL + "{% endif %}" + PLAIN
TOLD = r"<<(\d+) (\d+) (.*?)>>"


@pytest.fixture
def flags(moraine, tmp_path):
    def with_template(text, *more):
        (tmp_path / "template.jinja").write_text(text)
        template = ["--chat-template", tmp_path / "template.jinja", "--chat-template-kwargs", '{"tells": true}']
        return ["chat", *moraine.on(TINY), "--context", 64, "--seed", moraine.seed, *template, *more]

    return with_template


class Terminal:
    def __init__(self, process, screen):
        self.process, self.screen, self.shown, self.seen = process, screen, b"", 0

    def pump(self, keys=b""):
        """Returns the keys that did not fit yet."""
        readable, writable, _ = select.select([self.screen], [self.screen] if keys else [], [], 0.05)
        if readable:
            self.shown += os.read(self.screen, 65536)
        return keys[os.write(self.screen, keys[:1024]) :] if writable else keys

    def type(self, text):
        keys = text.encode()
        while keys:
            keys = self.pump(keys)

    def expect(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not (found := re.compile(pattern.encode()).search(self.shown, self.seen)):
            assert self.process.poll() is None and time.monotonic() < deadline, self.shown[-2000:]
            self.pump()
        self.seen = found.end()
        return [part.decode() for part in found.groups()]

    def told(self, keys):
        """The number of messages, the last one's length, and the start of them all."""
        self.type(keys)
        count, length, start = self.expect(TOLD + r".*\r\n> ")
        return int(count), int(length), json.loads(start)


@contextlib.contextmanager
def at_terminal(program, arguments):
    """Also checks that the chat leaves with status 0, and leaves the terminal as it was."""
    screen, inside = pty.openpty()
    modes = termios.tcgetattr(inside)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    with subprocess.Popen([program.path, *map(str, arguments)], env=os.environ | {"TERM": "xterm"}, **streams) as run:
        try:
            terminal = Terminal(run, screen)
            terminal.expect("\n> ")
            yield terminal
            terminal.type("\x04")
            while run.poll() is None:
                terminal.pump()
            assert run.returncode == 0 and termios.tcgetattr(inside) == modes
        finally:
            run.kill()
            os.close(screen)
            os.close(inside)


def script(folder, tiny, text):
    """Flags with which `faulty_moraine` gives this answer."""
    (folder / "answers").write_text(" ".join(map(str, tiny.post("/tokenize", content=text)["tokens"])) + "\n")
    return ["--script", folder]


@pytest.mark.parametrize(
    ("piped", "more", "expected"),
    [
        (b"\xef\xbb\xbfone\r\n\r\n/exit\r\n", [], "one\n\n/exit"),
        (b"a \xff b", ["Sum up."], "a \ufffd b\n\nSum up."),
        (b"", ["--system", "-c", "--", "--why"], "-c|--why"),
    ],
)
def test_piped_text_and_the_prompt_are_one_message(moraine, flags, piped, more, expected):
    done = moraine.run(*flags(TELLING, *more), stdin=piped)
    assert done.returncode == 1 and [json.loads(told[2]) for told in re.findall(TOLD, done.stderr)] == [expected]


def test_nothing_to_answer_only_loads_the_model(moraine, flags):
    done = moraine.run(*flags(PLAIN), stdin=b" \n")
    assert (done.returncode, done.stdout) == (0, "") and "nothing to answer" in done.stderr


def test_the_flags_for_sampling_apply(moraine, flags):
    runs = [moraine.succeed(*flags(PLAIN, "--temp", 2, "-s", seed, "-n", 9, "--ignore-eos", "Hi")) for seed in "112"]
    assert runs[0].stdout == runs[1].stdout != runs[2].stdout and "[9 tokens" in runs[0].stderr


def test_a_chat_survives_a_full_context(moraine):
    typed = b"hello\r\n\n" + b"x " * 200 + b"\n/clear\nagain\n/exit\nunread\n"
    done = moraine.succeed("chat", *moraine.on(TINY), "--context", 64, "--seed", moraine.seed, "--lines", stdin=typed)
    assert len(re.findall(r"\[\d+ tokens", done.stderr)) == 2
    assert done.stderr.count("prompt is too long") == 1


def test_a_chat_remembers_the_answer_that_it_printed(faulty, flags, tiny, tmp_path):
    template = "{% if messages | length > 1 %}" + TELL + "{% endif %}" + PLAIN
    answering = script(tmp_path, tiny, "Fine,\nthanks é<|im_end|>")
    done = faulty.succeed(*flags(template, "--lines"), *answering, stdin=b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert done.stdout == "Fine,\nthanks é\n"
    assert json.loads(re.search(TOLD, done.stderr)[3]) == "one|Fine,\nthanks é|two"


def test_a_line_is_edited_and_recalled(moraine, flags):
    with at_terminal(moraine, flags(TELLING, "--system", "S")) as terminal:
        assert terminal.told("hé模x\x7f\x1b[D\x1b[Dy\r") == (2, 4, "S|hyé模")
        assert terminal.told("\x1b[A\x01\x1b[3~\x05 a b\x17!\r")[2] == "S|yé模 a !"
        terminal.type("/help\r/clear\r/nonsense\r")
        terminal.expect("(?s)Start a new chat.*no command /nonsense.*\n> ")
        assert terminal.told("/usr/bin\r")[2] == "S|/usr/bin"


def test_a_paste_of_any_length_is_one_message(moraine, flags):
    with at_terminal(moraine, flags(TELLING)) as terminal:
        assert terminal.told("a\r\n\r\n\tb\nc\r") == (1, 7, "a\n\n\tb\nc")
        assert terminal.told("x\x1b[200~/exit\r\x1b[A\x04\r\x1b[201~y\r")[2] == "x/exit\n\x1b[A\x04\ny"
        assert terminal.told("7" * 10_000 + "\r")[1] == 10_000
        assert terminal.told("\x1b[200~" + "a line of some length\r" * 20_000 + "\x1b[201~end\r")[1] == 440_003


def test_ctrl_c_clears_the_line_or_stops_the_answer_and_keeps_the_chat(faulty, flags, tiny, tmp_path):
    template = "{% if messages[-1].content == 'tell' %}" + TELL + "{% endif %}" + PLAIN
    steering = script(tmp_path, tiny, "ZZ")
    (tmp_path / "answers").write_text((tmp_path / "answers").read_text().strip() + " -300 70" * 50 + "\n")
    with at_terminal(faulty, flags(template, *steering)) as terminal:
        terminal.type("first one\r")
        terminal.expect("ZZ")
        for _ in range(3):
            terminal.process.send_signal(signal.SIGINT)
            terminal.expect("\n> ")
            terminal.type("dropped")
            terminal.expect("dropped")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("\n> ")
        count, length, start = terminal.told("tell\r")
        assert (count, length) == (3, 4) and start.startswith("first one|ZZ")


def test_an_answer_is_text_on_a_terminal_and_exact_in_a_pipe(faulty, flags, tiny, tmp_path):
    answer = f"A{ESCAPES}\bé"
    arguments = flags(PLAIN, *script(tmp_path, tiny, answer + "<|im_end|>"))
    with at_terminal(faulty, arguments) as terminal:
        terminal.type("Hello there\r")
        terminal.expect(re.escape(r"A\x1b]52;c;aGk=\x07\x9b2J\x08é") + "(?s:.*)\n> ")
    script(tmp_path, tiny, answer + "<|im_end|>")
    assert faulty.succeed(*arguments, stdin=b"Hello there").stdout == answer + "\n"
