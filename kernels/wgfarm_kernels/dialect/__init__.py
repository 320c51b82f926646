"""Manifest expressions and WGSL templates, with the semantics of @huggingface/jinja 0.5.10.

Scopes hold plain data whose numbers went through `retag`: int, float, bool, str, None, UNDEFINED,
list, dict, and frozenset for feature sets. Evaluation never changes them.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import nodes

from . import limits
from .doubles import SAFE
from .expressions import ExpressionCompiler, built_in
from .functions import FUNCTION_NAMES
from .limits import DialectError, excerpt, run
from .parser import parse_expression, parse_template, walk
from .reads import find_reads
from .statements import TemplateCompiler
from .template_globals import TEMPLATE_GLOBALS
from .values import UNDEFINED, SharedValueError, fresh_copy

__all__ = [
    "FUNCTION_NAMES",
    "UNDEFINED",
    "DialectError",
    "Expression",
    "Template",
    "compile_expression",
    "compile_template",
    "retag",
]


def retag(value: Any) -> Any:
    """A copy of JSON-like data with each number as the runtime sees it: a double, and an int if whole.

    Negative zero becomes a subclass of int that `float()` turns back into -0.0.
    """
    run.steps_left = limits.TEMPLATE_STEPS
    return fresh_copy(value)


def _private_scope(scope: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Lists compare by identity, and in the runtime no two places of a scope share one."""
    values = {name: scope[name] for name in names if name in scope}
    private: dict[str, Any] = retag(values)
    run.scope_is_private = True
    return private


class Expression:
    """`names` must be in the scope; the value depends only on the scope's paths in `reads`."""

    def __init__(self, source: str) -> None:
        tree = parse_expression(source)
        parts = list(walk(tree))
        probed = {
            id(part.node)
            for part in parts
            if isinstance(part, nodes.Test) and part.name in ("defined", "undefined")
        }
        names = {part.name for part in parts if isinstance(part, nodes.Name) and id(part) not in probed}
        self.source = source
        self.names = frozenset(names - FUNCTION_NAMES)
        self.reads = find_reads([tree], FUNCTION_NAMES)
        self._value = ExpressionCompiler(FUNCTION_NAMES).value(tree, final=True)

    def evaluate(self, scope: Mapping[str, Any]) -> Any:
        for name in self.names:
            if name not in scope:
                unknown = sorted(name for name in self.names if name not in scope)
                raise DialectError(f"unknown name {', '.join(map(excerpt, unknown[:5]))}")
        run.steps_left, run.scope_is_private = limits.EXPRESSION_STEPS, False
        try:
            try:
                value = self._value(scope)
            except SharedValueError:
                private = _private_scope(scope, {path[0] for path in self.reads})
                run.steps_left = limits.EXPRESSION_STEPS
                value = self._value(private)
            if type(value) is bool or (type(value) is int and -SAFE <= value <= SAFE):
                return value
            run.steps_left = limits.RESULT_STEPS
            return fresh_copy(value)
        except RecursionError:
            raise DialectError("nested too deeply") from None


class Template:
    """The text depends only on the scope's paths in `reads`."""

    def __init__(self, source: str) -> None:
        body = parse_template(source)
        parts = list(walk(*body))
        used = {part.name for part in parts if isinstance(part, nodes.Name)}
        assigned = {part.name for part in parts if isinstance(part, nodes.Name) and part.ctx != "load"}
        assigned |= {part.name for part in parts if isinstance(part, nodes.Macro)}
        # f16Ok asks the scope's device, which a template's own variables may hide.
        fixed = FUNCTION_NAMES - assigned - {"f16Ok"}
        self.reads = find_reads(body, FUNCTION_NAMES.union(TEMPLATE_GLOBALS))
        self._roots = {path[0] for path in self.reads} & used
        self._functions = (FUNCTION_NAMES - fixed) & used
        self._body = TemplateCompiler(fixed, "loop" in used).block(body)

    def render(self, scope: Mapping[str, Any]) -> str:
        out: list[str] = []
        try:
            env = _private_scope(scope, self._roots) | TEMPLATE_GLOBALS
            env.update((name, built_in(name, scope)) for name in self._functions)
            self._body(env, out)
            if sum(map(len, out)) > limits.MAX_OUTPUT:
                raise DialectError(f"the text is longer than {limits.MAX_OUTPUT:,} characters")
        except DialectError as error:
            raise DialectError(error.cause, error.line or 1) from None
        return "".join(out)


@lru_cache(maxsize=32_768)
def compile_expression(source: str) -> Expression:
    try:
        return Expression(source)
    except DialectError as error:
        raise DialectError(error.cause) from None
    except RecursionError:
        raise DialectError("nested too deeply") from None


@lru_cache(maxsize=512)
def compile_template(source: str) -> Template:
    """Includes are the caller's to substitute."""
    try:
        return Template(source)
    except RecursionError:
        raise DialectError("nested too deeply", 1) from None
