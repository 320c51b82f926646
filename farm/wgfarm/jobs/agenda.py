"""A job's packages, and the cases and candidates that it takes from them."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection

from wgfarm.evidence import Tunables
from wgfarm.jobs.spec import JobSpec, Value
from wgfarm.store.packages import load_package
from wgfarm.store.units import Unit
from wgfarm_kernels.cases import Case
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.profile import Profile
from wgfarm_kernels.workload import Workload

Space = Mapping[str, Sequence[Value]]
Wish = tuple[str, Tunables, str]
"""A variant, its tunables, and the mask under which to plan it (empty for the device's own profile)."""

# With `explore`, a space of up to so many points is exhausted; in a larger one, so many are chosen.
EVALUATIONS = 256

_PRESET_ORDER = {"quick": 0, "smoke": 1, "model": 2, "edge": 4, "stress": 5}


class Subject:
    """One package in a job."""

    def __init__(self, package: Package, spec: JobSpec) -> None:
        self.package = package
        self.planner = Planner(package)
        self.cases = {c.id: c for c in package.cases if spec.wants_case(c.kind, c.name, c.preset)}
        self._spec = spec
        self._profiles: dict[object, Profile] = {}
        self._workloads: dict[str, Workload] = {}

    def alike(self, profile: Profile) -> Profile:
        """The first profile seen that the package cannot tell from this one."""
        return self._profiles.setdefault(self.planner.profile_class(profile), profile)

    def workload(self, case: Case) -> Workload:
        if case.id not in self._workloads:
            self._workloads[case.id] = Workload(self.package.manifest, case)
        return self._workloads[case.id]

    def spaces(self, case: Case) -> list[Space]:
        """Its own first. A test also has those of the benches in the job's presets: all that is timed is tested."""
        own: Space = self.package.space(case)
        if case.kind == "bench":
            return [own if self.sweeps(own) else {}]
        return [own, *({k: v for k, v in s.items() if k not in case.tunables} for s in self._bench_spaces)]

    def sweeps(self, space: Space) -> bool:
        """Whether the job exhausts this space. With `explore`, a large one is searched instead."""
        if not self._spec.explore:
            return True
        read = map(self.planner.tunables_read, self.planner.variants)
        return sum(math.prod(len(space[n]) for n in names if n in space) for names in read) <= EVALUATIONS

    def point(self, variant: str, tunables: Tunables) -> tuple[str, frozenset[tuple[str, Value]]]:
        """Equal for candidates that differ only in the defaults that they spell out."""
        defaults = self.planner.defaults(variant)
        return variant, frozenset(pair for pair in tunables.items() if pair[1] != defaults.get(pair[0]))

    def declares(self, variant: str, tunables: Tunables) -> bool:
        """Whether some case's space has this point."""
        changed = self.point(variant, tunables)[1]
        spaces = map(self.package.space, self.package.cases)
        return any(all(value in space.get(name, ()) for name, value in changed) for space in spaces)

    @cached_property
    def _bench_spaces(self) -> list[Space]:
        presets, benches = self._spec.presets, self.package.benches.cases
        spaces = (
            self.spaces(c)[0] for c in benches if c.tunable_space and (not presets or c.preset in presets)
        )
        return list({json.dumps(dict(space), sort_keys=True): space for space in spaces}.values())


@dataclass(frozen=True)
class Item:
    unit: Unit
    subject: Subject
    case: Case


class Agenda:
    def __init__(self, spec: JobSpec, packages: Iterable[Package], baseline: Package | None = None) -> None:
        self.spec = spec
        self.subjects = {package.revision: Subject(package, spec) for package in packages}
        self.baseline = Planner(baseline) if baseline else None
        self.finalists: dict[str, list[tuple[str, Tunables]]] = {}
        self._requests: dict[tuple[str, str, str], list[Wish]] = defaultdict(list)
        for r in spec.requests or ():
            self._requests[r.revision, r.device, r.case].append((r.variant, r.tunables, r.mask))

    @classmethod
    def load(cls, db: Connection, spec: JobSpec) -> "Agenda":
        baseline = load_package(db, spec.baseline) if spec.baseline else None
        return cls(spec, [load_package(db, revision) for revision in spec.revisions], baseline)

    def items(self, device: str) -> Iterator[Item]:
        """A device's work, the most important first."""
        for subject, case in self._ranked:
            revision = subject.package.revision
            if self.spec.requests is None or (revision, device, case.id) in self._requests:
                for method in [m.key for m in self.spec.methods] if case.kind == "bench" else [""]:
                    yield Item(Unit(revision, device, case.kind, case.name, method), subject, case)

    def wishes(self, item: Item, masks: Iterable[str]) -> list[Wish]:
        """Candidates wanted beside the declared ones."""
        finalists = self.finalists.get(item.unit.revision, ())
        asked = self._requests.get((item.unit.revision, item.unit.device, item.case.id), [])
        return asked + [(variant, tunables, mask) for mask in masks for variant, tunables in finalists]

    @cached_property
    def _ranked(self) -> list[tuple[Subject, Case]]:
        """Tests, primary benches, then the others by preset; within each, the packages take turns."""
        turns: dict[object, int] = defaultdict(int)

        def rank(pair: tuple[Subject, Case]) -> tuple[object, int]:
            subject, case = pair
            tier = (case.kind == "bench", not case.primary, _PRESET_ORDER.get(case.preset or "", 3))
            turns[subject, tier] += 1
            return tier, turns[subject, tier]

        return sorted(((s, case) for s in self.subjects.values() for case in s.cases.values()), key=rank)
