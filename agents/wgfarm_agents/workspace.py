"""The buffers that plans run on, and plans bound to them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
from numpy.typing import NDArray

from wgfarm_agents.gpu import Gpu, View
from wgfarm_agents.pipelines import Shader
from wgfarm_agents.runtimes import Dispatch, OverLimitError
from wgfarm_kernels.casedata import CaseData
from wgfarm_kernels.plan import Buffer, Pass, Plan

T = TypeVar("T")

_LARGE_BYTES = 16 << 20
_OFFSET_ALIGNMENT = 256


def padded(size: int) -> int:
    return max(4, size + -size % 4)


def writable(plan: Plan) -> set[str]:
    return {b.buffer for step in plan.passes for b in step.bindings if b.access == "storage"}


@dataclass(frozen=True)
class Call:
    """A bound plan. `restores` are (source, target): the inputs that a call overwrites."""

    dispatches: list[Dispatch]
    restores: list[tuple[View, View]]

    def restore(self, encoder: Any) -> None:
        for source, target in self.restores:
            encoder.copy_buffer_to_buffer(source.buffer, 0, target.buffer, target.offset, target.size)


class Workspace:
    """Lives for one batch. The case's own buffers are in `kept`, which the next batch of the case reuses.

    Plans share buffers by name. A plan can be bound to one of several `lanes`, which share no memory.
    """

    def __init__(self, gpu: Gpu, data: CaseData, kept: dict[Hashable, Any], pipelines: Mapping[Shader, Any]):
        self.gpu, self.data = gpu, data
        self._kept, self._pipelines = kept, pipelines
        self._made: dict[Hashable, Any] = {}
        self._scratch: dict[tuple[str, bool], Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def keep(self, purpose: str, name: str, size: int, contents: NDArray[Any] | None = None) -> View:
        """A buffer of the case, made and uploaded once."""
        key = (purpose, name, size)
        if key not in self._kept:
            buffer = self._allocate(name, size)
            if contents is not None:
                self.gpu.write(buffer, contents)
            self._kept[key] = buffer
        return View(self._kept[key], size)

    def view(self, buffer: Buffer, lane: int = 0, lanes: int = 1) -> View:
        """Where a call may write this buffer.

        Lanes are parts of one buffer, so that the runtime keeps a barrier between their calls. On separate
        buffers, wgpu lets the calls overlap, and a cold call reads faster than a warm one.
        """
        if buffer.role != "scratch" and lanes == 1:
            return self.keep("written", buffer.name, buffer.size)
        stride = buffer.size + -buffer.size % _OFFSET_ALIGNMENT
        size = buffer.size if lanes == 1 else 1 << (stride * lanes - 1).bit_length()
        key = (buffer.name, lanes > 1)
        if key not in self._scratch or self._scratch[key].size < size:
            self._scratch[key] = self._allocate(buffer.name, size)
        return View(self._scratch[key], buffer.size, lane * stride)

    def fill(self, view: View, word: int) -> Dispatch:
        return self.once(("fill", view, word), lambda: self.gpu.fill(view, word))

    def bind(self, plan: Plan, zeroed: bool, lane: int = 0, lanes: int = 1) -> Call:
        """With `zeroed`, the call first clears its outputs and all its intermediates."""
        written = writable(plan)
        views, clears, restores = {}, [], []
        for buffer in plan.buffers:
            if buffer.role in ("output", "scratch"):
                views[buffer.name] = self.view(buffer, lane, lanes)
                if zeroed or buffer.zero_init:
                    clears.append(self.fill(views[buffer.name], 0))
                continue
            source = views[buffer.name] = self._input(buffer)
            if buffer.role == "inout" or buffer.name in written:
                views[buffer.name] = self.view(buffer, lane, lanes)
                restores.append((source, views[buffer.name]))
            elif lane:
                views[buffer.name] = self._copy(buffer, source, lane)
        return Call(clears + [self._dispatch(step, views) for step in plan.passes], restores)

    def _input(self, buffer: Buffer) -> View:
        return self.keep("input", buffer.name, buffer.size, self.data.inputs[buffer.name])

    def _copy(self, buffer: Buffer, source: View, lane: int) -> View:
        def make() -> View:
            copy, encoder = self._allocate(buffer.name, buffer.size), self.gpu.encoder()
            encoder.copy_buffer_to_buffer(source.buffer, 0, copy, 0, buffer.size)
            self.gpu.submit(encoder)
            return View(copy, buffer.size)

        return self.once(("copy", source, lane), make)

    def _dispatch(self, step: Pass, views: Mapping[str, View]) -> Dispatch:
        shader = Shader.of(step)
        bound = tuple(
            self._uniform(each.uniform) if each.access == "uniform" else views[each.buffer]
            for each in step.bindings
        )
        group = self.once((shader.accesses, bound), lambda: self.gpu.bind_group(shader.accesses, bound))
        return Dispatch(self._pipelines[shader], group, step.workgroups)

    def _uniform(self, data: bytes) -> View:
        return self.once(data, lambda: self.gpu.uniform(data))

    def _allocate(self, name: str, size: int) -> Any:
        for limit in ("maxBufferSize", "maxStorageBufferBindingSize"):
            self.gpu.require(limit, size, name)
        # The system would promise the memory, and kill the process on first use.
        if self.gpu.software and size > _LARGE_BYTES and size > (free := psutil.virtual_memory().available):
            raise OverLimitError(f"{name} needs {size:,} bytes; the host has {free:,} free")
        return self.gpu.buffer(size)
