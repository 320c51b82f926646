"""How the head scales: `python -m benchmarks.scale [--keep FILE]`.

Real: planning, the runner, Ray's calls and object store, and SQLite. Simulated: the GPUs. One Ray actor
answers for all devices, from a rule, after sleeping as long as a device would have been busy.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

from tests.farm import planted, replay
from wgfarm import Farm
from wgfarm.cluster.session import private_ray
from wgfarm.jobs.driver import share_interpreter
from wgfarm.store.database import Store
from wgfarm_agents.protocol import Report

VENDORS = ("nvidia", "amd", "intel", "apple", "qualcomm")
SIZES = [8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256]
CANDIDATES = 2 * len(SIZES)
# What a candidate of the library costs on a GPU, about. It makes 200 devices worth 6,700 results a second.
PLAN_S = 0.03


class Replayer:
    def __init__(self):
        self.cards = defaultdict(asyncio.Lock)

    async def run(self, card, vendor, plan_s, batch, data):
        def rule(plan):
            wgsl = plan.passes[0].wgsl
            taste = random.Random(zlib.crc32((vendor + wgsl).encode())).uniform(1, 1.5)
            return plan.buffers[0].size ** 0.5 * taste * (1.3 if "waste" in wgsl else 1)

        async with self.cards[card]:
            began = time.time()
            await asyncio.sleep(plan_s * len(batch.plans))
            held = (began, began + plan_s * len(batch.plans))
        return Report(*replay.answer(batch, rule), held=held)


class RemotePost(replay.ReplayPost):
    def __init__(self, number, replayer, plan_s):
        vendor = VENDORS[number % len(VENDORS)]
        features = frozenset({"shader-f16", "subgroups"})
        super().__init__(replay.device(f"{vendor} {number}", vendor, features=features), host=f"host{number}")
        self._call = lambda *work: replayer.run.remote(number, vendor, plan_s, *work)

    async def run(self, batch, data):
        return await self._call(batch, data)


def numbered_package(number, revision, cases):
    """Its inputs and shaders are its own, so that no result is shared. Its outputs are stored."""
    made = [planted.case(f"n{i}", 256 << i % 8 | i) for i in range(cases)]
    for case in made:
        case["inputs"]["x"]["data"] = {"kind": "constant", "value": number}
        case["outputs"]["y"]["data"] = {"kind": "constant", "value": -number}
    template = f"{planted.TEMPLATE}// {number}.{revision}\n"
    parts = {"benches": made[:-1], "tests": made[-1:], "space": {"WORKGROUP_SIZE": SIZES}}
    return planted.package(name=f"Op{number}", template=template, **parts)


def fill(path, packages, cases, devices, plan_s=0.0, jobs=1):
    """Runs jobs into a store. Returns the last one's seconds, and this process's peak memory in MB."""
    share_interpreter()
    with private_ray(), closing(Store(path)) as store:
        import ray

        class Fleet(replay.ReplayFleet):
            share = staticmethod(ray.put)

        replayer = ray.remote(Replayer).options(num_cpus=0, max_concurrency=10_000).remote()
        ray.get(replayer.__ray_ready__.remote())
        for job in range(jobs):
            made = [numbered_package(number, job, cases) for number in range(packages)]
            posts = [RemotePost(number, replayer, plan_s) for number in range(devices)]
            done = replay.run(store, made, fleet=Fleet(posts))
            assert done.measured == packages * cases * devices * CANDIDATES, done
    return done.seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(*arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(fill, *arguments, **options).result()


def busy(folder):
    packages, cases, devices = 6, 10, 200
    seconds, _ = apart(folder / "busy.db", packages, cases, devices, PLAN_S)
    results = packages * cases * devices * CANDIDATES
    share = results * PLAN_S / devices / seconds
    print(
        f"{devices} devices: {share:.1%} busy, {results / seconds:,.0f} results a second ({results:,} in all)"
    )


def growth(folder, large):
    figures = []
    for path, packages in ((folder / "small.db", 22), (large, 221)):
        seconds, megabytes = apart(path, packages, 6, 20, jobs=2)
        results = packages * 6 * 20 * CANDIDATES
        figures.append((results, seconds, megabytes))
        print(
            f"job of {results:,} results: {seconds:.1f} s, {results / seconds:,.0f} a second, {megabytes:.0f} MB"
        )
    print(
        "large / small: results {:.1f}x, time {:.1f}x, memory {:.1f}x".format(
            *(b / a for a, b in zip(*figures, strict=True))
        )
    )


def queries(path):
    with Farm(path) as farm:
        print(f"store of {sum(job.measured for job in farm.jobs()):,} results:")
    for command in (["results", "Op7"], ["compare", "1", "2"]):
        best = math.inf
        for _ in range(3):
            began = time.perf_counter()
            answer = subprocess.run(
                [sys.executable, "-m", "wgfarm", *command, "--json", "--db", path], capture_output=True
            )
            best = min(best, time.perf_counter() - began)
        print(f"  wgfarm {' '.join(command)}: {len(json.loads(answer.stdout)):,} rows in {best:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="keep the large store here, or query it if it exists")
    parser.add_argument("parts", nargs="*", default=["busy", "growth"], help="busy, growth or both")
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [str(Path.cwd()), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    with tempfile.TemporaryDirectory() as name:
        large = arguments.keep or Path(name, "large.db")
        if "busy" in arguments.parts:
            busy(Path(name))
        if "growth" in arguments.parts:
            if not large.exists():
                growth(Path(name), large)
            queries(large)


if __name__ == "__main__":
    from benchmarks import scale  # Ray's worker finds the replayer by its module's name.

    scale.main()
