"""A real download into an empty cache. It needs the hub, or a mirror in HF_ENDPOINT."""

import hashlib
import os
from pathlib import Path

import huggingface_hub
import pytest

NAME = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.skipif(os.environ.get("HF_HUB_OFFLINE", "0") != "0", reason="HF_HUB_OFFLINE is set")
def test_a_real_download(tk, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    loaded = tk.from_pretrained(NAME)
    assert loaded.tokenizer
    assert tk.parameter_count(loaded.model) > 22_000_000

    cache = tmp_path / "hub"
    assert not huggingface_hub.scan_cache_dir(cache).warnings
    for name in "config.json", "tokenizer.json", "1_Pooling/config.json", "model.safetensors":
        found = huggingface_hub.hf_hub_download(NAME, name, cache_dir=cache, local_files_only=True)
        blob = Path(found).resolve()
        body = blob.read_bytes()
        as_in_git = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
        assert blob.name in (hashlib.sha256(body).hexdigest(), as_in_git)

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert tk.from_pretrained(NAME).tokenizer
