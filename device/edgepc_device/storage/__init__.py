"""Bundles and states on disk. `docs/file-formats.md` describes them."""
