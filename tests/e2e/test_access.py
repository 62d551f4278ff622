"""Keys, host names, origins and CORS."""

import os

import pytest
from program import COMPLETIONS, ROOT, TINY, Reply
from web_socket import WebSocket

KEY, OTHER_KEY = "first-Secret+1", "second-secret"
BEARER = {"Authorization": f"Bearer {KEY}"}
SHORT = {"prompt": [1, 2, 3], "max_tokens": 1}
FRIEND, STRANGER = "http://localhost:3000", "https://site.example"
POSTS = [COMPLETIONS, "/v1/chat/completions", "/v1/messages", "/v1/messages/count_tokens", "/v1/responses", "/tokenize"]
POSTS += ["/load", "/unload"]
GETS = ["/v1/models", "/metrics", "/props", "/slots", "/monitor", "/health/../props", "/web/../props", "/nothing"]


@pytest.fixture(scope="module")
def locked(moraine):
    flags = ["--host", "0.0.0.0", "--api-key", f"{KEY},{OTHER_KEY}", "--allow-origin", FRIEND]
    with moraine.serve(TINY, "--context", 64, *flags) as server:
        yield server
        assert "secret" not in server.output().lower()


def status(server, headers=None):
    return server.request("POST", COMPLETIONS, SHORT, headers).status


def upgrade(server, headers=None):
    with WebSocket(server, headers) as client:
        return client.handshake


def test_another_address_needs_a_key_or_an_opt_out(moraine):
    refusal = moraine.fail("serve", *moraine.on(TINY), "--port", 0, "--host", "0.0.0.0")
    assert "--api-key" in refusal and "--no-api-key" in refusal
    with moraine.serve(TINY, "--context", 64, "--host", "0.0.0.0", "--no-api-key") as server:
        assert "there is no API key" in server.output()
        assert (status(server), status(server, {"Host": "site.example"})) == (200, 403)


@pytest.mark.parametrize("path", POSTS + GETS)
def test_every_route_needs_the_key(locked, path):
    reply = locked.request("POST", path, {}) if path in POSTS else locked.request("GET", path)
    assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    if path.startswith("/v1/messages"):
        assert reply.json()["type"] == "error" and reply.json()["error"]["type"] == "authentication_error"


def test_health_needs_none(locked):
    assert locked.request("GET", "/health").json() == {"status": "ok"}


def test_the_pages_files_need_none(locked):
    types = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
    for file in (ROOT / "server/web").iterdir():
        path = "/" if file.name == "index.html" else f"/web/{file.name}"
        reply = locked.request("GET", path + "?v=1")
        if file.suffix not in types:
            assert reply.status == 401
            continue
        assert (reply.status, reply.body) == (200, file.read_bytes())
        assert reply.headers["Content-Type"] == types[file.suffix] + "; charset=utf-8"
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'self';") and "unsafe" not in policy
        assert (locked.request("HEAD", path).status, locked.request("POST", path, {}).status) == (200, 405)
        assert locked.request("GET", path, headers={"Origin": STRANGER}).status == 403


@pytest.mark.parametrize(
    ("headers", "admitted"),
    [
        (BEARER, True),
        ({"authorization": f"bearer  {OTHER_KEY}"}, True),
        ({"x-api-key": KEY}, True),
        ({"x-api-key": "placeholder"} | BEARER, True),
        ({"x-api-key": KEY, "Authorization": "Bearer placeholder"}, True),
        ({"Host": "my-pc.example:8080"} | BEARER, True),
        ({}, False),
        ({"Authorization": "Bearer"}, False),
        ({"Authorization": KEY}, False),
        ({"x-api-key": KEY[:-1]}, False),
        ({"x-api-key": KEY * 2}, False),
        ({"x-api-key": KEY.lower()}, False),
    ],
)
def test_the_key_comes_in_either_header(locked, headers, admitted):
    assert (status(locked, headers), upgrade(locked, headers).status) == ((200, 101) if admitted else (401, 401))


def test_a_page_sends_the_key_as_a_subprotocol(locked):
    accepted = upgrade(locked, {"Sec-WebSocket-Protocol": f"moraine, key.{KEY.encode().hex()}"})
    assert (accepted.status, accepted.headers["Sec-WebSocket-Protocol"]) == (101, "moraine")
    assert upgrade(locked, {"Sec-WebSocket-Protocol": "moraine, key.00"}).status == 401


@pytest.mark.parametrize(("header", "refusal"), [("Accept: */*", 401), (f"Origin: {STRANGER}", 403)])
def test_a_refusal_does_not_wait_for_the_body(locked, header, refusal):
    with locked.connect() as connection:
        head = f"POST /tokenize HTTP/1.1\r\n{header}\r\nContent-Length: 1000\r\nExpect: 100-continue\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(12) == f"HTTP/1.1 {refusal}".encode()


def test_keys_from_the_environment_and_from_a_file(moraine, tmp_path, monkeypatch):
    monkeypatch.setenv("MORAINE_API_KEY", KEY)
    with moraine.serve(TINY, "--context", 64) as server:
        assert (status(server), status(server, BEARER)) == (401, 200)
    (file := tmp_path / "keys").write_bytes(b"\xef\xbb\xbfone\r\n\r\ntwo\n")
    with moraine.serve(TINY, "--context", 64, "--api-key-file", file) as server:
        assert [status(server, {"x-api-key": key}) for key in ("one", "two", KEY)] == [200, 200, 401]


def test_a_key_outlives_its_file_and_a_restart(faulty, tmp_path):
    (file := tmp_path / "keys").write_text(KEY)
    with faulty.serve(TINY, "--context", 64, "--api-key-file", file) as server:
        file.unlink()
        assert server.request("POST", COMPLETIONS, {"prompt": [301, 1]}, BEARER).status == 503
        bare = server.request("GET", "/health")
        assert bare.status == 503 and b"illegal" not in bare.body
        server.wait_for("(?s)ready on .*ready on ")
        assert (status(server), status(server, BEARER)) == (401, 200)
        with open(f"/proc/{server.process.pid}/cmdline", encoding="utf-8") as arguments:
            assert KEY not in arguments.read() + server.output()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--api-key", ""], "empty"),
        (["--api-key", "a secret"], "no space"),
        (["--api-kye=secret"], "--api-kye"),
        (["--api-key-file", os.devnull], "empty"),
        (["--api-key-file", TINY.parent], "cannot read"),
        (["--api-key", "secret", "--no-api-key"], "excludes"),
        (["--allow-origin", "localhost:3000"], "http://localhost:3000"),
        (["--allow-host", "http://my-pc"], "host names"),
    ],
)
def test_a_mistaken_guard_stops_the_start(moraine, flags, words):
    refusal = moraine.fail("serve", *moraine.on(TINY), "--port", 0, *flags)
    assert words in refusal and "secret" not in refusal


@pytest.mark.parametrize(
    ("headers", "admitted"),
    [
        ({"Host": "LocalHost:8080"}, True),
        ({"Host": "[::1]:8080"}, True),
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, True),
        ({"Host": "site.example"}, False),
        ({"Host": "localhost.site.example"}, False),
        ({"Host": "127.0.0.1.site.example"}, False),
        ({"Host": "site.example:8080", "Origin": "http://site.example:8080"}, False),
        ({"Origin": STRANGER, "Content-Type": "text/plain"}, False),
        ({"Origin": FRIEND}, False),
        ({"Origin": "null"}, False),
    ],
)
def test_foreign_hosts_and_origins_are_refused(tiny, headers, admitted):
    reply = tiny.request("POST", COMPLETIONS, SHORT, headers)
    assert (reply.status, upgrade(tiny, headers).status) == ((200, 101) if admitted else (403, 403))
    assert not [name for name in reply.headers if name.lower().startswith("access-control")]
    assert admitted or "--allow-" in reply.json()["error"]["message"]


def test_a_second_host_header_does_not_slip_by(tiny):
    with tiny.connect() as connection:
        connection.sendall(b"GET /props HTTP/1.1\r\nHost: localhost\r\nHost: site.example\r\n\r\n")
        assert Reply.receive(connection).status == 403


def test_the_list_of_hosts_can_be_extended(moraine):
    with moraine.serve(TINY, "--context", 64, "--allow-host", "My-PC,other", "--allow-host", ".lan") as server:
        names = ("my-pc:8080", "other", "box.lan", "localhost", "plan", "my-pc.example")
        assert [status(server, {"Host": name}) for name in names] == [200, 200, 200, 200, 403, 403]


def test_only_a_listed_origin_gets_cors(locked):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = locked.request("OPTIONS", COMPLETIONS, headers=asking | {"Origin": FRIEND})
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (200, "authorization")
    streamed = locked.request("POST", COMPLETIONS, SHORT | {"stream": True}, BEARER | {"Origin": FRIEND})
    keyless = locked.request("POST", COMPLETIONS, SHORT, {"Origin": FRIEND})
    assert (streamed.status, keyless.status, upgrade(locked, BEARER | {"Origin": FRIEND}).status) == (200, 401, 101)
    for reply in (preflight, streamed, keyless):
        assert (reply.headers["Access-Control-Allow-Origin"], reply.headers["Vary"]) == (FRIEND, "Origin")
    for method in ("OPTIONS", "GET"):
        reply = locked.request(method, "/props", headers=asking | BEARER | {"Origin": STRANGER})
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (403, None)
