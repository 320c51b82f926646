"""Mesa's software driver and a Vulkan loader, from conda-forge, in the user's cache."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from wgfarm_agents.children import run_module
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.folders import cache_dir

_PACKAGES = ("mesa-lavapipe>=25", "libvulkan-loader")
_INSTALL_TIMEOUT_S = 900


def driver_env(say: Callable[[str], None]) -> dict[str, str]:
    """What a process needs in its environment to find the driver, which is installed if it is missing."""
    prefix = cache_dir() / "lavapipe"
    # Packages hold their absolute paths, so the folder cannot be renamed into place. It counts once marked.
    mark = prefix / "installed"
    if not mark.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(prefix.with_suffix(".lock")):
                if not mark.exists():
                    say(f"Installing Mesa's software driver (about 80 MB, once) into {prefix}")
                    _install(prefix)
                    mark.touch()
        except OSError as error:
            raise WgfarmError(f"Cannot install the software driver into {prefix}: {error}") from None
    libraries = [str(prefix / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "VK_DRIVER_FILES": os.pathsep.join(map(str, prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))),
    }


def _install(prefix: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    _, failure = run_module("software", str(prefix), {}, _INSTALL_TIMEOUT_S)
    if failure:
        shutil.rmtree(prefix, ignore_errors=True)
        raise WgfarmError(
            f"Cannot download the software driver from conda-forge ({failure}). Check the network, or "
            "install your distribution's lavapipe (mesa-vulkan-drivers on Debian, Ubuntu and Fedora)."
        )


async def _download(prefix: Path) -> None:
    import rattler

    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            _PACKAGES,
            gateway=rattler.Gateway(cache_dir=Path(downloads)),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=Path(downloads), show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_download(Path(sys.argv[1])))
    except Exception as error:  # rattler's errors share no base class
        sys.exit(str(error).partition("\n")[0])
