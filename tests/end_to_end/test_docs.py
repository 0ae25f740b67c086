"""The README's and the tutorial's commands run as they stand, and the manual's links lead somewhere."""

import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from edgepc import CircuitClassifier
from edgepc.training.settings import Settings
from edgepc_device import Runtime
from support import ROOT
from support.sensors import sensor_table

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]


def run_blocks(page, folder):
    """Runs each sh and python block in a process of its own, and returns all that they print."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    output = ""
    for language, code in re.findall(
        r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        command = (
            ["bash", "-euo", "pipefail", "-c", code] if language == "sh" else [sys.executable, "-c", code]
        )
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and '"error"' not in done.stdout, code + done.stdout + done.stderr
        output += done.stdout
    return output


def test_the_readme(tmp_path):
    for seed, name in enumerate(("train", "stream", "test")):
        X, y = sensor_table(shift=3 * bool(seed), seed=seed)
        X.assign(terrain=y).to_csv(tmp_path / f"{name}.csv", index=False)
    output = run_blocks(ROOT / "README.md", tmp_path)
    assert '"proba"' in output and "['grass', 'gravel', 'paving', 'moss']" in output
    assert (tmp_path / "mower.html").exists()


def test_the_tutorial(tmp_path):
    output = run_blocks(ROOT / "docs/tutorial.md", tmp_path)
    assert '"novel": true, "surprising": ["shaking"' in output
    assert Runtime.load(tmp_path / "mower", tmp_path / "state").status()["updates"] == 3
    assert Runtime.load(tmp_path / "raw-mower", tmp_path / "raw-state").status()["classes"]["moss"] == 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_python_reference_names_every_parameter_and_member():
    text = (ROOT / "docs/reference/python.md").read_text()
    members = {*dir(Runtime), *vars(CircuitClassifier), *(field.name for field in fields(Settings))}
    members -= {name for name in members if name.startswith(("_", "set_"))}
    assert [name for name in sorted(members) if not re.search(rf"[`.]{name}\b", text)] == []
