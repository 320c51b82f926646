"""An open device, with the few operations that verifying and timing are made of."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wgfarm_agents import runtimes
from wgfarm_agents.protocol import Seat
from wgfarm_agents.runtimes import DeviceLostError, Dispatch, OverLimitError
from wgfarm_agents.watchdog import Watchdog
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.plan import Access
from wgfarm_kernels.planning.wgsl import finish

STORAGE = "STORAGE|COPY_SRC|COPY_DST"

_SMALL_WRITE_BYTES = 256 << 10
_UPLOAD_BYTES = 16 << 20
_SMALL_READ_BYTES = 64 << 10
_CHORE_LIMIT_S = 120.0


class View(NamedTuple):
    """The part of a buffer that is bound."""

    buffer: Any
    size: int
    offset: int = 0


class Gpu:
    """Any thread may compile. Everything else is for one thread only."""

    def __init__(self, seat: Seat, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self.backend = runtimes.load(seat.device.runtime)
        adapters = self.backend.adapters()[seat.index : seat.index + 1]
        try:
            self.device: Any = self.backend.open(adapters[0]) if adapters else None
        except RuntimeError as error:
            raise WgfarmError(f"Cannot open {seat.device.name}: {error}") from None
        if self.device is None or self.backend.describe(adapters[0], self.device).key != seat.device.key:
            raise WgfarmError(f"{seat.device.name} is gone, or its driver has changed since it was found.")
        self.software = seat.device.software
        self.profile = seat.device.profile
        self._layouts: dict[tuple[Access, ...], tuple[Any, Any]] = {}
        self._own: dict[str, Any] = {}
        self._staging = self.buffer(_SMALL_READ_BYTES, "MAP_READ|COPY_DST")

    def chore(self) -> AbstractContextManager[None]:
        """Watches over work of our own, which is never a plan's fault."""
        return self._watchdog.watch(None, "the agent's own work", _CHORE_LIMIT_S)

    def require(self, limit: str, needed: int, who: str) -> None:
        if needed > (most := self.profile.limits[limit]):
            raise OverLimitError(f"{who} needs a {limit} of {needed:,}; the device has {most:,}")

    def compile(self, wgsl: str, accesses: tuple[Access, ...]) -> Any:
        # wgpu does not check workgroup storage, and would run what no browser does.
        for limit, needed in finish(wgsl).needs.items():
            self.require(limit, needed, "the shader")
        layout = self._layout(accesses)[1]
        module = self.backend.shader_module(self.device, wgsl)
        pipeline = self.device.create_compute_pipeline(
            layout=layout, compute={"module": module, "entry_point": "main"}
        )
        self.backend.check()
        return pipeline

    def bind_group(self, accesses: tuple[Access, ...], views: Sequence[View]) -> Any:
        entries = [{"binding": number, "resource": view._asdict()} for number, view in enumerate(views)]
        group = self.device.create_bind_group(layout=self._layout(accesses)[0], entries=entries)
        self.backend.check()
        return group

    def own(self, name: str, bound: Sequence[tuple[Access, View]], threads: int) -> Dispatch:
        """One of the kernels in `shaders/`. They stride over their data, so `threads` is only a wish."""
        accesses = tuple(access for access, _ in bound)
        if name not in self._own:
            wgsl = resources.files(__package__).joinpath("shaders", f"{name}.wgsl").read_text("utf-8")
            self._own[name] = self.compile(wgsl, accesses)
        group = self.bind_group(accesses, [view for _, view in bound])
        return Dispatch(self._own[name], group, (min(threads // 128 + 1, 65535), 1, 1))

    def fill(self, view: View, word: int) -> Dispatch:
        """Unlike a buffer clear, this can stand between the dispatches of a timed pass."""
        value = self.uniform(word.to_bytes(16, "little"))
        return self.own("fill", [("storage", view), ("uniform", value)], view.size // 16)

    def buffer(self, size: int, usage: str = STORAGE) -> Any:
        buffer = self.device.create_buffer(size=size, usage=usage)
        try:
            self.backend.check()
        except runtimes.GpuError:
            raise OverLimitError(f"the device has no memory for a buffer of {size:,} bytes") from None
        return buffer

    def uniform(self, data: bytes) -> View:
        buffer = self.buffer(len(data), "UNIFORM|COPY_DST")
        self.device.queue.write_buffer(buffer, 0, data)
        return View(buffer, len(data))

    def write(self, buffer: Any, array: NDArray[Any]) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for start in range(0, data.size, _UPLOAD_BYTES):
            part = data[start : start + _UPLOAD_BYTES]
            if part.size % 4:
                part = np.pad(part, (0, -part.size % 4))
            if part.size <= _SMALL_WRITE_BYTES:
                self.device.queue.write_buffer(buffer, start, part)
                continue
            self._await(lambda: self._upload.map_sync("WRITE"))
            self._upload.write_mapped(part)
            self._upload.unmap()
            encoder = self.encoder()
            encoder.copy_buffer_to_buffer(self._upload, 0, buffer, start, part.size)
            self.submit(encoder)
        self.backend.check()

    @cached_property
    def _upload(self) -> Any:
        """The queue would allocate host memory for each write, which takes longer than the copy."""
        return self.buffer(_UPLOAD_BYTES, "MAP_WRITE|COPY_SRC")

    def encoder(self) -> Any:
        return self.device.create_command_encoder()

    def dispatch(
        self, encoder: Any, dispatches: Sequence[Dispatch], times: int = 1, stamps: Any = None
    ) -> None:
        """One compute pass that runs `dispatches` so many times over."""
        compute_pass = encoder.begin_compute_pass(timestamp_writes=stamps)
        self.backend.record(compute_pass, dispatches, times)
        compute_pass.end()

    def submit(self, *encoders: Any) -> None:
        """One submit for each encoder."""
        commands = [encoder.finish() for encoder in encoders]
        # wgpu aborts the process if it is given invalid commands.
        self.backend.check()
        for each in commands:
            self.device.queue.submit([each])
        self.backend.check()

    def wait(self) -> None:
        self._await(self.device.queue.on_submitted_work_done_sync)

    def settle(self) -> None:
        """Finishes uploads, and frees the buffers that were let go."""
        self.submit(self.encoder())
        self.wait()
        self.backend.poll(self.device)

    def read(self, view: View, after: Any = None) -> memoryview:
        """Submits the encoder `after`, and returns the bytes that it leaves in `view`."""
        buffer, size, offset = view
        staging = self._staging if size <= _SMALL_READ_BYTES else self.buffer(size, "MAP_READ|COPY_DST")
        encoder = after or self.encoder()
        encoder.copy_buffer_to_buffer(buffer, offset, staging, 0, size)
        self.submit(encoder)
        self._await(lambda: self.backend.map_for_reading(staging))
        data: memoryview = staging.read_mapped(0, size)
        staging.unmap()
        return data

    def _await(self, wait: Callable[[], None]) -> None:
        try:
            wait()
        except RuntimeError as error:
            # Waiting only fails on a lost device. The runtime may know why it was lost.
            self.backend.poll(self.device)
            raise DeviceLostError(f"The device was lost: {error}") from None
        self.backend.check()

    def _layout(self, accesses: tuple[Access, ...]) -> tuple[Any, Any]:
        """Explicit, since an automatic layout drops the bindings that a shader does not use."""
        if accesses not in self._layouts:
            entries = [
                {"binding": number, "visibility": "COMPUTE", "buffer": {"type": access}}
                for number, access in enumerate(accesses)
            ]
            group = self.device.create_bind_group_layout(entries=entries)
            self.backend.check()
            layout = self.device.create_pipeline_layout(bind_group_layouts=[group])
            self._layouts.setdefault(accesses, (group, layout))
        return self._layouts[accesses]
