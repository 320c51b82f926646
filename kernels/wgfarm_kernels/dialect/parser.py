"""jinja2's parser, with the JavaScript library's precedence and without what that library refuses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.lexer import TokenStream
from jinja2.parser import Parser

from .lexer import tokenize
from .limits import MAX_NESTING, MAX_TREE_DEPTH, DialectError

_ENVIRONMENT = Environment()
_STATEMENTS = frozenset({"if", "for", "set", "macro", "call", "filter"})
_JUMPS = {"break": nodes.Break, "continue": nodes.Continue}


class _DialectParser(Parser):
    def __init__(self, source: str) -> None:
        super().__init__(_ENVIRONMENT, "")
        self.stream = TokenStream(tokenize(source), None, None)
        self.nesting = 0

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            self.fail(f"nested more than {MAX_NESTING} deep")
        yield
        self.nesting -= 1

    def sequence(self, parse_item: Callable[[], nodes.Expr]) -> nodes.Expr:
        """One item or a tuple, which is never empty and has no comma at its end."""
        items = [parse_item()]
        while self.stream.skip_if("comma"):
            items.append(parse_item())
        return items[0] if len(items) == 1 else nodes.Tuple(items, "load", lineno=items[0].lineno)

    def parse_tuple(self, *_: Any, explicit_parentheses: bool = False, **__: Any) -> nodes.Expr:
        return self.sequence(self.parse_condexpr) if explicit_parentheses else self.parse_condexpr()

    def parse_condexpr(self) -> nodes.Expr:
        value = self.parse_or()
        if not self.stream.skip_if("name:if"):
            return value
        test = self.parse_or()
        otherwise = self.parse_condexpr() if self.stream.skip_if("name:else") else None
        return nodes.CondExpr(test, value, otherwise, lineno=value.lineno)

    def parse_math1(self) -> nodes.Expr:
        """`+`, `-` and `~` share one level."""
        left = self.parse_math2()
        while self.stream.current.type in ("add", "sub", "tilde"):
            symbol, right = next(self.stream).type, self.parse_math2()
            if symbol == "tilde":
                left = nodes.Concat([left, right], lineno=left.lineno)
            else:
                left = (nodes.Add if symbol == "add" else nodes.Sub)(left, right, lineno=left.lineno)
        return left

    def parse_unary(self, with_filter: bool = True) -> nodes.Expr:
        with self.nested():
            return super().parse_unary(with_filter)

    def parse_filter_expr(self, node: nodes.Expr) -> nodes.Expr:
        """All filters, then all tests. A test takes no argument."""
        while self.stream.skip_if("pipe"):
            node = self.one_filter(node)
        while self.stream.skip_if("name:is"):
            negated = self.stream.skip_if("name:not")
            node = nodes.Test(node, self.stream.expect("name").value, [], [], None, None, lineno=node.lineno)
            if negated:
                node = nodes.Not(node, lineno=node.lineno)
        return node

    def one_filter(self, node: nodes.Expr | None) -> nodes.Filter:
        """Parentheses change what a filter does, so they become part of its name."""
        name = self.stream.expect("name")
        if self.stream.current.type == "lparen":
            return nodes.Filter(node, f"{name.value}()", *self.parse_call_args(), lineno=name.lineno)
        return nodes.Filter(node, name.value, [], [], None, None, lineno=name.lineno)

    def parse_call_args(
        self,
    ) -> tuple[list[nodes.Expr], list[nodes.Keyword], nodes.Expr | None, nodes.Expr | None]:
        arguments = super().parse_call_args()
        if any(keyword.key == "not" for keyword in arguments[1]):
            self.fail("'not' cannot name an argument")
        return arguments

    def parse_subscript(self, node: nodes.Expr) -> nodes.Getattr | nodes.Getitem:
        result = super().parse_subscript(node)
        if isinstance(result, nodes.Getitem) and isinstance(result.arg, nodes.Tuple):
            self.fail("expected exactly one index", result.lineno)
        return result

    def parse_statement(self) -> nodes.Node | list[nodes.Node]:
        token = self.stream.current
        if token.type == "name" and token.value in _JUMPS:
            return _JUMPS[next(self.stream).value](lineno=token.lineno)
        if token.type == "name" and token.value not in _STATEMENTS:
            self.fail_unknown_tag(token.value, token.lineno)
        with self.nested():
            return super().parse_statement()

    def parse_statements(self, end_tokens: tuple[str, ...], drop_needle: bool = False) -> list[nodes.Node]:
        if self.stream.current.type == "colon":
            self.fail("unexpected ':'")
        return super().parse_statements(end_tokens, drop_needle)

    def stored(self, target: nodes.Expr) -> nodes.Expr:
        """Mark a name, or a tuple of names, as assigned."""
        for name in target.items if isinstance(target, nodes.Tuple) else [target]:
            if not isinstance(name, nodes.Name) or name.name == "namespace":
                self.fail("this cannot be assigned to", target.lineno)
            name.ctx = "store"
        return target

    def parse_set(self) -> nodes.Assign | nodes.AssignBlock:
        line = next(self.stream).lineno
        target = self.sequence(self.parse_condexpr)
        if not isinstance(target, nodes.Getattr):
            self.stored(target)
        if self.stream.skip_if("assign"):
            return nodes.Assign(target, self.sequence(self.parse_condexpr), lineno=line)
        return nodes.AssignBlock(target, None, self.parse_statements(("name:endset",), True), lineno=line)

    def parse_for(self) -> nodes.For:
        line = next(self.stream).lineno
        target = self.stored(self.sequence(self.parse_primary))
        self.stream.expect("name:in")
        items, test = self.parse_condexpr(), None
        if isinstance(items, nodes.CondExpr) and items.expr2 is None:
            test, items = items.test, items.expr1
        body = self.parse_statements(("name:endfor", "name:else"))
        otherwise = self.parse_statements(("name:endfor",), True) if next(self.stream).value == "else" else []
        return nodes.For(target, items, body, otherwise, test, False, lineno=line)

    def parse_signature(self, node: nodes.Macro | nodes.CallBlock) -> None:
        plain, keywords, *spreads = self.parse_call_args()
        names = [*plain, *(nodes.Name(keyword.key, "load", lineno=node.lineno) for keyword in keywords)]
        self.stored(nodes.Tuple(names, "store", lineno=node.lineno))
        node.args = [name for name in names if isinstance(name, nodes.Name)]
        node.defaults = [keyword.value for keyword in keywords]
        distinct = {name.name for name in node.args} - {"true", "false", "none", "True", "False", "None"}
        if any(spreads) or len(distinct) < len(names):
            self.fail("parameters must be distinct plain names", node.lineno)

    def parse_macro(self) -> nodes.Macro:
        macro = super().parse_macro()
        self.stored(nodes.Name(macro.name, "store", lineno=macro.lineno))
        return macro

    def parse_call_block(self) -> nodes.CallBlock:
        node = nodes.CallBlock(None, [], [], [], lineno=next(self.stream).lineno)
        if self.stream.current.type == "lparen":
            self.parse_signature(node)
        node.call = self.parse_call(nodes.Name(self.stream.expect("name").value, "load", lineno=node.lineno))
        node.body = self.parse_statements(("name:endcall",), True)
        return node

    def parse_filter_block(self) -> nodes.FilterBlock:
        line = next(self.stream).lineno
        applied = self.one_filter(None)
        return nodes.FilterBlock(self.parse_statements(("name:endfilter",), True), applied, lineno=line)


def walk(*roots: nodes.Node) -> Iterator[nodes.Node]:
    """Every node, parents first and in order; refuses a tree too deep for the recursive passes."""
    pending = [(root, 0) for root in reversed(roots)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_TREE_DEPTH:
            raise DialectError(f"a chain of more than {MAX_TREE_DEPTH} operations", node.lineno)
        yield node
        pending.extend((child, depth + 1) for child in reversed(list(node.iter_child_nodes())))


def parse_template(source: str) -> list[nodes.Node]:
    parser = _DialectParser(source)
    try:
        return parser.subparse()
    except TemplateSyntaxError as error:
        raise DialectError(str(error.message)[:300], error.lineno) from None
    except RecursionError:
        raise DialectError("nested too deeply", parser.stream.current.lineno) from None


def parse_expression(source: str) -> nodes.Expr:
    match parse_template(f"{{{{ {source} }}}}"):
        case [nodes.Output(nodes=[expression])]:
            return expression
    raise DialectError("expected a single expression")
