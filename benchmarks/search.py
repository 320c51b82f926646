"""Replays wgfarm's search and Kernel Tuner's strategies on exhaustive timing tables.

WGFARM_TIMINGS names a folder with a folder for each kernel, which holds `space.json` (the T1 format) and
a gzipped Kernel Tuner cache for each GPU. Needs `pip install kernel_tuner==1.5.0`.
"""

import argparse
import contextlib
import gzip
import json
import os
import random
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from wgfarm.search import Search, batch_size
from wgfarm_kernels.folders import cache_dir
from wgfarm_kernels.hashing import content_hash

SEEDS = 11
CUTOFF = 600
CLOSE = 1.05
H100_MS_PER_CANDIDATE = 10
FIRST_SEED = 1000  # The search's settings were chosen on lower seeds.
# Left out: brute force, those for several objectives, and those that need further packages.
STRATEGIES = (
    *("adaptive_tabu_greywolf", "basinhopping", "bayes_opt", "diff_evo", "dual_annealing"),
    *("firefly_algorithm", "genetic_algorithm", "greedy_ils", "greedy_mls", "hybrid_vndx", "minimize", "mls"),
    *("ordered_greedy_mls", "pso", "random_sample", "simulated_annealing"),
)


@dataclass
class Table:
    """Every configuration of one kernel on one GPU."""

    path: Path

    @cached_property
    def text(self) -> bytes:
        return gzip.decompress(self.path.read_bytes())

    @cached_property
    def data(self) -> Any:
        return json.loads(self.text)

    @cached_property
    def times(self) -> dict[tuple[Any, ...], float | None]:
        return {
            self.key(row): None if isinstance(row["time"], str) else row["time"]
            for row in self.data["cache"].values()
        }

    @cached_property
    def goal(self) -> float:
        return CLOSE * min(t for t in self.times.values() if t is not None)

    def key(self, point: Any) -> tuple[Any, ...]:
        return tuple(point[name] for name in self.data["tune_params"])

    def is_hit(self, key: tuple[Any, ...]) -> bool:
        found = self.times[key]
        return found is not None and found <= self.goal


class Finished(BaseException):
    """Ends a Kernel Tuner replay from inside; its strategies catch ordinary exceptions."""


def count_evaluations(table: Table, tune: Callable[[], object], runner: Any, cutoff: int) -> int:
    """Distinct configurations that `tune` asks `runner` for, up to its first hit, else `cutoff`."""
    seen: set[tuple[Any, ...]] = set()
    count = cutoff

    def run(configurations: Iterable[Any], options: Any) -> Any:
        nonlocal count
        configurations = list(configurations)
        for key in map(tuple, configurations):
            if key in table.times:
                seen.add(key)
                if table.is_hit(key) or len(seen) >= cutoff:
                    count = len(seen)
                    raise Finished
        return type(runner).run(runner, configurations, options)

    runner.run, runner.visited_results = run, set()
    with contextlib.suppress(Finished):
        tune()
    return count


def replay_kernel_tuner(table: Table, strategy: str) -> int:
    """The median over seeds. A seed stops once it cannot be below the median, which leaves that exact."""
    from kernel_tuner import interface, util

    counts = [CUTOFF] * SEEDS

    def tune(space: Any, runner: Any, options: Any) -> list[Any]:
        for seed in range(SEEDS):
            random.seed(seed)
            np.random.seed(seed)
            options["budget"] = util.TuningBudget(None, CUTOFF)
            counts[seed] = count_evaluations(
                table,
                lambda: interface.strategy_map[strategy].tune(space, runner, options),
                runner,
                statistics.median_low(counts),
            )
        return []

    conditions = json.loads((table.path.parent / "space.json").read_bytes())["ConfigurationSpace"]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        cache = Path(folder, "cache.json")
        cache.write_bytes(table.text)
        name = table.data["kernel_name"]
        interface.tune_kernel(
            name,
            f"__global__ void {name}() {{}}",
            table.data["problem_size"],
            [],
            table.data["tune_params"],
            restrictions=[condition["Expression"] for condition in conditions["Conditions"]],
            cache=cache,
            simulation_mode=True,
            quiet=True,
            strategy=type("AllSeeds", (), {"tune": tune}),
            strategy_options={"max_fevals": CUTOFF},
        )
    return statistics.median_low(counts)


def kernel_tuner_median(table: Table, strategy: str, cache: Path) -> int:
    """`replay_kernel_tuner`, remembered in a folder, since all strategies together take minutes."""
    setting = [version("kernel_tuner"), strategy, SEEDS, CUTOFF, CLOSE, table.text.decode()]
    file = cache / f"{strategy}-{content_hash(setting)}"
    if not file.exists():
        median = replay_kernel_tuner(table, strategy)
        cache.mkdir(parents=True, exist_ok=True)
        file.write_text(str(median))
    return int(file.read_text())


@dataclass
class Replay:
    """One search: what it measured up to its first hit, and the CPU time of choosing each batch."""

    history: list[tuple[Any, float | None]]
    ms_per_candidate: list[float]


def replay_search(table: Table, earlier: list[Replay], seed: int) -> Replay:
    """Evaluations count in the order of their batch. Those after the hit are never seen."""
    replay = Replay([], [])
    start = time.process_time()
    search = Search(
        table.data["tune_params"],
        valid=lambda point: table.key(point) in table.times,
        earlier=[each.history for each in earlier],
        seed=seed,
    )
    while batch := search.ask(batch_size(len(replay.history))):
        replay.ms_per_candidate.append((time.process_time() - start) * 1e3 / len(batch))
        start = time.process_time()
        for point in batch:
            replay.history.append((point, table.times[table.key(point)]))
            search.tell(*replay.history[-1])
            if table.is_hit(table.key(point)) or len(replay.history) == CUTOFF:
                return replay
    return replay


def replay_fleet(tables: list[Table], seed: int, share: bool) -> list[Replay]:
    """The GPUs take their turns in random order. The result is in the order of `tables`."""
    replays: dict[int, Replay] = {}
    for i in random.Random(seed).sample(range(len(tables)), len(tables)):
        replays[i] = replay_search(tables[i], list(replays.values()) if share else [], seed)
    return [replays[i] for i in range(len(tables))]


def medians(fleets: list[list[Replay]]) -> list[int]:
    return [statistics.median_low(len(r.history) for r in gpu) for gpu in zip(*fleets, strict=True)]


def report(folder: Path, seeds: range, cache: Path) -> None:
    tables = [Table(path) for path in sorted(folder.glob("*.json.gz"))]
    rivals = {name: [kernel_tuner_median(table, name, cache) for table in tables] for name in STRATEGIES}
    for table in tables:
        _ = table.goal  # Reading a table is no part of choosing a batch.
    fleets = [replay_fleet(tables, seed, share=True) for seed in seeds]
    rows = {
        "wgfarm": medians(fleets),
        "wgfarm, each GPU alone": medians([replay_fleet(tables, seed, share=False) for seed in seeds]),
        **dict(sorted(rivals.items(), key=lambda item: sum(item[1]))),
    }
    best = min(map(sum, rivals.values()))
    names = [table.path.name.removesuffix(".json.gz") for table in tables]
    print(f"\n{folder.name}: evaluations to within {CLOSE - 1:.0%} of the best, median of {SEEDS} seeds")
    print(" " * 24 + "".join(f"{name:>8}" for name in (*names, "sum", "ratio")))
    for name, counts in rows.items():
        print(f"{name:24}" + "".join(f"{n:8}" for n in (*counts, sum(counts))) + f"{sum(counts) / best:8.2f}")
    costs = [ms for fleet in fleets for replay in fleet for ms in replay.ms_per_candidate]
    print(
        f"Choosing takes {statistics.median(costs):.1f} ms a candidate (worst batch {max(costs):.1f});"
        f" measuring takes about {H100_MS_PER_CANDIDATE} on an H100."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="of wgfarm's search")
    first = parser.parse_args().first_seed
    if not os.environ.get("WGFARM_TIMINGS"):
        parser.error("WGFARM_TIMINGS is not set")
    for space in sorted(Path(os.environ["WGFARM_TIMINGS"]).glob("*/space.json")):
        report(space.parent, range(first, first + SEEDS), cache_dir() / "kernel-tuner-replays")


if __name__ == "__main__":
    main()
