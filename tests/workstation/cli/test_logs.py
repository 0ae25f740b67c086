import io
import json

import pandas as pd
import pytest

from support.commands import edgepc, garden, refusal, save
from support.logs import write_runs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    runs = write_runs(folder, ["grass", "gravel"] * 3 + ["sand"] * 2, seconds=20).read_text().splitlines(True)
    for name, lines in {"train": runs[1:9], "test": runs[9:15], "stream": runs[15:]}.items():
        (folder / f"{name}.csv").write_text("".join([runs[0], *lines]))
    edgepc("train", "--logs", folder / "train.csv", "--window", "1", "-o", folder / "mower")
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_other_runs_are_scored_and_learned():
    scores = json.loads(
        edgepc("evaluate", "mower", "--logs", "test.csv", "--adapt", "stream.csv", "--json").out
    )
    assert scores["frozen"]["accuracy"] == pytest.approx(2 / 3) and scores["accuracy"] > 0.95


def test_predictions_name_each_window():
    table = pd.read_csv(io.StringIO(edgepc("predict", "mower", "--logs", "test.csv").out))
    gravel = table[table.run == "r5"]
    assert set(gravel.label) == {"gravel"} and gravel.t.tolist() == list(range(1, 20))


def test_inspect_shows_the_signals():
    assert "ax (100 Hz), az (100 Hz), current (10 Hz)" in edgepc("inspect", "mower").out


def test_runs_without_labels_train_a_density(folder):
    save(pd.read_csv("train.csv").drop(columns="label"), "plain.csv")
    assert "density" in edgepc("train", "--logs", "plain.csv", "--window", "1", "-o", "usual").out
    edgepc("evaluate", "usual", "--logs", "test.csv", "--report", "usual.html")
    assert "run &#39;r6&#39;, at " in (folder / "usual.html").read_text("utf-8")  # sand is the least likely
    assert "has no labels" in refusal("evaluate", "mower", "--logs", "plain.csv")


def test_logs_and_tables_are_not_mixed_up():
    assert "--window" in refusal("train", "--logs", "train.csv", "-o", "new")
    assert all("add --logs" in refusal(command, "mower", "test.csv") for command in ("evaluate", "predict"))
    assert "one table" in refusal("train", "--logs", "imu0.csv", "imu1.csv", "--window", "1", "-o", "new")
    edgepc("train", save(garden(0), "table.csv"), "--label", "ground", "-o", "tabular")
    assert "trained on a table" in refusal("predict", "tabular", "--logs", "test.csv")


def test_evaluate_plays_the_windows_that_no_label_covers_too(folder):
    """Sand raises the alarm long before the only labelled seconds."""
    lines = ["run,file,label,from,to", "r6,imu6.csv,grass,15,18", "r6,motor6.csv,,,"]
    (folder / "partly.csv").write_text("\n".join(lines) + "\n")
    scores = json.loads(edgepc("evaluate", "mower", "--logs", "partly.csv", "--watch", "--json").out)
    assert scores["alarm_rows"] == scores["rows"] == 3
