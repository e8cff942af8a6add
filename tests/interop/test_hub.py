"""Downloads from a hub on loopback, with huggingface_hub as the judge of the cache."""

import hashlib
import os
import subprocess
import sys
import threading
from urllib.parse import unquote

import huggingface_hub
import pytest
import torch
from binding import BUILD, Context, ffi, lib
from huggingface_hub.utils import WeakFileLock
from mpi import OPEN_MPI
from servers import HOST, dead_address, serving, wait_until

NAME = "owner/tiny"
TOKEN = "hf_not_a_real_token_at_all"
URL_PATH = "/{repo_id}/resolve/{revision}/{filename}"
WEIGHTS = "model.safetensors"
SIZES = "n_layer=1,n_embd=16,n_head=2,vocab_size=32000,n_positions=4"  # 2 MB
LOADER = """
import ctypes as c, sys
lib = c.CDLL(sys.argv[1])
lib.tk_create.restype = c.c_void_p
lib.tk_from_pretrained.restype = type("Pair", (c.Structure,), {"_fields_": [("p", c.c_void_p * 2)]})
tk = c.c_void_p(lib.tk_create(None))
sys.exit(not lib.tk_from_pretrained(tk, sys.argv[2].encode(), None).p[0])
"""


class Hub:
    """Redirects for the weights as the real one does, or else answers as a plain mirror."""

    def __init__(self, files):
        self.files = dict(files)
        self.commit = "c" * 40
        self.is_mirror = False
        self.storage = self.address = ""
        self.log = []  # (method, path, headers)
        self.faults = []  # each takes the place of one transfer of the weights
        self.override = None

    def etag(self, name):
        return (hashlib.sha256 if name == WEIGHTS else hashlib.sha1)(self.files[name]).hexdigest()

    def transfers(self):
        ending = WEIGHTS if self.is_mirror else "?signed"
        return [h for method, path, h in self.log if method == "GET" and path.endswith(ending)]

    def send(self, request, name, headers):
        body = self.files[name]
        if request.command == "HEAD":
            return request.answer(200, b"", {**headers, "Content-Length": len(body)})
        if name == WEIGHTS and self.faults:
            return self.faults.pop(0)(request, body)
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        part = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"} if start else {}
        return request.answer(206 if start else 200, body[start:], headers | part)

    def __call__(self, request):
        self.log.append((request.command, request.path, request.headers))
        if self.override:
            return request.answer(self.override[0], b"", self.override[1])
        if request.path == "/blob?signed":
            return self.send(request, WEIGHTS, {"ETag": '"' + "e" * 64 + '"'})
        repository, _, rest = request.path.removeprefix("/api")[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        known = {"X-Repo-Commit": self.commit}
        refusal = None
        if repository != NAME:
            refusal = 401, {"X-Error-Code": "RepoNotFound"}
        elif unquote(revision) not in ("main", "refs/pr/1", self.commit):
            refusal = 404, {"X-Error-Code": "RevisionNotFound"}
        elif name not in self.files:
            refusal = 404, {"X-Error-Code": "EntryNotFound", **known}
        if refusal:
            return (
                request.answer(404)
                if self.is_mirror
                else request.answer(refusal[0], b"", refusal[1])
            )
        etag = f'"{self.etag(name)}"'
        if self.is_mirror or request.path.startswith("/api"):
            return self.send(request, name, {**known, "ETag": f"W/{etag}"})
        known |= {"X-Linked-Etag": etag, "Location": f"/api{request.path}"}
        if name == WEIGHTS:
            known["X-Linked-Size"] = len(self.files[name])
            known["Location"] = f"{self.storage}/blob?signed"
        return request.answer(302, b"", known)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    tk = Context(threads=1)
    options = {"head": lib.TK_HEAD_CAUSAL_LM, "from_scratch": True, "config_overrides": SIZES}
    tk.save_model(tk.from_pretrained("gpt2", **options).model, folder)
    tk.destroy()
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def hub(published, tmp_path, monkeypatch):
    served = Hub(published)
    with serving(served) as served.address, serving(served) as served.storage:
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("HF_ENDPOINT", served.address + "/")
        monkeypatch.setenv("no_proxy", HOST)
        settings = {
            "ENDPOINT": served.address,
            "HUGGINGFACE_CO_URL_TEMPLATE": served.address + URL_PATH,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_XET": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        yield served


def python_fetches(hub, home, name, **options):
    url = huggingface_hub.hf_hub_url(NAME, name, endpoint=hub.address)
    assert url.startswith(f"{hub.address}/"), "Python would leave loopback"
    return huggingface_hub.hf_hub_download(
        NAME, name, cache_dir=home / "hub", endpoint=hub.address, token=False, **options
    )


def check_cache(hub, home, **options):
    for name, body in hub.files.items():
        with open(python_fetches(hub, home, name, local_files_only=True, **options), "rb") as file:
            assert file.read() == body
    assert not huggingface_hub.scan_cache_dir(home / "hub").warnings
    assert not list(home.rglob("*.incomplete"))


def blob_of(hub, home, ending=""):
    return home / "hub" / "models--owner--tiny" / "blobs" / (hub.etag(WEIGHTS) + ending)


def start_loading():
    command = [sys.executable, "-S", "-c", LOADER, BUILD / "libtrainkit.so", NAME]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def cut_off(request, body):
    request.answer(200, body[:700_000], {"Content-Length": len(body)})


def whole(request, body):
    request.answer(200, body)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_python_reads_our_cache_and_we_ask_only_once(tk, hub, tmp_path, is_mirror, capfd):
    hub.is_mirror = is_mirror
    tk.from_pretrained(NAME)
    assert "model.safetensors  2/2" in capfd.readouterr().err
    check_cache(hub, tmp_path)
    mark = huggingface_hub.try_to_load_from_cache(NAME, "tokenizer.json", tmp_path / "hub")
    assert mark is huggingface_hub._CACHED_NO_EXIST
    hub.log.clear()
    tk.from_pretrained(NAME)
    assert not hub.log


def test_we_read_pythons_cache_also_without_a_server(tk, hub, tmp_path, monkeypatch, capfd):
    hub.is_mirror = True
    python_fetches(hub, tmp_path, "config.json")
    with monkeypatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "True")
        with pytest.raises(RuntimeError, match=r"HF_HUB_OFFLINE.*lacks model\.safetensors"):
            tk.from_pretrained(NAME)
    python_fetches(hub, tmp_path, WEIGHTS)
    hub.log.clear()
    with dead_address() as dead:
        for change in ("HF_HUB_OFFLINE", "1"), ("HF_ENDPOINT", dead):
            with monkeypatch.context() as patch:
                patch.setenv(*change)
                assert tk.from_pretrained(NAME).model
    assert not hub.log
    assert "takes no connection" in capfd.readouterr().err
    hub.override = 404, {}  # a wrong endpoint must leave no marks
    assert tk.from_pretrained(NAME).model
    assert not list(tmp_path.rglob(".no_exist"))


def test_revisions(tk, hub, tmp_path):
    tk.from_pretrained(NAME)
    hub.commit = "d" * 40
    hub.files["config.json"] += b"\n"
    for revision in "refs/pr/1", hub.commit:
        tk.from_pretrained(NAME, revision=revision)
        check_cache(hub, tmp_path, revision=revision)
    ref = tmp_path / "hub" / "models--owner--tiny" / "refs" / "main"
    assert ref.read_text() == "c" * 40
    ref.unlink()
    tk.from_pretrained(NAME)
    assert ref.read_text() == hub.commit
    ref.write_text("../../..")
    tk.from_pretrained(NAME)
    assert ref.read_text() == hub.commit
    assert len(hub.transfers()) == 1


def test_where_the_cache_is(tk, hub, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for variable, value, cache in [
        ("HOME", tmp_path, ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", tmp_path / "x", "x/huggingface/hub"),
        ("HF_HOME", "~/é y", "é y/hub"),
        ("HF_HUB_CACHE", tmp_path / "z", "z"),
    ]:
        monkeypatch.setenv(variable, str(value))
        tk.from_pretrained(NAME, from_scratch=True)
        assert huggingface_hub.try_to_load_from_cache(NAME, "config.json", tmp_path / cache)


@pytest.mark.parametrize("in_file", [False, True])
def test_only_the_endpoint_gets_the_token(tk, hub, tmp_path, monkeypatch, in_file):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n" if in_file else "other")
    if not in_file:
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    tk.from_pretrained(NAME)
    sent = {(f"http://{h['Host']}", h["Authorization"]) for _, _, h in hub.log}
    assert sent == {(hub.address, f"Bearer {TOKEN}"), (hub.storage, None)}
    hub.override = 403, {"X-Error-Code": TOKEN, "X-Error-Message": TOKEN}
    with pytest.raises(RuntimeError, match="answered 403") as failure:
        tk.from_pretrained("owner/other")
    assert TOKEN not in str(failure.value)


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        ([cut_off], [None, "bytes=700000-"]),
        ([cut_off, whole], [None, "bytes=700000-"]),
        ([lambda request, _: request.answer(503)], [None, None]),
        ([cut_off, lambda request, _: request.answer(416)], [None, "bytes=700000-", None]),
        (
            [cut_off, lambda r, body: r.answer(206, body[5:], {"Content-Range": "bytes 5-"})],
            [None, "bytes=700000-", None],
        ),
    ],
)
def test_a_broken_transfer_goes_on(tk, hub, tmp_path, faults, ranges):
    hub.faults = list(faults)
    tk.from_pretrained(NAME)
    assert [headers["Range"] for headers in hub.transfers()] == ranges
    check_cache(hub, tmp_path)


def test_resume_after_a_kill(tk, hub, tmp_path):
    hub.faults = [lambda request, body: (cut_off(request, body), request.hang())]
    part = blob_of(hub, tmp_path, ".incomplete")
    with start_loading() as loader:
        try:
            wait_until(lambda: part.exists() and part.stat().st_size > 600_000)
        finally:
            loader.kill()
    size = part.stat().st_size
    assert not huggingface_hub.scan_cache_dir(tmp_path / "hub").warnings
    tk.from_pretrained(NAME)
    assert hub.transfers()[-1]["Range"] == f"bytes={size}-"
    check_cache(hub, tmp_path)


@pytest.mark.parametrize("size", [1000, 5_000_000])
def test_a_damaged_part_is_fetched_again(tk, hub, tmp_path, size):
    blob_of(hub, tmp_path).parent.mkdir(parents=True)
    blob_of(hub, tmp_path, ".incomplete").write_bytes(b"x" * size)
    tk.from_pretrained(NAME)
    check_cache(hub, tmp_path)


def test_wrong_bytes_are_not_kept(tk, hub, tmp_path):
    for change, words in [
        (lambda body: body[:-1] + b"?", "another SHA-256"),
        (lambda body: body[:-1], "another size"),
        (lambda body: body + b"?", "another size"),
    ]:
        hub.faults = [lambda request, body, change=change: request.answer(200, change(body))]
        with pytest.raises(RuntimeError, match=words):
            tk.from_pretrained(NAME)
        assert not list(tmp_path.rglob(f"blobs/{hub.etag(WEIGHTS)}*"))


def test_we_wait_for_pythons_lock(hub, tmp_path):
    lock = tmp_path / "hub" / ".locks" / "models--owner--tiny" / f"{hub.etag(WEIGHTS)}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        loaders = [start_loading(), start_loading()]
        lines = [loader.stderr.readline() for loader in loaders]
        assert not hub.transfers()
    for loader, line in zip(loaders, lines, strict=True):
        loader.communicate(timeout=60)
        assert "waiting for another download" in line
        assert loader.returncode == 0
    assert len(hub.transfers()) == 1
    check_cache(hub, tmp_path)


def test_the_ranks_of_one_host_download_a_model_once(hub, tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    (tmp_path / "text.txt").write_text("a a a a a a\n" * 3)
    flags = ["--model_name_or_path", NAME, "--tokenizer_name", tmp_path, "--threads", 1]
    flags += ["--do_eval", "--validation_file", tmp_path / "text.txt"]
    OPEN_MPI.check(3, OPEN_MPI.program("run_clm"), *flags, "--output_dir", tmp_path / "out")
    assert len(hub.transfers()) == 1
    check_cache(hub, tmp_path)


def test_python_waits_for_our_lock(tk, hub, tmp_path):
    hub.is_mirror = True
    python = threading.Thread(target=python_fetches, args=(hub, tmp_path, WEIGHTS))

    def slow(request, body):
        hub.log.clear()
        python.start()
        wait_until(lambda: hub.log)
        python.join(0.3)
        whole(request, body)

    hub.faults = [slow]
    tk.from_pretrained(NAME)
    python.join()
    assert not hub.transfers()
    check_cache(hub, tmp_path)


def test_refusals_name_their_cause(tk, hub, tmp_path):
    with pytest.raises(RuntimeError, match=r"is no folder.*no such model.*spelling"):
        tk.from_pretrained("owner/tyny")
    with pytest.raises(RuntimeError, match="no such revision"):
        tk.from_pretrained(NAME, revision="v9")
    hub.is_mirror = True
    with pytest.raises(RuntimeError, match=r"is no folder.*no such model.*spelling"):
        tk.from_pretrained("runs/lats")
    for status, headers, words in [
        (401, {"X-Error-Code": "GatedRepo", "X-Repo-Commit": hub.commit}, "gated.*HF_TOKEN"),
        (200, {}, "is no hub"),
        (200, {"X-Repo-Commit": "../" * 13 + "x", "ETag": "abc"}, "is no hub"),
        (200, {"X-Repo-Commit": hub.commit, "ETag": "../../x"}, "is no hub"),
        (302, {"Location": "again"}, "more than ten times"),
        (302, {"Location": f"file://{tmp_path}/x"}, "not https"),
    ]:
        hub.override = status, headers
        with pytest.raises(RuntimeError, match=words):
            tk.from_pretrained(NAME)
    assert not os.listdir(tmp_path)


def test_an_adapter_loads_by_name(tk, hub, tmp_path):
    model = tk.mlp(inputs=3, hidden=[4], outputs=2)
    twin = tk.clone(model)
    tk.add_lora(model, ffi.NULL)
    tk.save_model(model, tmp_path / "adapter")
    hub.files = {path.name: path.read_bytes() for path in (tmp_path / "adapter").iterdir()}
    hub.is_mirror = True
    tk.load_lora(twin, NAME)
    assert torch.equal(*(tk.torch(tk.weight(m, "0.lora_A")) for m in (model, twin)))
    check_cache(hub, tmp_path)
