"""Starts and stops the servers that the tests talk to, all on loopback."""

import contextlib
import http.client
import http.server
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

HOST = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def dead_address():
    """An address that refuses connections. The port is held, so nobody else can answer there."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield f"http://{HOST}:{held.getsockname()[1]}"


def answers(port, path):
    """Whether a GET gets any answer below 500."""
    try:
        with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status < 500
    except (OSError, http.client.HTTPException):
        return False


def wait_until(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


@contextlib.contextmanager
def program(command, port, log, path="/", **options):
    """Runs a server's program, with its output in the file `log`. Yields its address."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        wait_until(lambda: process.poll() is not None or answers(port, path))
        assert process.poll() is None, log.read_text()
        yield f"http://{HOST}:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its own group, with its workers
        process.wait()


QUIET_MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "no_proxy": HOST,
}


def mlflow_server(folder):
    port = free_port()
    command = [Path(sys.executable).with_name("mlflow"), "server", "--workers", "1"]
    command += ["--host", HOST, "--port", str(port), "--artifacts-destination", folder / "files"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/store.db"]
    variables = os.environ | QUIET_MLFLOW
    return program(command, port, folder / "log", "/health", cwd=folder, env=variables)


class Handler(http.server.BaseHTTPRequestHandler):
    """Reads a request's `body`, and hands itself to the server's function."""

    protocol_version = "HTTP/1.1"

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            self.server.function(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve  # noqa: N815

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def hang(self):
        """Says nothing until the client goes away."""
        self.rfile.read(1)

    def ask(self, address):
        """Passes the request on to the server at `address`. Returns what `answer` takes."""
        connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=120)
        with contextlib.closing(connection):
            connection.request(self.command, self.path, self.body, dict(self.headers))
            reply = connection.getresponse()
            kept = [h for h in reply.getheaders() if h[0].lower() != "transfer-encoding"]
            return reply.status, reply.read(), [(name.title(), value) for name, value in kept]


@contextlib.contextmanager
def serving(function, tls=None):
    """Calls `function` with a Handler for each request. Yields the address."""
    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.function = function
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
