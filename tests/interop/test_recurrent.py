"""LSTM and GRU layers against PyTorch's, on seeded random shapes."""

import random

import pytest
import torch
from binding import NONE, ffi, relative_error
from safetensors.torch import save_file
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def run_theirs(layer, x, lengths, states):
    """The outputs and the last states, as a list."""
    is_lstm = isinstance(layer, torch.nn.LSTM)
    state = None if not states else tuple(states) if is_lstm else states[0]
    if lengths is None:
        y, last = layer(x, state)
    else:
        y, last = layer(pack_padded_sequence(x, lengths, True, enforce_sorted=False), state)
        y, _ = pad_packed_sequence(y, True, total_length=x.shape[1])
    return [y, *last] if is_lstm else [y, last]


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_outputs_states_and_gradients(tk, tmp_path, kind, seed):
    pick = random.Random(seed).randint
    batch, steps, inputs, layers = pick(1, 15), pick(1, 9), pick(1, 40), pick(1, 3)
    hidden = 301 if seed == 0 else pick(1, 80)
    bidirectional, no_bias, has_lengths, has_state = (bool(seed >> bit & 1) for bit in range(4))
    theirs = getattr(torch.nn, kind.upper())(
        inputs, hidden, layers, not no_bias, batch_first=True, bidirectional=bidirectional
    )
    ours = getattr(tk, f"{kind}_layer")(
        inputs=inputs, hidden=hidden, layers=layers, bidirectional=bidirectional, no_bias=no_bias
    )
    assert list(tk.weights(ours)) == list(theirs.state_dict())
    save_file(theirs.state_dict(), tmp_path / "weights")
    tk.load_weights(ours, tmp_path / "weights")

    size = (layers * (1 + bidirectional), batch, hidden)
    leaves = [torch.randn(batch, steps, inputs, requires_grad=True)]
    leaves += [
        torch.randn(size, requires_grad=True) for _ in range(has_state * (1 + (kind == "lstm")))
    ]
    lengths = torch.randint(1, steps + 1, [batch]) if has_lengths else None
    expected = run_theirs(theirs, leaves[0], lengths, leaves[1:])
    handles = [tk.tensor(leaf) for leaf in leaves]
    state = ffi.new("tk_recurrent_state *", handles[1:])
    y = tk.forward_recurrent(ours, handles[0], tk.tensor(lengths) if has_lengths else NONE, state)

    loss, their_loss = tk.tensor(torch.zeros([])), 0
    for result, their_result in zip([y, state.hidden, state.cell], expected, strict=False):
        assert relative_error(tk.torch(result), their_result) < 1e-5
        direction = torch.randn_like(their_result)
        loss = tk.add(loss, tk.sum(tk.mul(result, tk.tensor(direction))))
        their_loss += (their_result * direction).sum()
    tk.backward(loss)
    their_loss.backward()
    handles += [handle for handle, _ in tk.weights(ours).values()]
    for handle, leaf in zip(handles, [*leaves, *theirs.parameters()], strict=True):
        assert relative_error(tk.torch(tk.grad(handle)), leaf.grad) < 1e-5


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_weights_start_as_in_pytorch(tk, kind):
    layer = getattr(tk, f"{kind}_layer")(inputs=7, hidden=100, layers=2)
    for handle, _ in tk.weights(layer).values():
        assert 0.095 < tk.torch(handle).abs().max() < 0.10001
