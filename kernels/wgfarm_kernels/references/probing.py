"""How rounding spreads through any op, found by running it on slightly changed inputs."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from wgfarm_kernels.references.call import Array, Arrays, Call, Output, largest
from wgfarm_kernels.references.op_traits import is_exact, may_jump

Function = Callable[[Arrays], Arrays]

_POOL = 256


def probe(call: Call, function: Function, inputs: Arrays, results: Arrays) -> dict[str, Output]:
    """`results` is `function(inputs)`, and the floats among `inputs` are float32 or wider."""
    floats = [port for port, array in inputs.items() if array.dtype.kind == "f" and array.size]
    if is_exact(call):
        return {port: Output(values, terms=0) for port, values in results.items()}
    if not floats:
        return {port: Output(values) for port, values in results.items()}
    random = np.random.default_rng(0)
    terms = _fan_in(function, inputs, floats, results)
    step = 2.0**-9 if call.half else 2.0**-12
    fewest = min((values.size for values in results.values() if values.size), default=1)
    rounds = 8 if call.elements <= 1 << 14 else min(math.ceil(32 / fewest), 8)
    if any(values.dtype.kind != "f" for values in results.values()):
        rounds = max(rounds, 3)  # At a tie, the changes of two inputs cancel about once in a thousand.
    squares = {port: np.zeros(values.shape, np.float32) for port, values in results.items()}
    jumps = {port: np.zeros(values.shape, np.float32) for port, values in results.items()}
    for _ in range(rounds):
        noise = {port: _noise(inputs[port], step, random) for port in floats}
        try:
            up = function({**inputs, **{port: inputs[port] + noise[port] for port in floats}})
            down = function({**inputs, **{port: inputs[port] - noise[port] for port in floats}})
        except Exception:  # A float input decides a shape, as a scale or a limit does.
            break
        for port, values in results.items():
            rise, fall = _change(up[port], values), _change(down[port], values)
            # The smaller side, so that a jump on the other does not count as a slope.
            squares[port] += np.square(np.minimum(np.abs(rise), np.abs(fall)) / step) / rounds
            if not call.strict:
                jump = np.abs(rise + fall) if values.dtype.kind == "f" else np.maximum(abs(rise), abs(fall))
                np.maximum(jumps[port], jump, out=jumps[port])
    outputs = {}
    for port, values in results.items():
        if not may_jump(call):
            # What looks like a jump is curvature, but for the rounding of the reference itself.
            np.minimum(jumps[port], 2.0**-20 * largest(values), out=jumps[port])
        norm = _pooled(squares[port], rounds) if terms[port] > 1 else 0.0
        outputs[port] = Output(values, terms[port], np.sqrt(squares[port]), norm, jumps[port])
    return outputs


def _noise(values: Array, step: float, random: np.random.Generator) -> Array:
    """`values` times `step` times a factor between 0.5 and 1.5 of either sign."""
    factor = random.random(values.size, np.float32).reshape(values.shape) * 2 - 1
    return _finite(np.asarray((factor + np.copysign(np.float32(0.5), factor)) * step * values))


def _finite(values: Array) -> Array:
    values[~np.isfinite(values)] = 0
    return values


def _change(after: Array, before: Array) -> Array:
    exact = before.dtype if before.dtype.kind == "f" else np.int64
    return _finite(np.asarray(np.subtract(after, before, dtype=exact, casting="unsafe"), np.float32))


def _fan_in(function: Function, inputs: Arrays, floats: list[str], results: Arrays) -> dict[str, int]:
    """How many inputs feed one output, from how many outputs a single NaN reaches."""
    terms = dict.fromkeys(results, 1)
    for source in sorted(floats, key=lambda port: -inputs[port].size)[:2]:
        tainted = inputs[source].copy()
        # Early along each axis, where a scan or a causal mask reaches most, but clear of a padded border.
        tainted[tuple(min(extent - 1, 2) for extent in tainted.shape)] = np.nan
        with suppress(Exception):
            for port, values in function({**inputs, source: tainted}).items():
                reached = np.count_nonzero((values != results[port]) & (results[port] == results[port]))
                terms[port] = max(terms[port], math.ceil(reached * tainted.size / max(values.size, 1)))
    return terms


def _pooled(squares: Array, rounds: int) -> Array | float:
    """The root mean square over each run of neighbours: one element's response alone may be 0 by chance."""
    flat = squares.reshape(-1)
    runs = max(flat.size // _POOL, 1)
    if flat.size == 0:
        return 0.0
    starts = np.arange(runs) * _POOL
    lengths = np.diff(starts, append=flat.size)
    pooled = np.sqrt(np.add.reduceat(flat, starts, dtype=np.float64) / lengths)
    pooled = np.maximum(pooled, np.median(pooled)) * (1 + 2 / math.sqrt(lengths[0] * rounds))
    own = np.sqrt(squares) / 3
    return np.asarray(np.maximum(np.repeat(pooled.astype(np.float32), lengths).reshape(squares.shape), own))
