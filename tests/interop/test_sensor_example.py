"""examples/sensor.c: what it learns, and that the model is the same in each form that it leaves."""

import ctypes
import json
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
from binding import BUILD
from test_c_export import C99, load, run, succeed

ACTIVITIES = ["cycling", "resting", "running", "walking"]
FIRMWARE = """
#include "activity.h"

// window[axis][t] holds the last two seconds of readings.
const char *classify(float window[3][50]) {
    static float work[ACTIVITY_WORK_SIZE];
    float scores[ACTIVITY_OUTPUT_SIZE];
    activity_run((float *)window, scores, work);
    return activity_class_names[activity_class(scores)];
}
"""


def swing(hertz, forward, upward):
    """A window [3, 50] of a level sensor, without noise."""
    phase = 2 * np.pi * hertz * np.arange(50) / 25
    return np.float32([forward * np.cos(phase), 0 * phase, 9.81 + upward * np.sin(phase)])


WINDOWS = np.stack([swing(1.3, 2, 1.2), swing(0, 0, 0), swing(2.8, 2.5, 4), swing(1.8, 1.5, 2.5)])


def sensor(folder, *flags):
    command = [BUILD / "sensor", "--output_dir", folder, "--threads", "1", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def accuracy_in(folder):
    return json.loads((folder / "all_results.json").read_text())["eval_accuracy"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sensor")
    done = sensor(folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_it_learns_the_made_up_recording(folder):
    assert accuracy_in(folder) > 0.9


def test_the_saved_model_and_both_exports_agree(tk, folder):
    noisy = WINDOWS + np.random.default_rng(0).normal(size=(8, *WINDOWS.shape))
    windows = np.concatenate([WINDOWS, *noisy], dtype=np.float32)
    ours = tk.torch(tk.forward(tk.load_model(folder), tk.tensor(torch.from_numpy(windows))))
    assert ours[:4].argmax(1).tolist() == [0, 1, 2, 3]

    source = folder / "activity.c"
    library = load(source)
    in_c = [run(library, source, window) for window in windows]
    np.testing.assert_allclose(in_c, ours, rtol=1e-4, atol=1e-4)
    session = onnxruntime.InferenceSession(folder / "activity.onnx")
    np.testing.assert_allclose(session.run(None, {"input": windows})[0], ours, rtol=1e-4, atol=1e-4)


def test_predict_and_the_firmware_name_the_activities(folder):
    command = [BUILD / "predict", "--model_name_or_path", folder, "--shape", "[3 50]"]
    numbers = " ".join(map(str, WINDOWS.ravel()))
    lines = subprocess.check_output(command, input=numbers, text=True).splitlines()
    assert [line.split()[-1] for line in lines] == ACTIVITIES

    (folder / "firmware.c").write_text(FIRMWARE)
    classify = load(folder / "firmware.c", folder / "activity.c").classify
    classify.restype = ctypes.c_char_p
    assert [classify(window.ctypes).decode() for window in WINDOWS] == ACTIVITIES


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
def test_the_firmware_links_for_a_cortex_m4_in_8_kb(folder, tmp_path):
    (tmp_path / "firmware.c").write_text(FIRMWARE)
    flags = ["-Os", "-mcpu=cortex-m4", "--specs=nano.specs", "-nostartfiles", "-Wl,-e,classify"]
    sources = ["firmware.c", folder / "activity.c", "-I", folder]
    succeed("arm-none-eabi-gcc", *C99, *flags, *sources, "-lm", cwd=tmp_path)
    flash, data, bss = succeed("arm-none-eabi-size", "a.out", cwd=tmp_path).split()[6:9]
    assert int(flash) < 8192
    assert int(data) + int(bss) < 2048


def test_it_learns_a_file_with_other_columns_and_numbered_activities(tmp_path):
    bouts = [(7, swing(1, 2, 2)), (10, swing(4, 2, 2))] * 5
    rows = [f"{label};{z};now;{y};{x}" for label, bout in bouts for x, y, z in np.tile(bout, 5).T]
    (tmp_path / "wrist.csv").write_text("\n".join(["Activity;Z;time;Y;X", *rows]))
    done = sensor(tmp_path / "run", "--train_file", tmp_path / "wrist.csv")
    assert done.returncode == 0, done.stderr
    assert accuracy_in(tmp_path / "run") > 0.9
    assert json.loads((tmp_path / "run/config.json").read_text())["labels"] == ["7", "10"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x,y,activity\n1,2,a\n", '"z"'),
        ("x,y,z,activity\n1,2,3,a\n1,,3,a\n", "y is missing"),
        ("x,y,z,activity\n1,2,3,a\n1,2,3,\n", "the activity is missing"),
        ("x,y,z,activity\n1,2,3,a\n1,2,3,b\n", "too short"),
    ],
)
def test_a_bad_recording_is_refused(tmp_path, text, words):
    (tmp_path / "bad.csv").write_text(text)
    done = sensor(tmp_path / "run", "--train_file", tmp_path / "bad.csv")
    assert done.returncode == 1
    assert words in done.stderr
