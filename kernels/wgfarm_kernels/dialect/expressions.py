"""Turns an expression's tree into closures, once. A closure takes the variables and gives a value."""

from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import nodes

from . import operators
from .filters import find_filter, find_test
from .functions import FUNCTIONS, f16_ok
from .limits import CHARS_PER_STEP, DialectError, excerpt, spend_on
from .members import member, sliced
from .reads import Path, constant_path, feature_query
from .values import LISTS, OBJECTS, UNDEFINED, Function, Keywords, expect, js_truthy, kind, truthy

Env = Mapping[str, Any]
Value = Callable[[Env], Any]
Test = Callable[[Env], bool]
Arguments = Callable[[Env], list[Any]]


def built_in(name: str, scope: Env) -> Function:
    """A function of the format, as a value."""
    if name == "f16Ok":
        return Function(lambda args, _: f16_ok(scope, *args))
    return Function(lambda args, _: FUNCTIONS[name](*args))


def callee(value: Any, node: nodes.Call) -> Function:
    if isinstance(value, Function):
        return value
    base, keys = constant_path(node.node)
    name = ".".join((base.name, *keys) if isinstance(base, nodes.Name) else keys)
    raise DialectError(f"cannot call {excerpt(name)}, which is {kind(value)}")


class ExpressionCompiler:
    """`functions` names the built-ins that no variable can hide. `weight` counts the steps compiled."""

    def __init__(self, functions: frozenset[str]) -> None:
        self.functions = functions
        self.weight = 0

    def value(self, node: nodes.Node | None, final: bool = False) -> Value:
        """`final` says that nothing more is done with the value, but for storing it."""
        self.weight += 1
        match node:
            case None:
                return lambda env: UNDEFINED
            case nodes.Const(value=constant):
                self.weight += len(constant) // CHARS_PER_STEP if type(constant) is str else 0
                return lambda env: constant
            case nodes.Name(name=name) if name in self.functions:
                return lambda env: built_in(name, env)
            case nodes.Name(name=name):
                return lambda env: env.get(name, UNDEFINED)
            case nodes.Getattr() | nodes.Getitem(arg=nodes.Const(value=str())):
                return self.path(*constant_path(node))
            case nodes.Getitem(arg=nodes.Slice() as bounds):
                parts = [self.value(part) for part in (node.node, bounds.start, bounds.stop, bounds.step)]
                return lambda env: sliced(*[part(env) for part in parts])
            case nodes.Getitem():
                return self.binary(member, self.value(node.node), node.arg)
            case nodes.And() | nodes.Or():
                return self.logical(node, final)
            case nodes.BinExpr():
                return self.binary(operators.BINARY[node.operator], self.value(node.left), node.right)
            case nodes.Concat(nodes=[left, right]):
                return self.binary(operators.concatenate, self.value(left), right)
            case nodes.Compare():
                return self.comparison(node)
            case nodes.Not():
                negated = self.value(node.node)
                return lambda env: (v := negated(env)) is False or (v is not True and not js_truthy(v))
            case nodes.Neg() | nodes.Pos():
                operand, sign = self.value(node.node), -1 if isinstance(node, nodes.Neg) else 1
                return lambda env: operators.signed(operand(env), sign)
            case nodes.CondExpr():
                test, yes, no = (
                    self.test(node.test),
                    self.value(node.expr1, final),
                    self.value(node.expr2, final),
                )
                return lambda env: yes(env) if test(env) else no(env)
            case nodes.Test(name=name):
                tested = self.value(node.node)
                return lambda env: find_test(name)(tested(env))
            case nodes.Filter():
                return self.filter(node, self.value(node.node), final)
            case nodes.Call():
                return self.call(node)
            case nodes.List():
                return self.items(node.items)
            case nodes.Tuple():
                items = self.items(node.items)
                return lambda env: tuple(items(env))
            case nodes.Dict():
                pairs = [(self.value(pair.key), self.value(pair.value)) for pair in node.items]
                return lambda env: {_key(key(env)): value(env) for key, value in pairs}
        raise DialectError("unsupported syntax", node.lineno)

    def test(self, node: nodes.Node) -> Test:
        value = self.value(node)
        if isinstance(node, (nodes.Compare, nodes.Not, nodes.Test)):
            return value
        return lambda env: (v := value(env)) is True or (v is not False and truthy(v))

    def items(self, items: list[nodes.Expr]) -> Arguments:
        values = [self.value(item) for item in items]
        return lambda env: [value(env) for value in values]

    def path(self, base: nodes.Node, keys: Path) -> Value:
        start = self.value(base)
        self.weight += sum(1 + len(key) // CHARS_PER_STEP for key in keys)

        def follow(env: Env) -> Any:
            value = start(env)
            for key in keys:
                value = value[key] if type(value) is dict and key in value else member(value, key)
            return value

        return follow

    def binary(self, apply: operators.Binary, left: Value, right_node: nodes.Node) -> Value:
        right = self.value(right_node)
        if not isinstance(right_node, nodes.Const):
            return lambda env: apply(left(env), right(env))
        constant = right_node.value
        if apply is operators.equal and type(constant) in (int, str):
            cls = type(constant)
            return lambda env: v == constant if type(v := left(env)) is cls else apply(v, constant)
        return lambda env: apply(left(env), constant)

    def comparison(self, node: nodes.Compare) -> Value:
        """Comparisons do not chain: each takes the result of the one before."""
        result = self.value(node.expr)
        for operand in node.ops:
            result = self.binary(operators.BINARY[operand.op], result, operand.expr)
        return result

    def logical(self, node: nodes.And | nodes.Or, final: bool) -> Value:
        left, right = self.value(node.left), self.value(node.right, final)
        if isinstance(node, nodes.And):
            return lambda env: right(env) if (v := left(env)) is True or (v is not False and truthy(v)) else v
        return lambda env: v if (v := left(env)) is True or (v is not False and truthy(v)) else right(env)

    def arguments(self, node: nodes.Call | nodes.Filter) -> Arguments:
        plain = self.items(node.args)
        if not (node.kwargs or node.dyn_args or node.dyn_kwargs):
            return plain
        spread = self.value(node.dyn_args or nodes.List([]))
        named = [(str(keyword.key), self.value(keyword.value)) for keyword in node.kwargs]
        spread_named = self.value(node.dyn_kwargs or nodes.Dict([]))

        def evaluate(env: Env) -> list[Any]:
            args, more = plain(env), expect(spread(env), LISTS, "what follows *")
            keywords = Keywords((key, value(env)) for key, value in named)
            more_named = expect(spread_named(env), OBJECTS, "what follows **")
            spend_on(more, more_named)
            keywords.update(more_named)
            if len(keywords) < len(named) + len(more_named):
                raise DialectError("a keyword argument is given twice")
            return [*args, *more, keywords] if keywords else [*args, *more]

        return evaluate

    def call(self, node: nodes.Call) -> Value:
        self.weight += 2
        if isinstance(node.node, nodes.Name) and node.node.name in self.functions:
            return self.built_in_call(node.node.name, node)
        if query := feature_query(node):
            owner, feature = self.value(query[0]), query[1]

            def has(env: Env) -> Any:
                value = owner(env)
                if type(value) is frozenset:
                    return feature in value
                return callee(member(value, "has"), node).call([feature], env)

            return has
        arguments, function = self.arguments(node), self.value(node.node)

        def call(env: Env) -> Any:
            args = arguments(env)
            return callee(function(env), node).call(args, env)

        return call

    def built_in_call(self, name: str, node: nodes.Call) -> Value:
        if name == "f16Ok" or node.kwargs or node.dyn_args or node.dyn_kwargs or not 1 <= len(node.args) <= 2:
            arguments = self.arguments(node)
            if name == "f16Ok":
                return lambda env: f16_ok(env, *arguments(env))
            return lambda env: FUNCTIONS[name](*arguments(env))
        function, first = FUNCTIONS[name], self.value(node.args[0])
        if len(node.args) == 2:
            return self.binary(function, first, node.args[1])
        return lambda env: function(first(env))

    def filter(self, node: nodes.Filter, operand: Value, final: bool = False) -> Value:
        apply, arguments = find_filter(node.name), self.arguments(node)
        self.weight += 2
        if node.name in ("selectattr()", "rejectattr()") and not _has_only_string_literals(node):
            return _needs_string_literals
        if final and node.name in ("first", "last"):
            # The library gives a broken value for an empty list, which only survives being stored.
            return lambda env: UNDEFINED if type(v := operand(env)) is list and not v else apply(v, [])
        return lambda env: apply(operand(env), arguments(env))


def _key(key: Any) -> Any:
    spend_on(key)
    return expect(key, str, "an object's key")


def _has_only_string_literals(node: nodes.Filter) -> bool:
    literals = all(isinstance(arg, nodes.Const) and type(arg.value) is str for arg in node.args)
    return literals and not (node.kwargs or node.dyn_args or node.dyn_kwargs)


def _needs_string_literals(env: Env) -> Any:
    raise DialectError("the arguments of selectattr and rejectattr must be string literals")
