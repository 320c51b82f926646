"""What a judge says about a list of edits. Plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from wgfarm.evidence import Tunables

Rule = Literal["no_variant", "wrong", "failed_elsewhere", "unverified", "unmeasurable", "slower", "guard"]


@dataclass(frozen=True)
class Efficiency:
    """Shares of the best time, from 0 to 1, over `cases` bench cases; None where there are none.

    `broken` counts test and bench cases whose selection fails or has no plan, and `unknown` the bench
    cases whose selection has no usable result. Neither is in the means.
    """

    mean: float | None
    worst: float | None
    arithmetic: float | None
    cases: int
    broken: int
    unknown: int


@dataclass(frozen=True)
class Change:
    """A case whose selected plan changes on a device, or under one of its masks.

    `verdict` compares the two times; it is `fixed` where the old selection was broken, and `untimed` where
    there is nothing to compare.
    """

    device: str
    mask: str
    case: str
    before: str
    after: str
    before_us: float | None
    after_us: float | None
    verdict: str


@dataclass(frozen=True)
class Violation:
    rule: Rule
    message: str
    device: str = ""
    case: str = ""


@dataclass(frozen=True)
class Missing:
    """A candidate of the original package to measure. `device` is a key; `mask` may be empty."""

    device: str
    mask: str
    case: str
    variant: str
    tunables: Tunables


@dataclass(frozen=True)
class Prediction:
    """`before` and `after` are by device name. Their `masks` twins add ` [stable]` or ` [baseline]` to it.

    The `fleet` figures weigh all hardware devices together, or the software ones if there are no others.
    """

    before: Mapping[str, Efficiency]
    after: Mapping[str, Efficiency]
    masks_before: Mapping[str, Efficiency]
    masks_after: Mapping[str, Efficiency]
    fleet_before: Efficiency
    fleet_after: Efficiency
    changes: Sequence[Change]
    violations: Sequence[Violation]
    missing: Sequence[Missing]

    @property
    def safe(self) -> bool:
        return not self.violations and not self.missing

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"safe": self.safe}
