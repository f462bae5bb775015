"""Tiny data sets, and linear classifiers whose accuracy on them NumPy can give."""

import numpy as np
from safetensors.numpy import save_file

LINEAR = {"plugin": "mlp", "hidden": []}


def save_blobs(path, noise=0.5, samples=90, width=4):
    """Three classes, each around a unit vector. Returns x and y."""
    y = np.arange(samples) % 3
    x = np.eye(3, width)[y] + noise * np.random.default_rng(0).normal(size=(samples, width))
    path.parent.mkdir(exist_ok=True)
    np.savez(path, x=x.astype("f4"), y=y)
    return x.astype("f4"), y


def save_classifier(path, shift=0, width=4):
    """With a shift, it mistakes each class for another. Returns its matrix."""
    weight = np.roll(np.eye(3, width, dtype="f4"), shift, axis=0)
    save_file({"layers.0.weight": weight, "layers.0.bias": np.zeros(3, "f4")}, path)
    return weight


def accuracy(weight, x, y):
    return ((x @ weight.T).argmax(1) == y).mean()


def arrays(path, split="train", **more):
    return {"plugin": "npy", split: {"path": path, "x": "x", "y": "y"}, **more}


def fit(path="d.npz", **more):
    data = arrays(path, val_fraction=0.3)
    return {"name": "fit", "model": LINEAR, "dataset": data, "optimizer.lr": 0.05, **more}


def score(weights="w.safetensors", path="d.npz", **more):
    data = arrays(path, "test")
    job = {"name": "score", "task": "eval", "model": LINEAR, "weights": weights, "dataset": data}
    return job | more
