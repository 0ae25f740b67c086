"""The edgepc runtime: answers queries from a bundle, and learns from new rows."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgepc_device.runtime import Runtime

__all__ = ["Runtime"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # On first use, so that `--help` and the modules that need no kernels do not wait for numba.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from edgepc_device import runtime

    return getattr(runtime, name)
