"""Test and tune WebGPU kernel packages on a farm of unlike GPUs."""

from typing import TYPE_CHECKING

from wgfarm_kernels.errors import WgfarmError

if TYPE_CHECKING:
    from wgfarm.api import Farm

__all__ = ["Farm", "WgfarmError"]


def __getattr__(name: str) -> object:
    # The command line imports this package too, and must start without the API's libraries.
    if name == "Farm":
        from wgfarm.api import Farm

        return Farm
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
