"""The peers' ways of sweeping: a serial harness with their policies, and Kernel Tuner itself on CUDA."""

import statistics
import time
from functools import cache

import numpy as np

from wgfarm_agents.gpu import Gpu
from wgfarm_agents.pipelines import Shader
from wgfarm_agents.runtimes import GpuError
from wgfarm_agents.stopwatch import MOST_SHOTS, Shot, Stopwatch
from wgfarm_agents.watchdog import Watchdog
from wgfarm_agents.workspace import Workspace
from wgfarm_kernels.compare import differences
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.workload import Workload


def kernel_tuner_policy(stopwatch, call):
    """Seven timed runs, each waited for; their mean."""
    return statistics.fmean(filter(None, (stopwatch.take([Shot([call], 1, 0)])[0] for _ in range(7))))


def triton_policy(stopwatch, call):
    """25 ms of warm-up, then 100 ms of timed runs; their median. Unlike Triton, it clears no cache between runs."""

    def run_for(seconds, each_us):
        samples, deadline = [], time.perf_counter() + seconds
        while (left_s := deadline - time.perf_counter()) > 0:
            # A timed run takes the host at least 50 us.
            count = min(1 + int(left_s * 1e6 / 2 / max(each_us, 50)), MOST_SHOTS)
            samples += filter(None, stopwatch.take([Shot([call], 1, each_us)] * count))
        return statistics.median(samples)

    return run_for(0.1, run_for(0.025, stopwatch.take([Shot([call], 1, 0)])[0] or 0))


def serial_sweep(seat, packages, policies, most_s):
    """Seconds by policy, and each policy's times by (package, case, plan hash).

    Each input, reference, plan and pipeline is made once, with wgfarm's own code. The policies share one pass
    over the candidates: each is charged for all that is common, and for its own timing. A policy that has
    timed for `most_s` times no more, and its seconds are then a lower bound.
    """
    gpu = Gpu(seat, Watchdog())
    stopwatch, compiled = Stopwatch(gpu), cache(lambda shader: gpu.compile(*shader))
    own = dict.fromkeys(policies, 0.0)
    times = {policy: {} for policy in policies}
    began = time.perf_counter()
    for package in (Package.from_files(files, "benchmark") for files in packages):
        planner = Planner(package)
        for case in package.benches.cases:
            if planner.skip_reason(case, seat.device.profile):
                continue
            data, kept = Workload(package.manifest, case).prepare(), {}
            plans = {c.plan.hash: c.plan for c in planner.candidates(case, seat.device.profile) if c.plan}
            for plan in plans.values():
                try:
                    pipelines = {shader: compiled(shader) for shader in map(Shader.of, plan.passes)}
                except GpuError:
                    continue
                space = Workspace(gpu, data, kept, pipelines)
                call = space.bind(plan, zeroed=False)
                if _is_right(gpu, space, plan, call):
                    for policy in (policy for policy in policies if own[policy] < most_s):
                        started = time.perf_counter()
                        times[policy][package.name, case.name, plan.hash] = policy(stopwatch, call)
                        own[policy] += time.perf_counter() - started
    common = time.perf_counter() - began - sum(own.values())
    return {policy: common + own[policy] for policy in policies}, times


def _is_right(gpu, space, plan, call):
    outputs = {
        buffer.name: space.view(buffer) for buffer in plan.buffers if buffer.name in space.data.expected
    }
    encoder = gpu.encoder()
    for view in outputs.values():
        encoder.clear_buffer(view.buffer)
    gpu.dispatch(encoder, call.dispatches)
    gpu.submit(encoder)
    for name, view in outputs.items():
        expected = space.data.expected[name]
        if len(differences(np.frombuffer(gpu.read(view), expected.dtype, expected.count), expected)):
            return False
    return True


# The library's tiled GEMM with bias and FastGelu, for sizes that the tiles divide.
CUDA_GEMM = """
#define BM (block_size_y * ROWS)
#define BN (block_size_x * VECTORS * 4)
extern "C" __global__ void gemm(float *y, const float *x, const float *w, const float *bias, int n) {
  __shared__ float xs[BM][DEPTH], ws[DEPTH][BN];
  const int thread = threadIdx.y * block_size_x + threadIdx.x, threads = block_size_x * block_size_y;
  const int top = blockIdx.y * BM, left = blockIdx.x * BN;
  float sums[ROWS][VECTORS * 4] = {};
  for (int k0 = 0; k0 < n; k0 += DEPTH) {
    for (int i = thread; i < BM * DEPTH; i += threads)
      xs[i / DEPTH][i % DEPTH] = x[(top + i / DEPTH) * n + k0 + i % DEPTH];
    for (int i = thread; i < DEPTH * BN; i += threads) ws[i / BN][i % BN] = w[(k0 + i / BN) * n + left + i % BN];
    __syncthreads();
    for (int k = 0; k < DEPTH; k++)
      for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < VECTORS * 4; c++)
          sums[r][c] += xs[threadIdx.y + r * block_size_y][k] * ws[k][threadIdx.x + c * block_size_x];
    __syncthreads();
  }
  for (int r = 0; r < ROWS; r++)
    for (int c = 0; c < VECTORS * 4; c++) {
      const int column = left + threadIdx.x + c * block_size_x;
      const float v = sums[r][c] + bias[column];
      y[(top + threadIdx.y + r * block_size_y) * n + column] =
          0.5f * v * (1.0f + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
    }
}
"""


def kernel_tuner_gemm(n, space):
    """Seconds for Kernel Tuner to compile, verify and time the tilings in CUDA, and how many it did."""
    import os
    import tempfile

    os.environ["CUPY_CACHE_DIR"], os.environ["CUDA_CACHE_DISABLE"] = tempfile.mkdtemp(), "1"
    import cupy
    import kernel_tuner

    cupy.zeros(1).get()  # As with our agent, the device is open before the clock starts.
    began = time.perf_counter()
    random = np.random.default_rng(0)
    x, w, bias = (random.standard_normal(shape, np.float32) for shape in ((n, n), (n, n), n))
    w /= np.float32(n**0.5)
    v = x @ w + bias
    answer = (0.5 * v * (1 + np.tanh(0.7978845608 * (v + 0.044715 * v * v * v)))).astype(np.float32)
    names = {"TILE_THREADS_X": "block_size_x", "TILE_THREADS_Y": "block_size_y"}
    results, _ = kernel_tuner.tune_kernel(
        "gemm",
        CUDA_GEMM,
        (n // 4, n),
        [np.zeros_like(answer), x, w, bias, np.int32(n)],
        {names.get(name, name.removeprefix("TILE_")): values for name, values in space.items()},
        grid_div_x=["block_size_x", "VECTORS"],
        grid_div_y=["block_size_y", "ROWS"],
        answer=[answer, None, None, None, None],
        atol=1e-3,
        lang="cupy",
        quiet=True,
    )
    return time.perf_counter() - began, sum(isinstance(result.get("time"), float) for result in results)
