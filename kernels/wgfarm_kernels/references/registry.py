"""Which reference serves an op: a plug-in, else a NumPy function of ours, else ONNX's engines."""

import hashlib
import inspect
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np

from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.references import op_traits, worker_pool
from wgfarm_kernels.references.call import Arrays, Call, NoReference, Output
from wgfarm_kernels.references.numpy_ops import NUMPY_OPS
from wgfarm_kernels.references.probing import probe
from wgfarm_kernels.references.tolerance import checked_shape

ENTRY_POINT = "wgfarm.references"

# Raise it whenever a reference's values or its error terms change: stored verdicts are filed under it.
_VERSION = 1


@cache
def plugins() -> Mapping[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINT)}


@cache
def version(op_id: str) -> tuple[object, ...]:
    """Changes whenever the op's reference may have."""
    if entry := plugins().get(op_id):
        try:
            # The source counts too: a plug-in under development keeps its version number.
            source = Path(inspect.getfile(inspect.unwrap(entry.load()))).read_bytes()
        except Exception as error:
            raise WgfarmError(f"the reference {entry.value} for {op_id} cannot be loaded: {error}") from None
        return _VERSION, entry.value, entry.dist and entry.dist.version, hashlib.sha256(source).hexdigest()
    return (_VERSION,) if op_id in NUMPY_OPS else (_VERSION, *_engine_versions())


@cache
def _engine_versions() -> tuple[str, str]:
    return metadata.version("onnx"), metadata.version("onnxruntime")


def check_support(call: Call) -> None:
    """Raises NoReference if the call is sure to have none, whatever its data."""
    if call.op_id in plugins():
        return
    if call.op_id in NUMPY_OPS:
        NUMPY_OPS[call.op_id].places(call)
    else:
        op_traits.check_call(call)
        worker_pool.ask(call, None)


@np.errstate(all="ignore")
def compute(call: Call, inputs: Arrays) -> dict[str, Output]:
    """Every output of the call, or NoReference."""
    if call.op_id not in plugins() and call.op_id not in NUMPY_OPS:
        op_traits.check_call(call)
        return worker_pool.ask(call, inputs)
    try:
        outputs = _plugin(call, inputs) if call.op_id in plugins() else NUMPY_OPS[call.op_id](call, inputs)
    except NoReference:
        raise
    except Exception as error:
        raise NoReference(f"the reference for {call.op_id} failed: {error!r}") from None
    for port, output in outputs.items():
        checked_shape(output.values, call.outputs[port])
    return outputs


def _plugin(call: Call, inputs: Arrays) -> dict[str, Output]:
    reference = plugins()[call.op_id].load()

    def function(arrays: Arrays) -> Arrays:
        # Copies, since a plug-in may well work in place.
        results = reference(call, {port: np.array(array) for port, array in arrays.items()})
        return {port: checked_shape(np.asarray(results[port]), t) for port, t in call.outputs.items()}

    wide = {port: a.astype(np.float64) if a.dtype.kind == "f" else a for port, a in inputs.items()}
    return probe(call, function, wide, function(wide))
