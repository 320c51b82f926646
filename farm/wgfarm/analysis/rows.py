"""A table that the command line can print without paying for pandas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Rows:
    columns: Sequence[str]
    values: Sequence[Sequence[Any]]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.values]

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([tuple(row) for row in self.values], columns=list(self.columns))


def label(variant: str, tunables: Mapping[str, object], mask: str = "") -> str:
    """A candidate's name in reports."""
    values = [f"{name}={value}" for name, value in tunables.items()]
    return " ".join([variant, *values, *([f"({mask} mask)"] if mask else [])])
