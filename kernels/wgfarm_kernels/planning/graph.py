"""The manifest's derives and guards as a graph, evaluated only where something that they read has changed.

Nodes are shared by content: two manifests that say the same thing of the same derives hold one node. Each
knows all that it reads of the device and the tunables, through any chain of derives, and its values are
remembered under just that. So an edit, another device or another point costs only the nodes it reaches.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from wgfarm_kernels.planning.call import Call
from wgfarm_kernels.planning.formula import Fault, Formula, Reads, View, derives_read, under
from wgfarm_kernels.planning.memo import MISSING, Memo

_NODES = Memo(50_000)
_VALUES = Memo(250_000, lambda value: 1 + len(repr(value)) // 128 if type(value) in (list, dict, str) else 1)


class Node:
    """`inputs` are evaluated before `compute`; `sources` are nodes that it may ask for itself."""

    def __init__(self, reads: Reads, inputs: Mapping[str, "Node"], sources: Iterable["Node"] = ()) -> None:
        below = [*inputs.values(), *sources]
        self.inputs = inputs
        self.device: Reads = under("device", reads).union(*(node.device for node in below))
        self.tunables: Reads = under("tunables", reads).union(*(node.tunables for node in below))

    def compute(self, evaluation: "Evaluation", inputs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Value(Node):
    """A derive or a clause. Its value is a `Fault` if it, or a derive that it reads, fails."""

    def __init__(self, formula: Formula, inputs: Mapping[str, Node]) -> None:
        super().__init__(formula.reads, inputs)
        self.formula = formula

    @classmethod
    def of(cls, label: str, written: Any, derives: Mapping[str, Node]) -> "Value":
        formula = Formula.of(label, written)
        inputs = {name: derives[name] for name in derives_read(formula.reads, derives)}
        return _NODES.make((formula, *inputs.values()), lambda: cls(formula, inputs))

    def compute(self, evaluation: "Evaluation", inputs: dict[str, Any]) -> Any:
        try:
            return first_fault(inputs.values()) or self.formula.evaluate(evaluation.scope(inputs))
        except Fault as fault:
            return Fault(str(fault))  # A new one, so that the memo holds no traceback.


class AllOf(Node):
    """The first `Fault` among its nodes, or None."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(frozenset(), {str(position): node for position, node in enumerate(nodes)})

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "AllOf":
        return _NODES.make(tuple(nodes), lambda: cls(nodes))

    @classmethod
    def grouped(cls, nodes: Iterable[Node]) -> "AllOf":
        """Nodes that read the same things share a parent, so a change revisits only its own group."""
        groups: dict[Hashable, list[Node]] = {}
        for node in nodes:
            groups.setdefault((node.device, node.tunables), []).append(node)
        return cls.of([cls.of(group) for group in groups.values()])

    def compute(self, evaluation: "Evaluation", inputs: dict[str, Any]) -> Fault | None:
        return first_fault(inputs.values())


class Verdict(NamedTuple):
    """`clause` is the one that decided against the variant, and `value` is what it gave.

    A variant whose `demoteWhen` fails to evaluate is eligible, but the runtime never selects it.
    """

    eligible: bool
    demoted: bool = False
    selectable: bool = False
    clause: Value | None = None
    value: Any = None


_PREFERRED = Verdict(eligible=True, selectable=True)


class Guard(Node):
    """A variant's `when` and `demoteWhen`."""

    def __init__(self, when: Sequence[Value], demote: Sequence[Value]) -> None:
        super().__init__(frozenset(), {}, [*when, *demote])
        self.when, self.demote = when, demote

    @classmethod
    def of(cls, when: Sequence[Value], demote: Sequence[Value]) -> "Guard":
        return _NODES.make((tuple(when), tuple(demote)), lambda: cls(when, demote))

    def compute(self, evaluation: "Evaluation", inputs: dict[str, Any]) -> Verdict:
        for clause in self.when:
            value = evaluation.value(clause)
            if value is not True:
                return Verdict(False, clause=clause, value=value)
        verdict = _PREFERRED
        for clause in self.demote:
            value = evaluation.value(clause)
            if type(value) is Fault:
                return Verdict(True, True, False, clause, value)
            if value is True and not verdict.demoted:
                verdict = Verdict(True, True, True, clause, value)
        return verdict


def first_fault(values: Iterable[Any]) -> Fault | None:
    for value in values:
        if type(value) is Fault:
            return value
    return None


def derive_nodes(derive: Mapping[str, Any]) -> dict[str, Value]:
    nodes: dict[str, Value] = {}
    for name, written in derive.items():
        nodes[name] = Value.of(f"derive.{name}", written, nodes)
    return nodes


class Evaluation:
    """One call on one device with one set of tunables."""

    __slots__ = ("call", "device", "tunables")

    def __init__(self, call: Call, device: View, tunables: View) -> None:
        self.call, self.device, self.tunables = call, device, tunables

    def scope(self, derives: dict[str, Any]) -> dict[str, Any]:
        own = {"device": self.device.content, "tunables": self.tunables.content, "derive": derives}
        return {**self.call.scope, **derives, **own}

    def key(self, node: Node) -> Hashable:
        return node, self.call.key, self.device[node.device], self.tunables[node.tunables]

    def value(self, node: Node) -> Any:
        value = _VALUES[self.key(node)]
        return self._compute(node) if value is MISSING else value

    def _compute(self, root: Node) -> Any:
        """With a stack of its own, since a chain of derives can be longer than Python's."""
        known: dict[Node, Any] = {}
        stack = [root]
        while stack:
            node = stack[-1]
            for source in node.inputs.values():
                if source not in known:
                    value = _VALUES[self.key(source)]
                    if value is MISSING:
                        stack.append(source)
                    else:
                        known[source] = value
            if stack[-1] is node and stack.pop() not in known:
                inputs = {name: known[source] for name, source in node.inputs.items()}
                known[node] = _VALUES.put(self.key(node), node.compute(self, inputs))
        return known[root]
