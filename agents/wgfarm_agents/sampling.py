"""Which plans to sample next, and when to stop. It knows no device, only numbers."""

from collections.abc import Callable, Collection, Mapping, Sequence

from wgfarm_agents.statistics import estimate, median

Samples = dict[str, list[float]]
# Takes at least one and at most so many further samples of each of these plans, interleaved.
Draw = Callable[[Sequence[str], int], Mapping[str, Sequence[float]]]

FINALISTS = 3
# A plan whose best first sample is so many times the leader's gets no more.
_HOPELESS = 1.5
_MORE_HEATS = 3
_FINAL_ROUND = 5
_MOST_IN_FINAL = 80
# The ratio of an interval's ends at which more samples are of no use.
_TIGHT_IN_HEATS = 1.04
_TIGHT_IN_FINAL = 1.025


def race(first: Samples, favourites: Collection[str], draw: Draw, in_budget: Callable[[], bool]) -> Samples:
    """Samples for each plan of `first`, which holds the first few.

    The heats find the finalists, whose samples are then thrown away and taken afresh. So the plan with the
    lowest median is never one that was picked for that very median.
    """
    samples = {plan: list(values) for plan, values in first.items()}
    finalists = [plan for plan in samples if plan in favourites or len(samples) <= FINALISTS]
    if len(finalists) < len(samples):
        _heats(samples, draw, in_budget)
        finalists += [plan for plan in _ranked(samples)[:FINALISTS] if plan not in finalists]
    fresh: list[str] = []
    while finalists:
        samples.update({plan: [] for plan in finalists})
        _final(samples, finalists, draw, in_budget)
        fresh += finalists
        best = min(median(samples[plan]) for plan in fresh)
        ahead = [plan for plan in _ranked(samples) if plan not in fresh and median(samples[plan]) <= best]
        finalists = ahead[:FINALISTS]
    return samples


def gain(first: Samples, samples: Samples) -> float:
    """The most by which a plan became faster than its best first sample. The device may have sped up."""
    return max(min(first[plan]) / median(samples[plan]) for plan in first)


def _heats(samples: Samples, draw: Draw, in_budget: Callable[[], bool]) -> None:
    best = min(median(values) for values in samples.values())
    running = [plan for plan in samples if min(samples[plan]) < best * _HOPELESS]
    _extend(samples, draw(running, 1))
    for _ in range(_MORE_HEATS):
        times = {plan: estimate(samples[plan]) for plan in running}
        best = min(time.high for time in times.values())
        running = [plan for plan in running if times[plan].low <= best]
        vague = [plan for plan in running if not _is_tight(samples[plan], _TIGHT_IN_HEATS)]
        if len(running) <= FINALISTS or not vague or not in_budget():
            return
        _extend(samples, draw(vague, 2))


def _final(samples: Samples, plans: list[str], draw: Draw, in_budget: Callable[[], bool]) -> None:
    _extend(samples, draw(plans, taken := _FINAL_ROUND))
    while taken < _MOST_IN_FINAL and in_budget():
        if all(_is_tight(samples[plan], _TIGHT_IN_FINAL) for plan in plans):
            return
        _extend(samples, draw(plans, taken))
        taken *= 2


def _is_tight(values: list[float], ratio: float) -> bool:
    time = estimate(values)
    return time.high <= time.low * ratio


def _ranked(samples: Samples) -> list[str]:
    return sorted(samples, key=lambda plan: median(samples[plan]))


def _extend(samples: Samples, more: Mapping[str, Sequence[float]]) -> None:
    for plan, values in more.items():
        samples[plan] += values
