"""The image data sets of the experiments, from a folder or else from OpenML.

MNIST is by LeCun, Cortes and Burges, Fashion-MNIST by Xiao, Rasul and Vollgraf, and SVHN by Netzer et al.
"""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NAMES = ("mnist", "fashion", "svhn")

# The name on OpenML, and how many of its first rows are the published training set.
_OPENML = {"mnist": ("mnist_784", 60_000), "fashion": ("Fashion-MNIST", 60_000), "svhn": ("SVHN", 73_257)}
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_EXPECTED = {
    "mnist": "mnist.npz, or the four idx files in mnist/",
    "fashion": "fashion.npz, or the four idx files in fashion/ (or install Debian's dataset-fashion-mnist)",
    "svhn": "svhn.npz, or train_32x32.mat and test_32x32.mat",
}


class Images(NamedTuple):
    """Rows of uint8 pixels, and labels from 0 to 9."""

    x_train: NDArray[np.uint8]
    y_train: NDArray[np.int64]
    x_test: NDArray[np.uint8]
    y_test: NDArray[np.int64]


def load_images(name: str, folder: str | Path | None) -> Images:
    """One of `NAMES`, in its published split. Without a folder it is downloaded."""
    x_train, y_train, x_test, y_test = _find(name, None if folder is None else Path(folder))
    return Images(_pixels(x_train), _digits(y_train), _pixels(x_test), _digits(y_test))


def _find(name: str, folder: Path | None) -> list[NDArray[Any]]:
    if folder and (folder / f"{name}.npz").exists():
        with np.load(folder / f"{name}.npz") as archive:
            return [archive[key] for key in Images._fields]
    if folder and (folder / name / "train-images-idx3-ubyte.gz").exists():
        return _read_idx(folder / name)
    if folder and name == "svhn" and (folder / "train_32x32.mat").exists():
        return _read_svhn(folder)
    if name == "fashion" and _DEBIAN_FASHION.exists():
        return _read_idx(_DEBIAN_FASHION)
    if folder:
        raise SystemExit(f"{folder} does not hold {name}: it needs {_EXPECTED[name]}")
    return _download(name)


def _read_idx(folder: Path) -> list[NDArray[Any]]:
    def read(file: str, header: int) -> NDArray[np.uint8]:
        return np.frombuffer(gzip.decompress((folder / file).read_bytes()), np.uint8, offset=header)

    arrays = []
    for part in ("train", "t10k"):
        labels = read(f"{part}-labels-idx1-ubyte.gz", 8)
        arrays += [read(f"{part}-images-idx3-ubyte.gz", 16).reshape(len(labels), -1), labels]
    return arrays


def _read_svhn(folder: Path) -> list[NDArray[Any]]:
    from scipy.io import loadmat

    arrays = []
    for part in ("train", "test"):
        content = loadmat(folder / f"{part}_32x32.mat")
        arrays += [np.moveaxis(content["X"], -1, 0), content["y"]]  # stored as (32, 32, 3, rows)
    return arrays


def _download(name: str) -> list[NDArray[Any]]:
    from sklearn.datasets import fetch_openml

    title, train = _OPENML[name]
    try:
        x, y = fetch_openml(title, version=1, return_X_y=True, as_frame=False)
    except OSError as error:
        raise SystemExit(
            f"cannot download {title} from OpenML ({error}). Pass --data DIR, which holds {_EXPECTED[name]}"
        ) from None
    return [x[:train], y[:train], x[train:], y[train:]]


def _pixels(images: NDArray[Any]) -> NDArray[np.uint8]:
    return np.array(images, np.uint8, order="C").reshape(len(images), -1)


def _digits(labels: NDArray[Any]) -> NDArray[np.int64]:
    return labels.astype(np.int64).ravel() % 10  # SVHN calls the digit 0 class 10
