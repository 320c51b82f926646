"""How far timings can be trusted, measured straight on the agent with the library's kernels.

For each device: how often a sweep's winner is within 2% of the best of a long measurement, how often a kernel
is called faster or slower than itself, how often a planted slowdown of 5% is found, and for what share
of a sweep the GPU takes samples.
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median

from wgfarm_agents.agent import Agent
from wgfarm_agents.discovery import find_seats
from wgfarm_agents.protocol import Batch, Report, Seat, Timing
from wgfarm_agents.statistics import compare, same_state
from wgfarm_kernels.casedata import CaseData
from wgfarm_kernels.plan import Plan
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.sources import library_names, load_packages
from wgfarm_kernels.workload import Workload

CLOSE = 1.02
# The long measurement takes 5 to 80 samples of every plan in each of its batches.
LONG_BATCHES = 3


@dataclass
class Subject:
    agent: Agent
    name: str
    plans: tuple[Plan, ...]
    data: CaseData

    def run(self, *plans: Plan, closely: bool = False) -> Report:
        favourites = frozenset(plan.hash for plan in plans if closely)
        return self.agent.run(Batch(plans, timed=True, favourites=favourites), self.data)

    def times(self, *plans: Plan) -> list[Timing]:
        timings = self.run(*plans).timings
        return [timings[plan.hash] for plan in plans]


def subjects(seat: Seat, presets: list[str]) -> list[Subject]:
    agent, profile, found = Agent(seat), seat.device.profile, []
    for package in (package for name in library_names() for package in load_packages(name)):
        planner = Planner(package)
        for case in package.benches.cases:
            if case.preset in presets and not planner.skip_reason(case, profile):
                plans = {each.plan.hash: each.plan for each in planner.candidates(case, profile) if each.plan}
                data = Workload(package.manifest, case).prepare()
                found.append(Subject(agent, f"{package.name} {case.name}", tuple(plans.values()), data))
    return found


def sweep(subject: Subject, repeats: int, seconds: dict[str, float]) -> tuple[Plan, list[float]]:
    """The truly best plan, and each sweep's winner as a multiple of its time."""
    winners = []
    for repeat in range(repeats):
        started = time.perf_counter()
        report = subject.run(*subject.plans)
        seconds["again" if repeat else "first"] += time.perf_counter() - started
        seconds["sampling again" if repeat else "sampling first"] += report.sampling_s
        winners.append(min(report.timings, key=lambda key: report.timings[key].time.median))
    samples: dict[str, list[float]] = defaultdict(list)
    for _ in range(LONG_BATCHES):
        for key, timing in subject.run(*subject.plans, closely=True).timings.items():
            samples[key] += timing.samples
    truth = {key: median(values) for key, values in samples.items()}
    best = min((plan for plan in subject.plans if plan.hash in truth), key=lambda plan: truth[plan.hash])
    return best, [truth[key] / truth[best.hash] for key in winners]


def compare_with_itself(subject: Subject, plan: Plan, verdicts: dict[str, Counter[str]]) -> None:
    twin = replace(plan, passes=tuple(replace(step, wgsl=step.wgsl + "\n") for step in plan.passes))
    twenty, twenty_one = (replace(plan, passes=plan.passes * times) for times in (20, 21))
    one, other = subject.times(plan, twin)
    slow, fast = subject.times(twenty_one, twenty)
    pairs = {
        "itself, in one batch": (other, one),
        "itself, in two batches": (subject.times(twin)[0], one),
        "5% slower, in one batch": (slow, fast),
        "5% slower, in two batches": (subject.times(twenty_one)[0], fast),
    }
    for name, (a, b) in pairs.items():
        # As in a job, times are compared only if the device was in the same state.
        verdict = compare(a.time, b.time) if same_state(a.sentinel, b.sentinel) else "unsure"
        verdicts[name][verdict] += 1
        if verdict in ("faster", "slower") if name.startswith("itself") else verdict != "slower":
            both = (
                f"{t.time.low:.2f} < {t.time.median:.2f} < {t.time.high:.2f} of {len(t.samples)}"
                for t in (a, b)
            )
            print(f"{subject.name}, {name}: {verdict} on {' against '.join(both)}", file=sys.stderr)


def measure(seat: Seat, options: argparse.Namespace) -> None:
    cases = subjects(seat, options.preset or (["quick"] if seat.device.software else ["quick", "smoke"]))
    seconds: dict[str, float] = defaultdict(float)
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    regrets = []
    done = 0
    # An interrupted run still reports the cases that it finished.
    with suppress(KeyboardInterrupt):
        for subject in cases:
            started = time.perf_counter()
            best, ratios = sweep(subject, options.sweeps, seconds)
            regrets += [(ratio, subject.name) for ratio in ratios]
            for _ in range(done, options.comparisons, len(cases)):
                compare_with_itself(subject, best, verdicts)
            done += 1
            print(f"{subject.name}: {time.perf_counter() - started:.1f} s", file=sys.stderr)
    close = sum(ratio <= CLOSE for ratio, _ in regrets)
    print(
        f"{seat.device.name}: {done} of {len(cases)} cases, {sum(len(c.plans) for c in cases[:done])} plans"
    )
    print(f"  winner within 2% of the best: {close} of {len(regrets)}")
    print("  worst winner: {:.3f} times the best, in {}".format(*max(regrets)))
    for name, counts in verdicts.items():
        print(f"  {name}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    for key, name in (("first", "first sweep, compiling"), ("again", "later sweeps")):
        print(f"  {name}: {seconds[key]:.2f} s, sampling {seconds['sampling ' + key] / seconds[key]:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", action="append", help="default: quick, and on a GPU smoke too")
    parser.add_argument("--sweeps", type=int, default=5, help="of each case; at least 2")
    parser.add_argument("--comparisons", type=int, default=200)
    parser.add_argument("--runtime", choices=("wgpu", "dawn"))
    options = parser.parse_args()
    for seat in find_seats():
        if options.runtime in (None, seat.device.runtime):
            os.environ.update(seat.env)
            child = multiprocessing.get_context("spawn").Process(target=measure, args=(seat, options))
            child.start()
            child.join()


if __name__ == "__main__":
    main()
