"""WAV against SciPy and Python's wave, resampling against SciPy, and log-mel against PyTorch."""

import json
import os
import struct
import subprocess
import tarfile
import wave

import numpy as np
import pytest
import torch
from binding import BUILD, ROOT, ffi, to_c
from scipy import signal
from scipy.io import wavfile

DIGITS = ROOT / os.environ.get("DATA", "../shared/data") / "digits.tar.gz"
RATES = [
    (44100, 16000),
    (48000, 16000),
    (8000, 16000),
    (16000, 22050),
    (44101, 16000),
    (7999, 8000),
]


def read(tk, path):
    audio = tk.read_audio({"path": to_c(path), "data": ffi.NULL, "size": 0})
    return audio.sample_rate, tk.torch(audio.samples).numpy()


def scipy_mono(path):
    rate, x = wavfile.read(path)
    x = x.reshape(len(x), -1)
    full_scale = 1 if x.dtype.kind == "f" else 2.0 ** (8 * x.itemsize - 1)
    return rate, (x / full_scale - (x.dtype == np.uint8)).mean(axis=1)


def assert_reads_like_scipy(tk, path):
    (rate, ours), (their_rate, theirs) = read(tk, path), scipy_mono(path)
    assert rate == their_rate
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-7)


def chunk(tag, data):
    return tag + struct.pack("<I", len(data)) + data + b"\0" * (len(data) % 2)


def resample(tk, x, rate, new_rate):
    audio = {"samples": tk.tensor(torch.from_numpy(x)), "sample_rate": rate}
    result = tk.resample_audio(audio, new_rate)
    return tk.torch(result.samples).double().numpy()


def decibels(x, reference):
    return 10 * np.log10(np.mean(x**2) / np.mean(reference**2))


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_wav_from_scipy_and_wave(tk, tmp_path, channels):
    rng = np.random.default_rng(0)
    path = tmp_path / "sound.wav"
    for code in ["u1", "i2", "i4", "f4", "f8"]:
        x = np.frombuffer(rng.bytes(101 * channels * int(code[1])), code)
        x = rng.uniform(-1, 1, x.shape).astype(code) if code[0] == "f" else x
        wavfile.write(path, 44100, x.reshape(101, channels))
        assert_reads_like_scipy(tk, path)
    for width in [1, 2, 3, 4]:
        with wave.open(str(path), "wb") as file:
            file.setparams((channels, width, 11025, 0, "NONE", ""))
            file.writeframes(rng.bytes(101 * channels * width))
        assert_reads_like_scipy(tk, path)


@pytest.mark.parametrize(("codec", "bits", "valid"), [(1, 24, 24), (1, 32, 24), (3, 32, 32)])
def test_extensible_wav_among_odd_chunks_and_as_rf64(tk, tmp_path, codec, bits, valid):
    data = np.random.default_rng(0).uniform(-1, 1, 63).astype("f4").tobytes()[: 63 * bits // 8]
    frame = 3 * bits // 8
    form = struct.pack("<HHIIHHHHI", 0xFFFE, 3, 48000, 48000 * frame, frame, bits, 22, valid, 7)
    form += struct.pack("<I", codec) + bytes.fromhex("00001000800000aa00389b71")
    head = chunk(b"JUNK", b"odd") + chunk(b"fmt ", form) + chunk(b"LIST", b"INFOdata!")
    tail = chunk(b"data", data) + chunk(b"LIST", b"INFO after the samples")
    path = tmp_path / "sound.wav"
    path.write_bytes(chunk(b"RIFF", b"WAVE" + head + tail))
    assert_reads_like_scipy(tk, path)
    sizes = chunk(b"ds64", struct.pack("<QQQI", 40 + len(head + tail), len(data), 21, 0))
    path.write_bytes(
        b"RF64\xff\xff\xff\xffWAVE" + sizes + head + b"data\xff\xff\xff\xff" + tail[8:]
    )
    assert_reads_like_scipy(tk, path)


@pytest.mark.parametrize(("rate", "new_rate"), RATES)
def test_resampling_is_close_to_scipys(tk, rate, new_rate):
    """On tones that both filters pass: SciPy's is shorter, and so less flat."""
    hz = np.linspace(0.02, 0.8, 17)[:, None] * min(rate, new_rate) / 2

    def tones(length, rate):
        return np.sin(2 * np.pi * hz * np.arange(length) / rate + hz).sum(axis=0)

    x = tones(rate // 5, rate)
    ours, theirs = resample(tk, x, rate, new_rate), signal.resample_poly(x, new_rate, rate)
    assert ours.shape == theirs.shape
    from_scipy = decibels((ours - theirs)[200:-200], theirs)
    from_truth = decibels((ours - tones(len(ours), new_rate))[200:-200], theirs)
    print(f"{rate} to {new_rate}: {from_scipy:.0f} dB from SciPy, {from_truth:.0f} from the truth")
    assert from_scipy < -50
    assert from_truth < -90


@pytest.mark.parametrize(("rate", "new_rate"), [pair for pair in RATES if pair[0] > pair[1]])
def test_resampling_passes_its_band_and_rejects_aliases(tk, rate, new_rate):
    def gain(hz):
        x = np.sin(2 * np.pi * hz * np.arange(rate // 20) / rate + 1)
        return decibels(resample(tk, x, rate, new_rate)[100:-100], x)

    worst = max(gain(hz) for hz in new_rate / 2 + np.geomspace(1, (rate - new_rate) / 2.01, 40))
    print(f"{rate} to {new_rate}: aliases at {worst:.0f} dB")
    assert worst < -85
    assert abs(gain(0.87 * new_rate / 2)) < 0.02


def filter_bank(rate, size, bands, low, high, is_slaney):
    hz = np.linspace(low, high, 400001)
    slaney = np.where(hz < 1000, hz * 0.015, 15 + np.log(np.maximum(hz, 1) / 1000) / 0.06875177742)
    mel = slaney if is_slaney else np.log1p(hz / 700)
    corners = np.interp(np.linspace(mel[0], mel[-1], bands + 2), mel, hz)
    bins = np.fft.rfftfreq(size, 1 / rate)
    bank = np.array([np.interp(bins, corners[i : i + 3], [0, 1, 0]) for i in range(bands)])
    return bank * (2 / (corners[2:] - corners[:-2]))[:, None] if is_slaney else bank


@pytest.mark.parametrize("is_slaney", [False, True])
@pytest.mark.parametrize(
    ("window", "size", "low", "high"),
    [(400, 400, 0, 8000), (401, 512, 50, 7600), (1103, 1103, 0, 8000), (551, 551, 1500, 4000)],
)
def test_log_mel_is_torch_stft_under_a_filter_bank(tk, is_slaney, window, size, low, high):
    x = torch.randn(3200) * torch.linspace(0.01, 1, 3200)
    hann = torch.hann_window(window, dtype=torch.float64)
    power = torch.stft(x.double(), size, 160, window, hann, return_complex=True).abs() ** 2
    theirs = np.log(filter_bank(16000, size, 40, low, high, is_slaney) @ power.numpy())
    audio = {"samples": tk.tensor(x), "sample_rate": 16000}
    options = {"bands": 40, "window": window, "fft_size": size, "low_hz": low, "high_hz": high}
    ours = tk.torch(tk.log_mel(audio, scale=int(is_slaney), **options)).numpy()
    print(f"log-mel is off by {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.skipif(not DIGITS.exists(), reason="DATA has no digits.tar.gz")
def test_the_spoken_digits_config_learns(tmp_path):
    with tarfile.open(DIGITS) as archive:
        archive.extractall(tmp_path, filter="data")
    config = ROOT / "examples/configs/spoken_digits.json"
    command = [BUILD / "train", config, "duration=12ep", "--threads", "1", "--output_dir", "run"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads((tmp_path / "run/all_results.json").read_text())["eval_accuracy"] > 0.85
