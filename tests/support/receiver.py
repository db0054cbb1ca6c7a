"""A server that receives webhooks, and records each request."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver(ThreadingHTTPServer):
    """Responds with the status in the path, such as /200 or /500. /hang waits until `released` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def requests_about(self, shown):
        return [request for request in self.requests if json.loads(request["body"])["data"]["id"] == shown["id"]]

    def settings(self, *paths):
        return {"WORKUP_WEBHOOK_URLS": ", ".join(self.url + path for path in paths), "WORKUP_WEBHOOK_SECRET": SECRET}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append({"path": self.path, "headers": dict(self.headers), "body": body})
        if self.path == "/hang":
            self.server.released.wait()
        self.send_response(200 if self.path == "/hang" else int(self.path[-3:]))
        self.send_header("Location", "/200")
        self.end_headers()

    def log_message(self, *_):
        pass


def verify_webhook(request):
    return Webhook(SECRET).verify(request["body"], request["headers"])
