"""Random shapes, and the comparison of an op and its gradients with PyTorch's."""

import torch


def random_dims(rng, least_rank=1):
    return [rng.choice([1, 2, 3, 7, 19]) for _ in range(rng.randint(least_rank, 4))]


def broadcastable(rng, dims):
    return [rng.choice([1, size]) for size in dims[rng.randint(0, len(dims)) :]]


def upload(tk, x):
    """Float images are stored channels-last, which pooling with a 1 x 1 window brings about."""
    leaf = tk.tensor(x)
    is_image = x.dim() == 4 and x.is_floating_point() and x.numel() > 0
    return leaf, tk.avg_pool2d(leaf, kernel=[1]) if is_image else leaf


def compare(tk, ours, theirs, *inputs):
    """PyTorch works in double precision, so the tolerance is for our rounding alone."""
    exact = [x.double().requires_grad_() if x.is_floating_point() else x for x in inputs]
    leaves, arguments = zip(*(upload(tk, x) for x in exact), strict=True)
    result, expected = ours(*arguments), theirs(*exact)
    close = {"rtol": 2e-5, "atol": 2e-5, "equal_nan": True, "check_dtype": False}
    torch.testing.assert_close(tk.torch(result), expected, **close)
    grad = torch.randn(expected.shape)
    expected.backward(grad.double())
    tk.backward(tk.sum(tk.mul(result, tk.tensor(grad))))
    for leaf, x in zip(leaves, exact, strict=True):
        if x.requires_grad:
            torch.testing.assert_close(tk.torch(tk.grad(leaf)), x.grad, **close)
