"""Requests through the real curl, to servers on loopback."""

import os
import random
import shutil
import subprocess

import pytest
from binding import ROOT
from servers import dead_address, serving

CLIENT = r"""
// One request through curl: METHOD BODY_PATH, with the address and a header in the environment.
// Prints the status or the problem, and then the body.
#define _XOPEN_SOURCE 700
#include "base/context.h"
#include "formats/net/http.h"

#include <signal.h>
#include <sys/time.h>

static void tick(int number) {
    (void)number;
}

int main(int argc, char **argv) {
    if (getenv("TICKING")) { // as a game's or a profiler's timer does
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    }
    const char *headers[] = {getenv("HEADER"), NULL};
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk__http_call call = {.request = {argv[1], getenv("URL"), headers, argc > 2 ? argv[2] : NULL,
                                      .timeout = getenv("IMPATIENT") ? 1 : 60}};
    tk__http_send(tk, &call);
    printf("%s\n", tk__http_outcome(&call).text);
    if (call.body.data)
        fwrite(call.body.data, 1, call.body.size, stdout);
    tk__http_free(tk, &call);
    tk_destroy(tk);
    return 0;
}
"""


@pytest.fixture(scope="module")
def request_with(tmp_path_factory):
    folder = tmp_path_factory.mktemp("http")
    source = folder / "client.c"
    source.write_text(CLIENT)
    build = ["cc", "-std=c11", f"-I{ROOT}/src", source, "-o", folder / "client", "-lm", "-pthread"]
    subprocess.run(build, check=True)

    def run(method, url, *body, cwd=folder, **variables):
        environment = {"PATH": os.environ["PATH"], "URL": url, **variables}
        command = [folder / "client", method, *body]
        done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, check=True)
        outcome, _, answer = done.stdout.partition(b"\n")
        return outcome.decode(), answer

    return run


@pytest.mark.parametrize("path", ["/a/../b%20[1]{x}?q=1", "/", "/folder/?list", "?x=/y"])
@pytest.mark.parametrize(("method", "name"), [("PUT", "-"), ("POST", 'a "b" \\ [é]\n.bin')])
def test_requests_arrive_as_they_were_given(request_with, tmp_path, path, method, name):
    data = random.Random(0).randbytes(1_200_000)
    (tmp_path / name).write_bytes(data)
    seen = []

    def echo(request):
        seen.append((request.command, request.path, request.headers["X-Odd"]))
        request.answer(201, request.body)

    with serving(echo) as url:
        found = request_with(method, url + path, name, cwd=tmp_path, HEADER='X-Odd: "a\\b" #c')
    assert found == ("the server answered 201", data)
    assert seen == [(method, "/" + path.removeprefix("/"), '"a\\b" #c')]


@pytest.mark.parametrize(
    ("method", "reply", "outcome", "body"),
    [
        ("GET", b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n", "200", b"ab"),
        ("HEAD", b"200 OK\r\nContent-Length: 50\r\n\r\n", "200", b""),
        ("POST", b"302 Found\r\nLocation: /next\r\nContent-Length: 0\r\n\r\n", "302", b""),
        ("GET", b"200 OK\r\nContent-Length: 50\r\n\r\nab", "the connection broke", b"ab"),
    ],
)
def test_kinds_of_answers(request_with, method, reply, outcome, body):
    with serving(lambda request: request.wfile.write(b"HTTP/1.1 " + reply)) as url:
        found = request_with(method, url)
    assert found[0].endswith(outcome)
    assert found[1] == body


def test_the_hosts_signals_do_not_cut_a_request_short(request_with):
    with serving(lambda request: request.hang()) as url:
        assert "took too long" in request_with("GET", url, IMPATIENT="1", TICKING="1")[0]


def test_trouble_is_named(request_with, tmp_path):
    (tmp_path / "own").write_text("text")
    assert "no http or https" in request_with("GET", f"file://{tmp_path}/own")[0]
    with dead_address() as url:
        assert "takes no connection" in request_with("GET", url)[0]
        assert "curl could not be started" in request_with("GET", url, PATH=str(tmp_path))[0]
    with serving(lambda request: request.hang()) as url:
        assert "took too long" in request_with("GET", url, IMPATIENT="1")[0]
        for path in ("/file", "/"):
            assert "cannot be read" in request_with("PUT", url + path, "gone", IMPATIENT="1")[0]


def test_no_secret_is_on_the_command_line_and_no_curlrc_is_read(request_with, tmp_path):
    spy = tmp_path / "curl"
    spy.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/words\nexec {shutil.which("curl")} "$@"\n')
    spy.chmod(0o755)
    (tmp_path / ".curlrc").write_text('header = "X-Stray: 1"\n')
    with serving(lambda request: request.answer(200, str(request.headers).encode())) as url:
        _, headers = request_with(
            "GET",
            url.replace("//", "//me:hush@"),
            HEADER="X-Token: hush",
            PATH=str(tmp_path),
            HOME=str(tmp_path),
        )
    assert b"X-Token: hush" in headers
    assert b"Basic bWU6aHVzaA==" in headers
    assert b"Stray" not in headers
    assert (tmp_path / "words").read_text() == "-q -K -\n"
