"""Packages in the order of what tuning could gain."""

import math
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection

from wgfarm.analysis.rows import Rows
from wgfarm.analysis.tables import Filter, efficiency_rows

_TOTALS = ("package_gain", "package_on_software", "package_broken", "package_failures")


def standing_rows(db: Connection, where: Filter) -> Rows:
    """The rows of `efficiency_rows` with their package's totals, the largest gain first.

    `package_gain` is how much faster the package would run if each case got its best candidate: a geometric
    mean over hardware devices. Where only software was timed it is over that, and ranks after hardware.
    """
    cells = efficiency_rows(db, where)
    packages = [list(own) for _, own in groupby(cells.records(), itemgetter("package"))]
    ranked = [(_totals(own), own) for own in packages]
    ranked.sort(key=lambda pair: (pair[0][0] is None, pair[0][1], -(pair[0][0] or 0)))
    return Rows(
        (*cells.columns, *_TOTALS), [(*cell.values(), *totals) for totals, own in ranked for cell in own]
    )


def _totals(cells: list[dict[str, Any]]) -> tuple[float | None, bool, int, int]:
    timed = [cell for cell in cells if cell["efficiency"]]
    hardware = [cell for cell in timed if not cell["software"]]
    logs = [-math.log(cell["efficiency"]) for cell in hardware or timed]
    gain = math.expm1(sum(logs) / len(logs)) if logs else None
    broken, failures = (sum(cell[key] for cell in cells) for key in ("broken", "failures"))
    return gain, bool(timed) and not hardware, broken, failures
