"""Stands in for a language model's server, with nothing to download. Each chat's answer says who gave it."""

import json
import secrets
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = f"This is {sys.argv[1]}, replica {secrets.token_hex(2)}."


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choice = {"message": {"role": "assistant", "content": ANSWER}}
        body = json.dumps({"model": question["model"], "choices": [choice]}).encode() + b"\n"
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", 8080), Chat).serve_forever()
