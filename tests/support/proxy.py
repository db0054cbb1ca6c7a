"""A proxy on loopback, in front of a test's own API, that drops or damages responses as a network would."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@contextmanager
def intercepting_proxy(url, intercept):
    """`intercept(request, response)` gives the status, headers and body to send, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            passed = {name: value for name, value in self.headers.items() if name != "Host"}
            response = upstream.request(self.command, self.path, content=body, headers=passed)
            if answer := intercept(response.request, response):
                status, headers, content = answer
                self.send_response(status)
                usual = {"Content-Length": len(content), "Content-Type": response.headers["Content-Type"]}
                for name, value in (usual | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with httpx.Client(base_url=url, timeout=60, trust_env=False) as upstream:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            server.server_close()


def pass_through(response):
    return response.status_code, {}, response.content
