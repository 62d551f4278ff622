"""A stand-in for Hugging Face on loopback, with the replies that its API documents, and faults on demand."""

import contextlib
import hashlib
import json
import re
import ssl
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit


@dataclass
class File:
    content: bytes
    size: int | None = None  # These two: what the listing claims.
    sha256: str | None = None

    def entry(self, path: str) -> dict[str, Any]:
        size = self.size or len(self.content)
        entry = {"type": "file", "path": path, "size": size, "oid": git_id(self.content)}
        if path.lower().endswith((".gguf", ".safetensors")):
            entry["lfs"] = {"oid": self.sha256 or sha256(self.content), "size": size, "pointerSize": 134}
        return entry


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def git_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Repository:
    files: dict[str, File]
    revision: str
    card: Any = field(default_factory=lambda: {"license": "mit"})
    token: str | None = None  # Makes it gated.


@dataclass
class Fault:
    """What goes wrong with the next `times` replies to paths that contain `where`."""

    where: str
    times: int = 1
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    cut: int | None = None  # Closes the connection after so many bytes of the body,
    stall: bool = False  # or stays silent there until `Hub.resume` is set.
    ignore_range: bool = False
    change: Callable[[bytes], bytes] = lambda body: body


@dataclass
class Request:
    path: str
    range: str | None
    authorization: str | None
    to_hub: bool


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The client may leave.
            super().handle()

    def do_GET(self) -> None:
        hub: Hub = self.server.hub
        url = urlsplit(self.path)
        path, to_hub = unquote(url.path), self.server is hub.front
        hub.requests.append(Request(path, self.headers["Range"], self.headers["Authorization"], to_hub))
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)/(revision|tree)/(\w+)", path)
        name, kind, revision = (api or re.match(r"/([^/]+/[^/]+)/(resolve|stored)/(\w+)/", path)).groups()
        repository = hub.repositories.get(name.lower())
        if not repository:
            return self.reply(401, b"{}", {"X-Error-Message": "Invalid username or password."})
        if revision not in ("main", repository.revision):
            return self.reply(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        barred = repository.token and self.headers["Authorization"] != f"Bearer {repository.token}"
        if kind == "revision":
            gated = "manual" if repository.token else False
            info = {"id": name, "sha": repository.revision, "gated": gated, "cardData": repository.card}
            return self.reply(200, json.dumps(info).encode(), {}, hub.fault_for(path))
        if kind == "tree":
            return self.list_files(hub, repository, path, parse_qs(url.query), barred)
        if kind == "resolve" and barred:
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        file = repository.files[path.split("/", 5)[5]]
        if kind == "resolve":  # Large files are on another host, and small ones behind a relative address.
            host = hub.storage_url if path.lower().endswith((".gguf", ".safetensors")) else ""
            return self.reply(302 if host else 307, b"moved", {"Location": host + url.path.replace(kind, "stored", 1)})
        self.send_file(file, hub.fault_for(path))

    def list_files(self, hub: "Hub", repository: Repository, path: str, query: dict, barred: bool) -> None:
        assert query["recursive"] == ["true"]
        entries = [{"type": "directory", "path": "folder.gguf", "size": 0, "oid": "0" * 40}]
        entries += [file.entry(name) for name, file in repository.files.items()]
        for entry in (entry for entry in entries if barred and "lfs" in entry):
            entry["lfs"]["oid"] = "*" * 64
        start = int(query.get("cursor", [0])[0])
        end = start + hub.page_size
        # As from a mirror, the link names another host.
        link = {"Link": f'<{hub.storage_url}{path}?recursive=true&cursor={end}>; rel="next"'}
        self.reply(200, json.dumps(entries[start:end]).encode(), link if entries[end:] else {}, hub.fault_for(path))

    def send_file(self, file: File, fault: Fault) -> None:
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if not wanted or fault.ignore_range:
            return self.reply(200, file.content, {}, fault)
        first, last = map(int, wanted.groups())
        part = file.content[first : last + 1].ljust(min(last + 1 - first, 2**24), b"\0")
        self.reply(206, part, {"Content-Range": f"bytes {first}-{last}/{file.size or len(file.content)}"}, fault)

    def reply(self, status: int, body: bytes, headers: dict[str, str], fault: Fault | None = None) -> None:
        fault = fault or Fault("")
        body = b"<html>Sorry</html>" if fault.status else fault.change(body)
        self.send_response(fault.status or status)
        for name, value in (headers | {"Content-Length": str(len(body))} | fault.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: fault.cut])
        if fault.stall:
            self.server.hub.resume.wait()
            self.wfile.write(body[fault.cut :])
        self.close_connection = fault.cut is not None


class Hub:
    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self.repositories: dict[str, Repository] = {}
        self.requests: list[Request] = []
        self.faults: list[Fault] = []
        self.page_size = 1000
        self.resume = threading.Event()
        self.front, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
        self.front.hub = self.storage.hub = self
        if tls:
            self.front.socket = tls.wrap_socket(self.front.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.front.server_port}"
        self.storage_url = f"http://127.0.0.1:{self.storage.server_port}"

    def add(self, name: str, files: dict[str, bytes | File], **more: Any) -> Repository:
        whole = {path: file if isinstance(file, File) else File(file) for path, file in files.items()}
        more.setdefault("revision", git_id(b"".join(file.content[:99] for file in whole.values())))
        self.repositories[name.lower()] = Repository(whole, **more)
        return self.repositories[name.lower()]

    def fail(self, where: str, **how: Any) -> None:
        self.faults.append(Fault(where, **how))

    def fault_for(self, path: str) -> Fault:
        fault = next((fault for fault in self.faults if fault.times > 0 and fault.where in path), Fault(""))
        fault.times -= 1
        return fault

    def ranges(self, part: str = "") -> list[str | None]:
        """Of each request for the contents of a file with this in its name."""
        return [each.range for each in self.requests if "/stored/" in each.path and part in each.path]


@contextlib.contextmanager
def running_hub(tls: ssl.SSLContext | None = None) -> Iterator[Hub]:
    hub = Hub(tls)
    with hub.front, hub.storage:
        for server in (hub.front, hub.storage):
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.resume.set()
            hub.front.shutdown()
            hub.storage.shutdown()
