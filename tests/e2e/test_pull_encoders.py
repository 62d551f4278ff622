"""Which encoder for pictures `moraine pull` takes with a model."""

import json
import re
from pathlib import Path

from hub_fixtures import contents, hub, pull, store  # noqa: F401
from program import FIXTURES, TINY
from test_pull import named

# ruff: noqa: F811

ENCODER = (FIXTURES / "vision/mmproj-qwen4exp-tiny-bf16.gguf").read_bytes()


def test_the_encoder_lies_where_it_is_found(moraine, hub):
    others = named("mmproj-m-F16.gguf", "mmproj-m-F32.gguf", "mmproj-other-BF16.gguf")
    hub.add("org/repo", others | {"m-F16.gguf": TINY.read_bytes(), "vision/mmproj-m-BF16.gguf": ENCODER})

    def sees():
        flags = ["--device", "cpu", "--ram", "1G", "--json"]
        return json.loads(moraine.succeed("plan", "-m", "org/repo", *flags).stdout)["image_max_tokens"] > 0

    assert set(contents(pull(moraine, "org/repo", "--no-mmproj").parent)) == {"m-F16.gguf"} and not sees()
    assert contents(pull(moraine, "org/repo").parent)["mmproj-m-BF16.gguf"] == ENCODER and sees()
    hub.requests.clear()
    pull(moraine, "org/repo")
    assert not hub.ranges()
    hub.add("org/repo", {"m-F16.gguf": TINY.read_bytes() + bytes(32)})
    assert "mmproj-m-BF16.gguf" in contents(pull(moraine, "org/repo").parent)


def test_an_encoder_of_another_kind_is_not_downloaded(moraine, hub):
    hub.add("org/repo", {"m-F16.gguf": b"m", "mmproj-F16.gguf": ENCODER.replace(b"qwen3vl_merger", b"another_merger")})
    done = moraine.succeed("pull", "org/repo")
    assert re.search("encoder for pictures is left out.*another_merger", done.stderr)
    assert set(contents(Path(done.stdout.strip()).parent)) == {"m-F16.gguf"} and len(hub.ranges("mmproj")) == 1
