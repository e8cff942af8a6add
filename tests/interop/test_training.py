"""The benchmark's networks against PyTorch's, from the same weights."""

import peer_torch
import pytest
import torch
import torch.nn.functional as F
from binding import relative_error, shape

MODELS = {
    "mlp-small": lambda tk: tk.mlp(inputs=784, hidden=[64, 32], outputs=10),
    "mlp-wide": lambda tk: tk.mlp(inputs=784, hidden=[1024, 512], outputs=10),
    "cnn": lambda tk: tk.cnn(image=shape([1, 28, 28]), outputs=10),
}


def twins(tk, name):
    """Both models, and their weights in pairs. The peer nests its layers, so only order counts."""
    theirs, x, labels = peer_torch.WORKLOADS[name]()
    ours = MODELS[name](tk)
    weights = [handle for handle, _ in tk.weights(ours).values()]
    pairs = list(zip(weights, theirs.state_dict(keep_vars=True).values(), strict=True))
    for weight, values in pairs:
        tk.assign(weight, tk.tensor(values.detach()))
    return ours, theirs, pairs, x, labels


@pytest.mark.parametrize("name", MODELS)
def test_first_gradients_and_ten_losses(tk, name):
    ours, theirs, pairs, x, labels = twins(tk, name)
    their_optimizer = torch.optim.AdamW(theirs.parameters(), lr=1e-4)
    optimizer = tk.adamw(lr=1e-4, weight_decay=0.01)
    tk.optimize(optimizer, ours)
    losses = []
    worst_gradient = 0
    for step in range(10):
        their_optimizer.zero_grad()
        their_loss = F.cross_entropy(theirs(x), labels)
        their_loss.backward()
        their_optimizer.step()

        scope = tk.scope_begin()
        tk.zero_grad(optimizer)
        loss = tk.cross_entropy(tk.forward(ours, tk.tensor(x)), tk.tensor(labels))
        tk.backward(loss)
        tk.step(optimizer)
        losses.append((tk.item(loss), their_loss.item()))
        for weight, values in pairs:
            if step == 0 and values.grad is not None:
                error = relative_error(tk.torch(tk.grad(weight)), values.grad)
                worst_gradient = max(error, worst_gradient)
                assert error < 1e-4
        tk.scope_end(scope)

    worst_loss = max(abs(a - b) for a, b in losses)
    print(f"{name}: gradients within {worst_gradient:.1e}, losses within {worst_loss:.1e}")
    assert all(abs(a - b) < 1e-4 for a, b in losses)
    assert losses[-1][0] < losses[0][0] - 0.01

    tk.set_training(ours, False)
    assert relative_error(tk.torch(tk.forward(ours, tk.tensor(x))), theirs.eval()(x)) < 1e-3
