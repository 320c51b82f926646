"""A case of a package as data: its inputs, what its outputs must be, and keys for both."""

import functools
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil

from wgfarm_kernels.casedata import CaseData, Expected
from wgfarm_kernels.cases import Case, generate
from wgfarm_kernels.compare import differences
from wgfarm_kernels.dtypes import DTYPES, integer_range, is_float, to_storage
from wgfarm_kernels.hashing import content_hash
from wgfarm_kernels.manifest import Manifest
from wgfarm_kernels.references import cache, registry, tolerance
from wgfarm_kernels.references.call import Array, Arrays, Call, NoReference, Output, TensorType
from wgfarm_kernels.references.numpy_ops import NUMPY_OPS
from wgfarm_kernels.references.op_traits import is_exact
from wgfarm_kernels.references.tolerance import Declared, expectation

# Up to this many elements, `has_reference` computes the reference instead of only looking for one.
_TRIAL_ELEMENTS = 1 << 18


class Workload:
    """Only `prepare` and `has_reference` make any data."""

    def __init__(self, manifest: Manifest, case: Case) -> None:
        unknown = (case.inputs.keys() - manifest.inputs.keys()) | (
            case.outputs.keys() - manifest.outputs.keys()
        )
        if unknown:
            raise case.error(f"the manifest has no port {', '.join(sorted(unknown))}")
        self._manifest, self._case = manifest, case
        self.substitute_inputs = any(tensor.is_substitute for tensor in case.inputs.values())
        self._declared = {port: _declared(case, port) for port in case.outputs}
        self._stored = [
            port
            for port, tensor in case.outputs.items()
            if tensor.count == 0 or (tensor.data and not tensor.is_substitute and not self.substitute_inputs)
        ]
        self._computed = [port for port in case.outputs if port not in self._stored]

    @functools.cached_property
    def data_key(self) -> str:
        """Stands for the bytes of the inputs."""
        inputs = {port: (t.recipe, self._layout(port)) for port, t in self._case.inputs.items()}
        return content_hash([generate.VERSION, inputs])

    @functools.cached_property
    def check_key(self) -> str:
        """Stands for what is accepted, given the inputs."""
        outputs = {
            port: (t.recipe, self._storage(port, t.dtype), self._declared[port], t.allow_nan or t.states_nan)
            for port, t in self._case.outputs.items()
        }
        call = self._call
        op = [
            call.op_id,
            call.since_version,
            call.attrs,
            [*call.input_names.items(), *call.output_names.items()],
        ]
        source = registry.version(call.op_id) if self._computed or self._unbounded else None
        return content_hash([tolerance.VERSION, self._case.kind, outputs, self._stored, op, source])

    @functools.cached_property
    def nbytes(self) -> int:
        """Roughly the host memory that `prepare` needs at its peak, in this process and its workers."""
        tensors = 2 * sum(self._case.buffer_sizes)
        return tensors + (self._reference_bytes if self._reference_bytes <= _memory_limit() else 0)

    def has_reference(self) -> bool:
        """Whether every output can be checked. A large case may yet lose its reference to its data."""
        if not self._computed:
            return True
        if self._call.elements <= _TRIAL_ELEMENTS:
            return not self.prepare().unverified
        try:
            self._check_memory()
            registry.check_support(self._call)
        except NoReference:
            return False
        return self._case.size_problem() is None

    def prepare(self) -> CaseData:
        """The arrays may share memory with each other: do not write to them."""
        self._case.require_known_data()
        if problem := self._case.size_problem():
            raise self._case.error(problem)
        inputs = {port: self._input(port) for port in self._case.inputs}
        rounding = self._rounding(inputs)
        expected = {port: self._stored_expectation(port, rounding.get(port)) for port in self._stored}
        key, reason = content_hash([self.data_key, self.check_key]), ""
        try:
            expected |= self._computed_expectations(key, inputs, expected) if self._computed else {}
        except NoReference as error:
            key, reason = content_hash([key, "unverified"]), " ".join(str(error).split())[:300]
            expected |= {port: self._unknown_expectation(port) for port in self._computed}
        buffers = {port: to_storage(array, *self._layout(port)[:2]) for port, array in inputs.items()}
        return CaseData(key, buffers, {port: expected[port] for port in self._case.outputs}, reason)

    @functools.cached_property
    def _call(self) -> Call:
        manifest, case = self._manifest, self._case
        return Call(
            manifest.domain,
            manifest.name,
            manifest.since_version,
            {**manifest.attribute_defaults, **case.attrs, **case.args},
            {port: TensorType(t.dtype, t.shape) for port, t in case.inputs.items()},
            {port: TensorType(t.dtype, t.shape) for port, t in case.outputs.items()},
            {name: port.onnx or name for name, port in manifest.inputs.items()},
            {name: port.onnx or name for name, port in manifest.outputs.items()},
            declared=all(self._declared.values()),
            substitute_inputs=self.substitute_inputs,
        )

    @functools.cached_property
    def _unbounded(self) -> list[str]:
        """The stored float outputs that are computed, and that have no declared tolerance."""
        ports = () if is_exact(self._call) else (p for p in self._stored if not self._declared[p])
        return [p for p in ports if self._case.outputs[p].count and is_float(self._case.outputs[p].dtype)]

    @functools.cached_property
    def _reference_bytes(self) -> int:
        call = self._call
        per_element = 4 if is_exact(call) else 8 if call.op_id in NUMPY_OPS else 48
        return per_element * call.elements if self._computed or self._unbounded else 0

    def _check_memory(self) -> None:
        if self._reference_bytes > _memory_limit():
            raise NoReference(f"the reference needs {self._reference_bytes} bytes, over half of the memory")

    def _storage(self, port: str, dtype: str) -> str:
        return (dtype == "int64" and self._manifest.ports[port].storage) or dtype

    def _layout(self, port: str) -> tuple[str, bool, str | None]:
        declared = self._manifest.inputs[port]
        return (
            self._storage(port, self._case.inputs[port].dtype),
            declared.layout == "packed",
            declared.narrowing,
        )

    def _input(self, port: str) -> Array:
        values = generate.generate(self._case.inputs[port], port)
        storage, _, narrowing = self._layout(port)
        if storage == values.dtype:
            return values
        clamped = np.asarray(np.clip(values, *integer_range(storage)))
        if narrowing == "checked" and (clamped != values).any():
            raise self._case.error(f"input {port} has a value outside {storage}")
        return clamped

    def _allows_nan(self, port: str) -> bool:
        tensor = self._case.outputs[port]
        return tensor.allow_nan or tensor.states_nan or self._case.kind == "bench"

    def _expect(self, port: str, output: Output) -> Expected:
        tensor = self._case.outputs[port]
        expected = expectation(self._call, self._storage(port, tensor.dtype), output, self._declared[port])
        return replace(expected, allow_nan=self._allows_nan(port))

    def _rounding(self, inputs: Arrays) -> dict[str, Output]:
        """Stored values do not tell how far honest arithmetic strays from them; a reference does."""
        if self._unbounded:
            with suppress(NoReference):
                self._check_memory()
                outputs = registry.compute(self._call, inputs)
                return {port: outputs[port] for port in self._unbounded}
        return {}

    def _stored_expectation(self, port: str, rounding: Output | None) -> Expected:
        values = generate.generate(self._case.outputs[port], port)
        if rounding:
            return self._expect(port, replace(rounding, values=values.reshape(rounding.values.shape)))
        # A declared tolerance was set for these very values, so nothing is added to it.
        return self._expect(
            port, Output(values, terms=0 if self._declared[port] or is_exact(self._call) else 1)
        )

    def _computed_expectations(
        self, key: str, inputs: Arrays, stored: dict[str, Expected]
    ) -> dict[str, Expected]:
        if cached := cache.load(key):
            return cached
        self._check_memory()
        started = time.perf_counter()
        outputs = registry.compute(self._call, inputs)
        expected = {port: self._expect(port, output) for port, output in outputs.items()}
        for port, known in stored.items():
            assert known.values is not None
            if differences(known.values, replace(expected.pop(port), allow_nan=True)).size:
                raise NoReference(f"the reference contradicts the stored values of {port}")
        for port, entry in expected.items():
            self._check_finite(port, entry, computed=outputs[port].terms > 0)
        if cache.is_worth_keeping(expected, time.perf_counter() - started):
            cache.store(key, expected)
        return expected

    def _check_finite(self, port: str, expected: Expected, computed: bool) -> None:
        """A NaN that the author did not allow, or an overflow that our inputs caused, proves nothing."""
        assert expected.values is not None
        if not is_float(expected.dtype) or _is_finite(expected.values):
            return
        if not expected.allow_nan and np.isnan(expected.values).any():
            raise NoReference(f"the reference has a NaN in {port}, where the case allows none")
        if computed and self.substitute_inputs and self._case.kind == "bench":
            raise NoReference(f"{port} is not finite on the substitute inputs")

    def _unknown_expectation(self, port: str) -> Expected:
        """Tolerances for comparing candidates with each other: both err, and the size of sums is unknown."""
        tensor = self._case.outputs[port]
        dtype = self._storage(port, tensor.dtype)
        inexact = not is_exact(self._call) and any(is_float(t.dtype) for t in self._case.inputs.values())
        if is_float(dtype):
            atol = rtol = 0.0 if is_exact(self._call) else 2.0**-4 if self._call.half else 2.0**-10
        else:
            atol, rtol = float(inexact and dtype in ("int8", "uint8")), 0.0
        if declared := self._declared[port]:
            atol, rtol = 2 * declared.atol, 2 * declared.rtol
        return Expected(
            DTYPES[dtype].storage, tensor.count, None, atol, rtol, allow_nan=self._allows_nan(port)
        )


def _declared(case: Case, port: str) -> Declared | None:
    tensor = case.outputs[port]
    atol = case.tolerance if tensor.tolerance is None else tensor.tolerance
    rtol = case.rel_tolerance if tensor.rel_tolerance is None else tensor.rel_tolerance
    return None if atol is None and rtol is None else Declared(atol or 0.0, rtol or 0.0)


@functools.cache
def _memory_limit() -> int:
    return psutil.virtual_memory().total // 2


def _is_finite(values: Array) -> bool:
    return all(np.isfinite(values[block]).all() for block in generate.blocks(values.size))
