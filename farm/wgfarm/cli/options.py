"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wgfarm_kernels.errors import WgfarmError

if TYPE_CHECKING:
    from wgfarm.store.database import Store

DEFAULT_DB = Path("wgfarm.db")
_PKG = "A package folder, a folder of packages, a library name or a Hub id."

Db = Annotated[Path, Option("--db", envvar="WGFARM_DB", metavar="FILE", help="The store.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
OnePackage = Annotated[str, Argument(metavar="PKG", help=_PKG)]
Packages = Annotated[list[str] | None, Argument(metavar="[PKG]...", help=_PKG, show_default=False)]
SomePackages = Annotated[list[str], Argument(metavar="PKG...", help=_PKG)]
JobNumber = Annotated[int, Argument(metavar="JOB", help="A number from `wgfarm jobs`.", min=0, max=2**62)]
Cases = Annotated[list[str] | None, Option("--case", metavar="GLOB", help="Only these cases.")]
Devices = Annotated[
    list[str] | None, Option("--device", metavar="GLOB", help="Only devices with this in their name.")
]
Software = Annotated[bool, Option("--software", help="Use software devices beside the GPUs.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="A Ray cluster that this host is part of.")]
Detach = Annotated[bool, Option("--detach", help="Run in the background.")]


def open_store(db: Path, create: bool = False) -> "Store":
    from wgfarm.store.database import Store

    if not (create or db.exists()):
        raise WgfarmError(f"{db}: no store here yet; `wgfarm run` makes one, and --db names another")
    return Store(db)


def assignments(option: str, pairs: list[str] | None) -> list[tuple[str, str]]:
    """The NAME=VALUE pairs of a repeated option."""
    for pair in pairs or ():
        if "=" not in pair.strip("="):
            raise WgfarmError(f"{option} {pair}: write NAME=VALUE")
    return [(name, value) for name, _, value in (pair.rpartition("=") for pair in pairs or ())]


def command_line(*words: str, db: Path) -> str:
    """A command to suggest, on the same store."""
    import shlex

    return shlex.join(["wgfarm", *words, *([] if db == DEFAULT_DB else ["--db", str(db)])])
