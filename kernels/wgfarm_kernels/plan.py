"""What a candidate comes to on a GPU: plain data with a content hash, free of variant and tunable names."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from wgfarm_kernels.hashing import content_hash

Role = Literal["input", "output", "inout", "scratch"]
Access = Literal["read-only-storage", "storage", "uniform"]

_shader_hash = lru_cache(maxsize=4096)(content_hash)


@dataclass(frozen=True, slots=True)
class Buffer:
    """A port, under its name, or an intermediate, under `#` and its position. `size` is in bytes."""

    name: str
    role: Role
    size: int
    zero_init: bool = False


@dataclass(frozen=True, slots=True)
class Binding:
    """A whole buffer, by name, or the bytes of a uniform. Its number is its position in the pass."""

    access: Access
    buffer: str = ""
    uniform: bytes = b""


@dataclass(frozen=True, slots=True)
class Pass:
    """One dispatch of the entry point `main`. The WGSL is what a browser would compile."""

    wgsl: str
    bindings: tuple[Binding, ...]
    workgroups: tuple[int, int, int]
    submit_after: bool = False


@dataclass(frozen=True)
class Plan:
    """One call: every port that the case has, the intermediates, and the passes that run, in order."""

    buffers: tuple[Buffer, ...]
    passes: tuple[Pass, ...]

    @cached_property
    def hash(self) -> str:
        buffers = [(b.name, b.role, b.size, b.zero_init) for b in self.buffers]
        passes = [
            (
                _shader_hash(p.wgsl),
                [(b.access, b.buffer, b.uniform.hex()) for b in p.bindings],
                p.workgroups,
                p.submit_after,
            )
            for p in self.passes
        ]
        return content_hash([buffers, passes])
