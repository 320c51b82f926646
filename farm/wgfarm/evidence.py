"""What a store knows about one package's cases, by plan. The recommender reads nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from wgfarm_agents.protocol import Device, Estimate, Method, Status

Tunables = Mapping[str, int | float | str | bool]


@dataclass(frozen=True, slots=True)
class Outcome:
    """A plan's verdict on one case and device, and its latest time.

    All times of one case and device were taken with the device in one state, so they can be compared.
    `disputed` marks an `unverified` plan whose output differs from another candidate's, and `crashed` a
    plan that has crashed, whatever it did since.
    """

    status: Status
    time: Estimate | None = None
    disputed: bool = False
    crashed: bool = False


@dataclass(frozen=True)
class Evidence:
    """`outcomes[device.key, case.id][plan.hash]`; what is absent is unknown.

    `tried` lists each variant id and tunable values that any job planned for this package, so it has
    values from outside `tunableSpace` too. `tried_on`, if given, says which of them were planned on each
    case, by id, and spares the recommender from planning all of them on every case. All times are by `method`.
    `given_up`, keyed like `outcomes`, says why a case itself cannot run.
    """

    devices: Sequence[Device]
    outcomes: Mapping[tuple[str, str], Mapping[str, Outcome]]
    tried: Sequence[tuple[str, Tunables]] = ()
    tried_on: Mapping[str, Sequence[tuple[str, Tunables]]] | None = None
    method: str = Method().key
    given_up: Mapping[tuple[str, str], str] = field(default_factory=dict)
