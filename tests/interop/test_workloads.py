"""The benchmark's networks against PyTorch's, from the same weights."""

import peer_torch
import pytest
import torch
import torch.nn.functional as F
from binding import relative_error, shape

STEPS = 10
MODELS = {
    "mlp-small": lambda tk: tk.mlp(inputs=784, hidden=[64, 32], outputs=10),
    "mlp-wide": lambda tk: tk.mlp(inputs=784, hidden=[1024, 512], outputs=10),
    "cnn": lambda tk: tk.cnn(image=shape([1, 28, 28]), outputs=10),
    "resnet18": lambda tk: tk.resnet(outputs=10),
    "gpt-tiny": lambda tk: tk.gpt(vocabulary=256, positions=128, layers=4, width=128, heads=4),
    "gpt2": lambda tk: tk.gpt(vocabulary=50257, positions=1024, layers=12, width=768, heads=12),
}
BLOCK_NAMES = {
    "norm1": ["attention_norm"],
    "norm2": ["mlp_norm"],
    "qkv": ["attention.query", "attention.key", "attention.value"],
    "out": ["attention.output"],
    "up": ["mlp.up"],
    "down": ["mlp.down"],
}


def pair_weights(tk, ours, theirs):
    """Each of the peer's tensors, with ours that it is made of."""
    weights = {name: handle for name, (handle, _) in tk.weights(ours).items()}
    tensors = theirs.state_dict(keep_vars=True)
    if not isinstance(theirs, peer_torch.Gpt):  # the peer nests its layers, so only order counts
        return list(zip(tensors.values(), ([w] for w in weights.values()), strict=True))
    pairs = []
    for name, tensor in tensors.items():
        *path, layer, kind = name.split(".")
        names = [".".join([*path, part, kind]) for part in BLOCK_NAMES.get(layer, [layer])]
        pairs.append((tensor, [weights.pop(name) for name in names]))
    assert not weights
    return pairs


def twins(tk, name):
    theirs, x, labels = peer_torch.WORKLOADS[name]()
    ours = MODELS[name](tk)
    pairs = pair_weights(tk, ours, theirs)
    scope = tk.scope_begin()
    for tensor, parts in pairs:
        pieces = tensor.detach().chunk(len(parts)) if len(parts) > 1 else [tensor.detach()]
        for part, piece in zip(parts, pieces, strict=True):
            tk.assign(part, tk.tensor(piece))
    tk.scope_end(scope)
    return ours, theirs, [(t, parts) for t, parts in pairs if t.requires_grad], x, labels


def our_loss(tk, model, x, labels):
    logits = tk.reshape(tk.forward(model, tk.tensor(x)), shape([len(labels), -1]))
    return tk.cross_entropy(logits, tk.tensor(labels))


def settle_ties(tk, ours, theirs, x):
    """Makes the peer's next forward pass go on from our batch norms' outputs, once they agree.

    ResNet has six million ReLUs. A few always lie within rounding of zero, where either slope is
    right, and one such choice moves a gradient by 1e-3. This way both sides choose alike.
    """
    names = [n.removesuffix(".running_var") for n in tk.weights(ours) if n.endswith("running_var")]
    norms = [tk.child(ours, name) for name in names]
    their_norms = [m for m in theirs.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    scope = tk.scope_begin()
    for norm in norms:
        tk.set_observed(norm, True)
    tk.forward(ours, tk.tensor(x))
    theirs(x)  # so that the running statistics stay in step
    outputs = {m: tk.torch(tk.observed_output(n)) for m, n in zip(their_norms, norms, strict=True)}
    for norm in norms:
        tk.set_observed(norm, False)
    tk.scope_end(scope)

    def substitute(module, _inputs, output):
        if module in outputs:
            assert relative_error(outputs[module], output) < 1e-5
            output.data.copy_(outputs.pop(module))

    for module in their_norms:
        module.register_forward_hook(substitute)


def batch_at(step, name, x, labels):
    """GPT-2 is slow, so between its first step and its last it takes the rows one at a time."""
    if name != "gpt2" or step in (0, STEPS - 1):
        return x, labels
    row = step % len(x)
    return x[row : row + 1], labels.view_as(x)[row]


@pytest.mark.parametrize("name", MODELS)
def test_first_gradients_and_ten_losses(tk, name):
    peer_torch.keep_freed_memory()
    ours, theirs, pairs, x, labels = twins(tk, name)
    if name == "resnet18":
        settle_ties(tk, ours, theirs, x)
    their_optimizer = torch.optim.AdamW(theirs.parameters(), lr=1e-5, fused=True)
    optimizer = tk.adamw(lr=1e-5, weight_decay=0.01)
    tk.optimize(optimizer, ours)
    losses = []
    errors = []
    for step in range(STEPS):
        inputs, targets = batch_at(step, name, x, labels)
        their_optimizer.zero_grad()
        their_loss = F.cross_entropy(theirs(inputs), targets)
        their_loss.backward()
        their_optimizer.step()

        scope = tk.scope_begin()
        tk.zero_grad(optimizer)
        loss = our_loss(tk, ours, inputs, targets)
        tk.backward(loss)
        tk.step(optimizer)
        losses.append((tk.item(loss), their_loss.item()))
        for tensor, parts in pairs if step == 0 else []:
            grad = torch.cat([tk.torch(tk.grad(part)) for part in parts])
            errors.append(relative_error(grad, tensor.grad))
        tk.scope_end(scope)

    gaps = [abs(a - b) for a, b in losses]
    print(f"{name}: gradients within {max(errors):.1e}, losses within {max(gaps):.1e}")
    assert all(error < 1e-4 for error in errors)
    assert all(gap < 1e-4 for gap in gaps)
    assert losses[-1][0] < losses[0][0] - 0.001

    # In evaluation mode, batch norm's running statistics count too.
    tk.set_training(ours, False)
    their_loss = F.cross_entropy(theirs.eval()(x), labels)
    assert tk.item(our_loss(tk, ours, x, labels)) == pytest.approx(their_loss.item(), abs=1e-3)
