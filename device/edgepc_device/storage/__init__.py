"""Bundles and states on disk. `docs/reference/file-formats.md` describes them."""
