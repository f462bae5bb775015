"""Makes up the everyday workloads' data, easy enough that a hundred steps show learning."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from manifests import CLASSES
from numpy.typing import NDArray

Samples = tuple[NDArray[np.generic], NDArray[np.int64]]


def images(count: int, side: int) -> Samples:
    """Noise over a tint and a pattern of 4x4 blocks for each class."""
    random = np.random.default_rng(0)
    blocks = random.standard_normal((CLASSES, 3, 4, 4), np.float32)
    blocks += 2 * random.standard_normal((CLASSES, 3, 1, 1), np.float32)
    patterns = blocks.repeat(side // 4, axis=2).repeat(side // 4, axis=3)
    labels = random.permutation(count) % CLASSES
    return patterns[labels] + random.standard_normal((count, 3, side, side), np.float32), labels


def signals(count: int, channels: int = 8, length: int = 512) -> Samples:
    """Noise over a wave in each channel, whose pitch is the class's."""
    random = np.random.default_rng(0)
    labels = random.permutation(count) % CLASSES
    pitches = random.uniform(0.05, 1, (CLASSES, channels, 1))[labels]
    waves = np.sin(pitches * np.arange(length) + random.uniform(0, 7, pitches.shape))
    return (waves + random.standard_normal(waves.shape)).astype(np.float32), labels


def text(count: int, context: int = 128, vocabulary: int = 256) -> Samples:
    """Four times in five, a token has its usual follower."""
    random = np.random.default_rng(0)
    followers = random.permutation(vocabulary)
    tokens = random.integers(vocabulary, size=(count, context + 1))
    for position in range(context):
        is_usual = random.random(count) < 0.8
        tokens[is_usual, position + 1] = followers[tokens[is_usual, position]]
    return tokens[:, :-1], tokens[:, 1:]


def sentences(count: int, length: int = 64) -> Samples:
    """BERT's [CLS], then words of the class's own, then padding of up to half the length."""
    random = np.random.default_rng(0)
    labels = random.permutation(count) % CLASSES
    tokens = 1000 + 8 * labels[:, None] + random.integers(8, size=(count, length))
    tokens[:, 0] = 101
    tokens[np.arange(length) > random.integers(length // 2, length, size=(count, 1))] = 0
    return tokens, labels


def tokenized(x: str, y: str) -> list[dict[str, NDArray[np.int64]]]:
    """The files of `sentences` as a dataset for a Hugging Face model."""
    return [
        {"input_ids": tokens, "attention_mask": (tokens != 0).astype(np.int64), "labels": label}
        for tokens, label in zip(np.load(x), np.load(y), strict=True)
    ]


# By workload. The others use the dataset `synthetic`.
DATA: dict[str, Callable[[], Samples]] = {
    "gpt": partial(text, 3200),
    "vit": partial(images, 6400, side=32),
    "resnet": partial(images, 6400, side=32),
    "mobilenet": partial(images, 3200, side=64),
    "convnext": partial(images, 3200, side=64),
    "lstm": partial(signals, 3200),
    "gru": partial(signals, 3200),
    "tcn": partial(signals, 3200),
    "mixer": partial(images, 6400, side=32),
    "probe": partial(images, 640, side=224),
    "lora": partial(sentences, 1600),
    "bert": partial(sentences, 1600),
}


def write_samples(samples: Samples, folder: Path) -> None:
    for name, array in zip("xy", samples, strict=True):
        np.save(folder / f"{name}.npy", array)
