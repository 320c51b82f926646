"""What the user asks of the recommender."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, get_args

from wgfarm.jobs.spec import device_matches
from wgfarm_kernels.errors import WgfarmError

Objective = Literal["mean", "worst", "arithmetic"]


@dataclass(frozen=True)
class Options:
    """`mean` is the geometric mean of the efficiencies. A `max_slowdown` of None lifts the limit.

    Weights default to 1; of several globs that match a device's name, the last counts. A weight of 0 takes
    away a device's or a preset's say, and none of its protection.
    """

    objective: Objective = "mean"
    portable: bool = False
    max_slowdown: float | None = 0.03
    allow_unverified: bool = False
    device_weights: Mapping[str, float] = field(default_factory=dict)
    preset_weights: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.objective not in get_args(Objective):
            choices = ", ".join(get_args(Objective))
            raise WgfarmError(f"the objective must be one of {choices}, not {self.objective!r}")
        numbers = [("the slowdown limit", self.max_slowdown or 0)]
        for weights in (self.device_weights, self.preset_weights):
            numbers += [(f"the weight of {name!r}", weight) for name, weight in weights.items()]
        for what, number in numbers:
            if not (isinstance(number, Real) and 0 <= float(number) < math.inf):
                raise WgfarmError(f"{what} must be a finite number, 0 or more, not {number!r}")

    @property
    def slowest_ratio(self) -> float:
        return math.inf if self.max_slowdown is None else 1 + self.max_slowdown

    def device_weight(self, name: str) -> float:
        matches = [w for glob, w in self.device_weights.items() if device_matches(name, [glob])]
        return matches[-1] if matches else 1.0
