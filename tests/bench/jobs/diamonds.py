"""The table of diamonds, encoded as tabular.c does. As a program, it is scikit-learn's job.

usage: diamonds.py FOLDER EPOCHS OUTPUT_FOLDER
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd


def encoded(folder):
    """Inputs and prices for training, then for evaluation: one-hot, or standardised."""
    train, test = (pd.read_csv(folder / name) for name in ("train.csv", "eval.csv"))
    numbers = train.select_dtypes("number")
    both = pd.concat([train, test], ignore_index=True)
    both[list(numbers)] = (both[list(numbers)] - numbers.mean()) / numbers.std(ddof=0)
    prices = both.pop("price").to_numpy(np.float32, copy=True)
    inputs = np.ascontiguousarray(pd.get_dummies(both).to_numpy(np.float32))
    return [(inputs[rows], prices[rows]) for rows in (slice(len(train)), slice(len(train), None))]


def main():
    """Its MLP has no dropout and no linear schedule, and it is evaluated only at the end."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    folder, epochs, output = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    train, test = encoded(folder)
    settings = {"batch_size": 64, "learning_rate_init": 2e-3, "random_state": 0}
    model = MLPRegressor(
        hidden_layer_sizes=(128, 64), max_iter=epochs, n_iter_no_change=epochs, **settings
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(*train)
    print(f"eval_r2={model.score(*test):.6f}")
    (output / "model.pickle").write_bytes(pickle.dumps(model))


if __name__ == "__main__":
    main()
