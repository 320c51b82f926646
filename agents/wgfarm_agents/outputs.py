"""Poisons and judges outputs where they are, on the GPU.

The GPU only screens. What it cannot pass with certainty is read back and judged by `compare.differences`,
so the two cannot disagree.
"""

import struct
from dataclasses import replace
from typing import Any

import numpy as np

from wgfarm_agents.gpu import View
from wgfarm_agents.protocol import Difference
from wgfarm_agents.workspace import Workspace, padded
from wgfarm_kernels.compare import differences

_KINDS = ("float32", "float16", "int32", "uint32", "int64")
_SHOWN = 8
_FIRST_WINDOW = 1 << 12
_LARGEST_WINDOW = 1 << 22


class Output:
    """One output of a case. Its screening writes the 8 bytes at position `slot` of `spans`."""

    def __init__(self, space: Workspace, name: str, got: View, spans: View, slot: int) -> None:
        self.name, self.slot, self._gpu, self._got = name, slot, space.gpu, got.buffer
        expected = space.data.expected[name]
        self.known = expected.values is not None
        # Candidates that have a NaN in the same place agree.
        self._expected = expected = replace(expected, allow_nan=expected.allow_nan or not self.known)
        self._dtype = np.dtype(expected.dtype)
        self._size = padded(expected.count * self._dtype.itemsize)
        want = space.keep("want", name, self._size, expected.values)
        self._want = want.buffer
        # Without its slack the screen only passes less.
        fits = 4 * expected.count <= self._gpu.profile.limits["maxStorageBufferBindingSize"]
        slack = (
            space.keep("slack", name, 4 * expected.count, expected.slack)
            if fits and expected.slack is not None
            else None
        )
        rule = self._gpu.uniform(
            struct.pack(
                "<4I2f2I",
                _KINDS.index(expected.dtype),
                expected.count,
                expected.allow_nan,
                slack is not None,
                min(expected.atol, 2.0**120),
                min(expected.rtol, 8.0),
                int(min(expected.atol, 2**32 - 1)),
                slot,
            )
        )
        self.poison = self._gpu.own(
            "poison", [("storage", got), ("read-only-storage", want), ("uniform", rule)], self._size // 16
        )
        self.screen = self._gpu.own(
            "screen",
            [
                ("read-only-storage", got),
                ("read-only-storage", want),
                ("read-only-storage", slack or want),
                ("storage", spans),
                ("uniform", rule),
            ],
            expected.count // 8,
        )

    def set_standard(self, encoder: Any) -> None:
        """What the output holds now becomes what is wanted."""
        encoder.copy_buffer_to_buffer(self._got, 0, self._want, 0, self._size)

    def first_differences(self, spans: memoryview) -> list[Difference]:
        complement, end = struct.unpack_from("<2I", spans, 8 * self.slot)
        # An even start is on a word's edge for every dtype.
        start, window = ~complement & 0xFFFF_FFFE, _FIRST_WINDOW
        while start < end:
            if found := self._differences(start, min(start + window, end)):
                return found
            start, window = start + window, min(window * 8, _LARGEST_WINDOW)
        return []

    def _differences(self, start: int, stop: int) -> list[Difference]:
        count, width = stop - start, self._dtype.itemsize
        got, want = (
            np.frombuffer(
                self._gpu.read(View(buffer, padded(count * width), start * width)), self._dtype, count
            )
            for buffer in (self._got, self._want)
        )
        slack = None if self._expected.slack is None else self._expected.slack[start:stop]
        wrong = differences(got, replace(self._expected, count=count, values=want, slack=slack))
        return [Difference(self.name, start + int(i), got[i].item(), want[i].item()) for i in wrong[:_SHOWN]]
