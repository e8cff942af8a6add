"""Files go both ways between trainkit and the safetensors package."""

import pytest
import safetensors
import safetensors.torch
import torch
from binding import relative_error, shape
from torch import nn


def small_cnns(tk):
    theirs = nn.Sequential(
        *[nn.Conv2d(3, 5, 3, padding=1, bias=False), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Flatten(), nn.Linear(5 * 3 * 4, 7), nn.ReLU(), nn.Linear(7, 2)],
    )
    return tk.cnn(image=shape([3, 6, 8]), channels=[5], hidden=7, outputs=2), theirs


def assert_same_function(tk, ours, theirs):
    x = torch.randn(4, 3, 6, 8)
    tk.set_training(ours, False)
    assert relative_error(tk.torch(tk.forward(ours, tk.tensor(x))), theirs.eval()(x)) < 1e-5


def test_pytorch_runs_what_we_save(tk, tmp_path):
    ours, theirs = small_cnns(tk)
    tk.forward(ours, tk.tensor(torch.randn(4, 3, 6, 8) + 1))
    path = tmp_path / "model.safetensors"
    tk.save_weights(ours, path)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"format": "pt"}
    theirs.load_state_dict(safetensors.torch.load_file(path), strict=True)
    assert theirs[1].num_batches_tracked == 1
    assert_same_function(tk, ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_we_run_what_pytorch_saves(tk, tmp_path, dtype):
    ours, theirs = small_cnns(tk)
    theirs(torch.randn(4, 3, 6, 8) + 1)
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file(theirs.to(dtype).state_dict(), path, {"note": 'a "b"\n\u00e9'})
    tk.load_weights(ours, path)
    assert_same_function(tk, ours, theirs.float())


def test_odd_names_stay_text(tk, tmp_path):
    name = 'q"\\\n\t\u00e9\U0001f600'
    module = tk.module_create()
    tk.add_parameter(module, name, tk.tensor(torch.tensor(3.0)))
    path = tmp_path / "odd.safetensors"
    tk.save_weights(module, path)
    assert safetensors.torch.load_file(path) == {name: 3}
    safetensors.torch.save_file({name: torch.tensor(4.0)}, path)
    tk.load_weights(module, path)
    assert tk.item(tk.weight(module, name)) == 4


def test_a_pickle_is_told_apart(tk, tmp_path):
    ours, theirs = small_cnns(tk)
    torch.save(theirs.state_dict(), tmp_path / "model.pt")
    with pytest.raises(RuntimeError, match="not a safetensors file; if torch.save wrote it"):
        tk.load_weights(ours, tmp_path / "model.pt")
