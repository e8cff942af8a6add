"""Stratified splits and balanced sampling, against scikit-learn."""

import numpy as np
import pytest
from binding import ffi, lib
from sklearn.model_selection import train_test_split
from sklearn.utils.class_weight import compute_sample_weight


def labelled(tk, sizes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    labels = labels.astype(np.int32)
    name = ffi.new("char[]", b"target")
    tk.lent += [labels, name]
    array = {"name": name, "data": ffi.from_buffer(labels), "dtype": lib.TK_DTYPE_I32}
    return labels, tk.array_dataset(size=len(labels), arrays=[array])


def label_counts(tk, dataset, classes, epochs=1, **options):
    loader = tk.loader_create(dataset=dataset, batch_size=1000, **options)
    batch = ffi.new("tk_batch *")
    counts = np.zeros(classes, dtype=int)
    for _ in range(epochs):
        while tk.next_batch(loader, batch):
            labels = ffi.unpack(tk.ints(tk.get(batch, "target")), tk.real_rows(loader))
            counts += np.bincount(labels, minlength=classes)
    return counts


@pytest.mark.parametrize("sizes", [[700, 213, 61, 26], [503, 497], [911, 47, 23, 12, 7]])
@pytest.mark.parametrize("fraction", [0.1, 0.2, 0.33])
def test_a_stratified_split_has_scikit_learns_counts(tk, sizes, fraction):
    labels, dataset = labelled(tk, sizes)
    split = tk.stratified_split(dataset, fraction, 1)
    ours = label_counts(tk, split.eval, len(sizes)).tolist()
    held_out = train_test_split(labels, test_size=fraction, stratify=labels, random_state=0)[1]
    theirs = np.bincount(held_out, minlength=len(sizes))
    # Classes with equal remainders may swap a sample, which leaves the distance as it is.
    exact = np.array(sizes) * fraction
    assert sum(ours) == theirs.sum() and np.abs(ours - theirs).max() <= 1
    assert np.abs(ours - exact).sum() == pytest.approx(np.abs(theirs - exact).sum())
    assert (ours + label_counts(tk, split.train, len(sizes))).tolist() == sizes


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 2, 2: 30, 3: 0.5}])
def test_draws_follow_scikit_learns_sample_weights(tk, class_weight):
    labels, dataset = labelled(tk, [900, 70, 25, 5])
    weights = compute_sample_weight(class_weight, labels)
    options = {"weights": ffi.from_buffer("double[]", weights)}
    if class_weight == "balanced":
        options = {"balance_classes": True}
    counts = label_counts(tk, dataset, 4, epochs=100, **options)
    expected = np.bincount(labels, weights) / weights.sum() * 100_000
    assert np.all(np.abs(counts - expected) < 4 * np.sqrt(expected))
