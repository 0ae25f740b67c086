"""A report as one HTML file, which has no script and loads nothing."""

from __future__ import annotations

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgepc.report.content import Report
from edgepc_device.storage.files import write_atomically


def write_page(report: Report, path: Path) -> None:
    """Write the page whole, or leave `path` as it was."""
    environment = Environment(
        loader=PackageLoader("edgepc.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("page.html").render(report=report)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, html.encode("utf-8", errors="replace"))
