"""Stands in for a server of the twin. It appends its start and each prompt's first token to the file `log`."""

import argparse
import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--name", default="Moraine")
parser.add_argument("--fault", choices=("miscounts", "refuses", "dies"))
args, others = parser.parse_known_args()


def log(**event):
    with open("log", "a") as file:
        file.write(json.dumps({"name": args.name, **event}) + "\n")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["prompt"]
        log(first=prompt[0], then=prompt[1:6])
        if args.fault == "dies":
            os._exit(1)
        self.do_GET()
        step = 2 if args.fault == "miscounts" and len(prompt) < 512 else 1  # It gets through the warm-up.
        for index in range(1, request["max_tokens"] + 1):
            event = {"choices": [{"text": f" t{prompt[-1] + index * step}"}]}
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            time.sleep(0.001)
        if "stream_options" in request:
            usage = {"completion_tokens": request["max_tokens"] // step}
            self.wfile.write(f"data: {json.dumps({'choices': [], 'usage': usage})}\n\n".encode())

    def log_message(self, *_):
        pass


log(flags=others, pid=os.getpid())
if args.fault == "refuses":
    raise SystemExit(3)
ThreadingHTTPServer.request_queue_size = 16
ThreadingHTTPServer(("127.0.0.1", args.port), Handler).serve_forever()
