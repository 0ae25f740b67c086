"""The thesis's experiments and the digit example, run from end to end on a few tiny simulated images."""

import importlib
import sys
from dataclasses import replace

import numpy as np
import pytest

from examples import complete_digits
from examples.papers import adaptation, cluster_stability, networks, parameter_drift


def images(rows, pixels, seed):
    """Three classes of noisy patterns. Chance is 33%."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 3
    patterns = np.random.default_rng(0).uniform(0.3, 0.7, (3, pixels))
    return rng.binomial(255, (patterns[labels] + rng.normal(0, 0.1, (rows, pixels))).clip(0, 1)), labels


def write_images(folder, rows, pixels):
    x_train, y_train = images(rows, pixels, 1)
    x_test, y_test = images(60, pixels, 2)
    np.savez(folder / "mnist.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a script, and returns the rows of its tables."""
    write_images(tmp_path, 150, 32)
    monkeypatch.setattr(networks, "THESIS", replace(networks.THESIS, epochs=2, units=3))
    monkeypatch.setattr(sys, "argv", ["script", "--data", str(tmp_path), "--out", str(tmp_path / "out")])

    def run(name):
        importlib.import_module(f"examples.papers.{name}").main()
        assert (tmp_path / "out" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        text = (tmp_path / "out" / f"{name}.md").read_text()
        assert "nan" not in text and "inf" not in text
        tables = [[line[2:-2].split(" | ") for line in table.splitlines()] for table in text.split("\n\n")]
        return [dict(zip(table[0], row, strict=True)) for table in tables for row in table[2:]]

    return run


def number(cell):
    return float(cell.replace(",", ""))


@pytest.mark.parametrize(
    ("name", "rows"),
    [("width_and_depth", 8), ("objectives", 8), ("cluster_stability", 2), ("parameter_drift", 2)],
)
def test_a_script_reports_every_case(run, name, rows):
    assert len(run(name)) == rows


def test_every_initialiser_starts_above_random(run):
    first = {
        row["init"]: number(row["log-likelihood"]) for row in run("initialisers") if row["epochs"] == "0"
    }
    assert first.pop("random") < min(first.values()) and len(first) == 4


def test_every_rule_gains_on_a_network_that_has_seen_few_rows(run, monkeypatch):
    monkeypatch.setattr(adaptation, "set_ups", lambda full: [adaptation.SetUp(12, (130,))])
    likelihood, _ = run("adaptation")
    for method in ("centroid", "re-anchored", "flow", "refit"):
        assert number(likelihood[method]) > number(likelihood["left alone"])


def test_the_measures_on_paper():
    assert cluster_stability.moved(np.array([0, 0, 0, 1, 1]), np.array([1, 1, 0, 0, 0])) == 1
    assert parameter_drift.drift(np.array([0.2, 0.8]), np.array([0.4, 0.6])) == pytest.approx((100 + 25) / 2)


def test_half_of_each_digit_is_hidden():
    hidden = np.isnan(complete_digits.hide_halves(np.zeros((4, 784)))).reshape(4, 28, 28)
    assert hidden.sum() == 4 * 392
    assert (
        hidden[0, :14].all() and hidden[1, :, :14].all() and hidden[2, 14:].all() and hidden[3, :, 14:].all()
    )
