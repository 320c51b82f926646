"""Whether a plan is right: on zeroed buffers, as in a browser, and on poisoned ones."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from wgfarm_agents.gpu import View
from wgfarm_agents.outputs import Output
from wgfarm_agents.protocol import Difference, Verdict
from wgfarm_agents.runtimes import Dispatch
from wgfarm_agents.workspace import Call, Workspace, padded, writable
from wgfarm_kernels.plan import Plan

Watch = Callable[[str], AbstractContextManager[None]]

ZEROED_REMARK = "right only on zeroed buffers, which the official runtime provides"

# A NaN as float32 and as two float16s, and far from any count or index.
_POISON = 0x7FF9_7FF9


@dataclass(frozen=True)
class Checked:
    """`zeroed` says that a call must clear its buffers. `seconds` is more than one call takes."""

    verdict: Verdict
    zeroed: bool = False
    seconds: float = 0.0


@dataclass(frozen=True)
class Trial:
    """A plan made ready for checking. `lent` are the plain inputs that it binds as writable."""

    on_zeros: Call
    on_poison: Call
    outputs: list[Output]
    lent: dict[str, View]


class Verifier:
    def __init__(self, space: Workspace) -> None:
        self._space, self._gpu = space, space.gpu
        self._expected = {name: each for name, each in space.data.expected.items() if each.count}
        self._spans = space.keep("spans", "verdicts", padded(8 * len(self._expected)))
        self._has_standard = False

    def misfit(self, plan: Plan) -> Verdict | None:
        """A plan whose buffers cannot hold the case's tensors is wrong without being run."""
        sizes = {buffer.name: buffer.size for buffer in plan.buffers}
        needs = [(n, e.count * np.dtype(e.dtype).itemsize) for n, e in self._expected.items()]
        needs += [(n, array.nbytes) for n, array in self._space.data.inputs.items() if n in sizes]
        for name, size in needs:
            if sizes.get(name, 0) < size:
                return Verdict("wrong", f"{name} has {sizes.get(name, 0):,} bytes; the case needs {size:,}")
        return None

    def prepare(self, plan: Plan) -> Trial:
        space, bare = self._space, self._space.bind(plan, zeroed=False)
        outputs, poison = [], []
        for buffer in plan.buffers:
            if buffer.name in self._expected:
                outputs.append(self._output(buffer.name, space.view(buffer)))
                if buffer.role == "output":
                    poison.append(outputs[-1].poison)
            elif buffer.role in ("output", "scratch") and not buffer.zero_init:
                poison.append(space.fill(space.view(buffer), _POISON))
        written = writable(plan)
        lent = {b.name: space.view(b) for b in plan.buffers if b.role == "input" and b.name in written}
        return Trial(
            space.bind(plan, zeroed=True), Call(poison + bare.dispatches, bare.restores), outputs, lent
        )

    def rehearse(self, trial: Trial) -> None:
        """Runs our own kernels. Some drivers compile on first use, which must not count against a plan."""
        steps = [self._space.fill(self._spans, 0), *(output.poison for output in trial.outputs)]
        self._run(Call(steps, []), trial.outputs)

    def check(self, trial: Trial, watch: Watch) -> Checked:
        def attempt(poisoned: bool) -> list[Difference]:
            with watch("a call on poisoned buffers" if poisoned else "a call"):
                spans = self._run(trial.on_poison if poisoned else trial.on_zeros, trial.outputs)
            with self._gpu.chore():
                return [found for output in trial.outputs for found in output.first_differences(spans)]

        unknown = [output for output in trial.outputs if not output.known]
        started = time.perf_counter()
        found = attempt(poisoned=False)
        seconds = time.perf_counter() - started
        if changed := self._changed_input(trial):
            return Checked(Verdict("wrong", f"it changes its input {changed}, which is not an in-place port"))
        if unknown and not self._has_standard and not self._against_reference(found):
            with self._gpu.chore():
                self._set_standard(unknown)
            found = []
        zeroed, cause = False, ""
        if not found and (on_poison := attempt(poisoned=True)):
            # Either the plan needs zeros, or it is a race that sometimes ends well.
            found = attempt(poisoned=False) or ([] if attempt(poisoned=True) else on_poison)
            zeroed, cause = not found, "differs from call to call: "
        if wrong := self._against_reference(found):
            return Checked(Verdict("wrong", cause + _describe(wrong[0], "expected"), tuple(wrong)))
        if found:
            message = cause + _describe(found[0], "the first candidate has")
            return Checked(Verdict("unverified", message, tuple(found)), zeroed, seconds)
        if unknown or not self._space.data.expected:
            names = ", ".join(output.name for output in unknown) or "its outputs"
            reason = self._space.data.unverified or f"nothing independent is known of {names}"
            return Checked(Verdict("unverified", reason), zeroed, seconds)
        return Checked(Verdict("pass", ZEROED_REMARK if zeroed else ""), zeroed, seconds)

    def _changed_input(self, trial: Trial) -> str | None:
        for name, view in trial.lent.items():
            given = self._space.data.inputs[name].tobytes()
            with self._gpu.chore():
                if bytes(self._gpu.read(view))[: len(given)] != given:
                    return name
        return None

    def _output(self, name: str, got: View) -> Output:
        slot = list(self._expected).index(name)
        return self._space.once(("output", got), lambda: Output(self._space, name, got, self._spans, slot))

    def _run(self, call: Call, outputs: list[Output]) -> memoryview:
        screens: list[Dispatch] = [output.screen for output in outputs]
        encoder = self._gpu.encoder()
        encoder.clear_buffer(self._spans.buffer)
        call.restore(encoder)
        self._gpu.dispatch(encoder, call.dispatches + screens)
        return self._gpu.read(self._spans, after=encoder)

    def _set_standard(self, outputs: list[Output]) -> None:
        encoder = self._gpu.encoder()
        for output in outputs:
            output.set_standard(encoder)
        self._gpu.submit(encoder)
        self._has_standard = True

    def _against_reference(self, found: list[Difference]) -> list[Difference]:
        return [each for each in found if self._expected[each.port].values is not None]


def _describe(difference: Difference, wanted: str) -> str:
    got, want = (f"{x:.9g}" if isinstance(x, float) else x for x in (difference.got, difference.want))
    return f"{difference.port}[{difference.index}] is {got}, {wanted} {want}"
