"""Compiling kernels, with a disk cache that survives a read-only root and a power cut.

numba's own cache misses edits to a callee in another file, and fails for good on a file that was cut
short. So each kernel gets a folder named after the sources, and a seal with the hash of its content.
"""

from __future__ import annotations

import fcntl
import hashlib
import logging
import os
import platform
import shutil
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba

logger = logging.getLogger(__name__)

# `fastmath=True` would also assume that there is no NaN or infinity, and both carry meaning here.
_OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}


def inner(function: Callable[..., Any]) -> Any:
    """Mark a function that only kernels call. It must lie in its caller's folder, or in this one."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Like `inner`, for a function that is too small or too hot to be worth a call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


class Kernel:
    """A function that Python calls. It is compiled, or read from the cache, at its first use."""

    def __init__(self, function: Callable[..., Any], signature: Any, allocates: bool) -> None:
        self._function, self._signature, self._allocates = function, signature, allocates
        KERNELS.append(self)

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)

    @cached_property
    def compiled(self) -> Any:
        """The numba function."""
        root = _cache_root()
        if root is None:
            return self._compile(None)
        source = Path(self._function.__code__.co_filename)
        folder = root / f"{source.stem}.{self._function.__name__}-{_fingerprint(source.parent)}"
        try:
            with (root / f"{folder.name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                return self._compile_sealed(folder)
        except OSError as error:
            logger.warning("cannot use the kernel cache in %s (%s): compiling without it", root, error)
            return self._compile(None)

    @cached_property
    def unchecked(self) -> Any:
        """The same at half the cost of a call, for arrays that are sure to have the signature's layout."""
        return self.compiled.get_overload(self._signature)

    def _compile_sealed(self, folder: Path) -> Any:
        seal = folder / "seal"
        if not seal.exists() or seal.read_bytes() != _digest(sorted(folder.rglob("*.nb?"))):
            shutil.rmtree(folder, ignore_errors=True)
            logger.info("compiling the kernel %r, once", self._function.__name__)
        folder.mkdir(exist_ok=True)
        compiled = self._compile(folder)
        if not compiled.stats.cache_hits:
            seal.write_bytes(_digest(sorted(folder.rglob("*.nb?"))))
        return compiled

    def _compile(self, folder: Path | None) -> Any:
        previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            options = {"cache": bool(folder), "no_cfunc_wrapper": True, "_nrt": self._allocates, **_OPTIONS}
            compiler = numba.njit(self._signature, **options)
            return compiler(self._function)
        finally:
            numba.config.CACHE_DIR = previous


KERNELS: list[Kernel] = []


def kernel(signature: Any, *, allocates: bool = True) -> Callable[[Callable[..., Any]], Kernel]:
    """Mark a function that Python calls, with its one numba signature, such as "f8(f8[:, ::1], i8)".

    One that makes no arrays is quicker to call, since its arguments need no reference counts.
    """
    return lambda function: Kernel(function, signature, allocates)


def _digest(files: list[Path]) -> bytes:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


@cache
def _fingerprint(package: Path) -> str:
    here = Path(__file__).parent
    sources = sorted({*package.glob("*.py"), *here.glob("*.py"), here.parent.parent / "model" / "circuit.py"})
    platform_name = f"{numba.__version__} {sys.version} {platform.machine()}"
    return hashlib.sha256(_digest(sources) + platform_name.encode()).hexdigest()[:16]


@cache
def _cache_root() -> Path | None:
    """The first usable folder. It must be this user's, since numba unpickles what it finds there."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    chosen = [os.environ.get(name) for name in ("NUMBA_CACHE_DIR", "CACHE_DIRECTORY")]
    folders = [Path(parent, "edgepc") for parent in (*chosen, user_cache) if parent and parent[0] != "~"]
    for folder in (*folders, Path(os.environ.get("TMPDIR") or "/tmp", f"edgepc-{os.getuid()}")):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.lstat().st_uid == os.getuid() and os.access(folder, os.W_OK):
                return folder
        except OSError:
            continue
    logger.warning("no writable cache folder, so kernels compile at every start: set NUMBA_CACHE_DIR")
    return None
