"""Proxies on loopback that break on request."""

import re
import select
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, ThreadingTCPServer

import requests


class _Serving:
    daemon_threads = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length") or 0))
        endpoint = self.path.partition("?")[0].removeprefix("/api/2.0/mlflow/")
        with proxy.lock:
            proxy.seen.append((endpoint, self.headers, body))
            fault = proxy.meddle(*proxy.seen[-1])
        status, content = (200 if fault == "swallow" else fault), b"{}"
        if fault in (None, "lose the reply"):
            headers = {name: self.headers.get(name, "") for name in ("Content-Type", "x-mlflow-experiment-id")}
            reply = requests.request(self.command, proxy.upstream + self.path, data=body, headers=headers, timeout=60)
            status, content = reply.status_code, proxy.rewrite(endpoint, reply.content)
            with proxy.lock:
                proxy.points_returned += content.count(b'"timestamp"') * ("/metrics/" in self.path)
        if fault != "lose the reply":
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                if status == 429 and proxy.retry_after:
                    self.send_header("Retry-After", str(proxy.retry_after))
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *_):
        pass


class Proxy(_Serving, ThreadingHTTPServer):
    """`meddle(endpoint, headers, body)` returns None, a status to answer with, "swallow" or "lose the reply"."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.seen, self.meddle, self.lock = [], lambda *_: None, threading.Lock()
        self.retry_after, self.points_returned = None, 0
        self.rewrite = lambda endpoint, reply: reply


class _DatabaseRelay(BaseRequestHandler):
    def handle(self):
        proxy, wrote = self.server, False
        with socket.create_connection(("127.0.0.1", proxy.upstream)) as database, suppress(ConnectionError):
            while data := (sender := select.select([self.request, database], [], [])[0][0]).recv(2**16):
                # PostgreSQL names each statement that it has completed.
                wrote |= sender is database and bool(re.search(rb"(INSERT 0|UPDATE) \d+\0", data))
                if sender is database and wrote and b"COMMIT\0" in data:
                    wrote, proxy.commits_to_pass = False, proxy.commits_to_pass - 1
                    if proxy.commits_to_pass == -1:
                        return
                (self.request if sender is database else database).sendall(data)


class DatabaseProxy(_Serving, ThreadingTCPServer):
    """Lets `commits_to_pass` writes to PostgreSQL through, and hangs up once the next has been committed."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _DatabaseRelay)
        self.upstream, self.port, self.commits_to_pass = upstream, self.server_address[1], -1
