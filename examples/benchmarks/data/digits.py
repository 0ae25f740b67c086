"""Handwritten digits: MNIST, by LeCun, Cortes and Burges, and USPS, by Hull."""

from __future__ import annotations

from pathlib import Path

import h5py
import numpy as np
import torch

from examples.benchmarks.data.episodes import ShiftSet, Split
from examples.datasets import Images

MNIST_SIDE = 28
MNIST_MARGIN = 4  # MNIST frames its digits, where those of USPS fill the image.
USPS_SIDE = 16
EPISODES = 2
OLD_ROWS = 6000
LABELS = 500


def save_mnist(mnist: Images, path: Path) -> None:
    np.savez(
        path,
        x_train=mnist.x_train.reshape(-1, MNIST_SIDE, MNIST_SIDE),
        y_train=mnist.y_train.astype(np.uint8),
        x_test=mnist.x_test.reshape(-1, MNIST_SIDE, MNIST_SIDE),
        y_test=mnist.y_test.astype(np.uint8),
    )


def shrink(rows: np.ndarray) -> np.ndarray:
    """MNIST's rows as USPS has them: with no frame, in 16 by 16 pixels."""
    inside = slice(MNIST_MARGIN, -MNIST_MARGIN)
    images = torch.tensor(rows.reshape(-1, MNIST_SIDE, MNIST_SIDE)[:, inside, inside], dtype=torch.float32)
    return torch.nn.functional.adaptive_avg_pool2d(images, USPS_SIDE).flatten(1).numpy()


def digits_set(mnist: Images, usps_source: Path, rng: np.random.Generator) -> ShiftSet:
    """Each episode has its own stream of USPS's training images. Both are tested on all its test images."""
    old = rng.permutation(len(mnist.y_train))[:OLD_ROWS]
    with h5py.File(usps_source / "usps.h5") as usps:
        new = rng.permutation(len(usps["train/target"]))[: EPISODES * LABELS]
        usps_rows = 255 * np.vstack([usps["train/data"][:][new], usps["test/data"]])  # stored from 0 to 1
        y = np.concatenate([mnist.y_train[old], usps["train/target"][:][new], usps["test/target"]])
    x = np.vstack([shrink(mnist.x_train[old]), usps_rows])
    old_rows, streams, test = np.split(np.arange(len(y)), [len(old), len(old) + len(new)])
    splits = [Split(old_rows, stream, test) for stream in np.split(streams, EPISODES)]
    return ShiftSet(x.round().astype(np.uint8), y, splits)
