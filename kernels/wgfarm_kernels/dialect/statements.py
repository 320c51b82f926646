"""Turns a template's tree into closures, once. A closure takes the variables and appends text.

Variables live in one flat dict. A loop or a call works on a copy, which behaves as a child scope
because a template can only assign in the scope that it is in.
"""

from collections.abc import Callable, Iterable
from typing import Any

from jinja2 import nodes

from .doubles import SAFE
from .expressions import ExpressionCompiler, callee
from .limits import CHARS_PER_STEP, MAX_NESTING, DialectError, excerpt, run, spend, spend_on
from .parser import walk
from .reads import assigned_names
from .text import join, printed
from .values import LISTS, OBJECTS, UNDEFINED, Function, Keywords, Namespace, expect, split_keywords

Variables = dict[str, Any]
Step = Callable[[Variables, list[str]], None]
Store = Callable[[Variables, Any], None]


class Jump(DialectError):
    """`break` or `continue` on its way to a loop; an error if it finds none."""

    def __init__(self, leaves_loop: bool) -> None:
        super().__init__("break or continue outside a loop")
        self.leaves_loop = leaves_loop


def _child(env: Variables) -> Variables:
    spend(4 + len(env) // 16)
    return env.copy()


def captured(body: Step, env: Variables) -> str:
    out: list[str] = []
    body(env, out)
    return join(out)


def _loop_object(items: list[Any], i: int) -> dict[str, Any]:
    count = len(items)
    return {
        "index": i + 1,
        "index0": i,
        "revindex": count - i,
        "revindex0": count - i - 1,
        "first": i == 0,
        "last": i == count - 1,
        "length": count,
        "previtem": items[i - 1] if i else UNDEFINED,
        "nextitem": items[i + 1] if i + 1 < count else UNDEFINED,
    }


class TemplateCompiler(ExpressionCompiler):
    def __init__(self, functions: frozenset[str], uses_loop: bool) -> None:
        super().__init__(functions)
        self.uses_loop = uses_loop

    def block(self, body: Iterable[nodes.Node]) -> Step:
        """A body pays for its own steps each time it runs, and puts the line on its errors."""
        outer, self.weight = self.weight, 2
        steps: list[tuple[str, Step, int]] = []
        texts: list[str] = []
        for node in (
            part for item in body for part in (item.nodes if isinstance(item, nodes.Output) else [item])
        ):
            if isinstance(node, nodes.TemplateData):
                texts.append(node.data)
                self.weight += len(node.data) // CHARS_PER_STEP
            else:
                steps.append(("".join(texts), self.statement(node), node.lineno))
                texts = []
        tail, weight, self.weight = "".join(texts), self.weight, outer

        def run_block(env: Variables, out: list[str]) -> None:
            spend(weight)
            for text, step, line in steps:
                out.append(text)
                try:
                    step(env, out)
                except DialectError as error:
                    error.line = error.line or line
                    raise
                except RecursionError:
                    raise DialectError("nested too deeply", line) from None
            out.append(tail)

        return run_block

    def statement(self, node: nodes.Node) -> Step:
        self.weight += 1
        match node:
            case nodes.If():
                return self.branches(node)
            case nodes.For():
                return self.loop(node)
            case nodes.Assign():
                value, store = self.value(node.node, final=True), self.store(node.target, LISTS)
                return lambda env, out: store(env, value(env))
            case nodes.AssignBlock():
                body, store = self.block(node.body), self.store(node.target, LISTS)
                return lambda env, out: store(env, captured(body, env))
            case nodes.Macro():
                macro = self.macro(node)
                return lambda env, out: env.__setitem__(node.name, Function(macro))
            case nodes.CallBlock():
                return _printer(self.call_block(node))
            case nodes.FilterBlock():
                body = self.block(node.body)
                text: Callable[[Any], str] = lambda env: captured(body, env)  # noqa: E731
                return _printer(self.filter(node.filter, text))
            case nodes.Break() | nodes.Continue():
                self.weight += 8

                def jump(env: Variables, out: list[str]) -> None:
                    raise Jump(isinstance(node, nodes.Break))

                return jump
        return _printer(self.value(node))

    def branches(self, node: nodes.If) -> Step:
        options = [(self.test(part.test), self.block(part.body), part.lineno) for part in (node, *node.elif_)]
        otherwise = self.block(node.else_) if node.else_ else None

        def choose(env: Variables, out: list[str]) -> None:
            for test, body, line in options:
                try:
                    chosen = test(env)
                except DialectError as error:
                    error.line = error.line or line
                    raise
                if chosen:
                    body(env, out)
                    return
            if otherwise:
                otherwise(env, out)

        return choose

    def store(self, target: nodes.Node, unpackable: frozenset[type]) -> Store:
        if isinstance(target, nodes.Name):
            name = target.name
            return lambda env, value: env.__setitem__(name, value)
        if isinstance(target, nodes.Getattr):
            owner, key = self.value(target.node), target.attr

            def set_member(env: Variables, value: Any) -> None:
                expect(owner(env), Namespace, "the owner of an assigned member")[key] = value

            return set_member
        names = assigned_names(target)

        def unpack(env: Variables, value: Any) -> None:
            if len(expect(value, unpackable, "what is unpacked")) != len(names):
                raise DialectError(f"cannot unpack {len(value)} values into {len(names)} names")
            spend(len(names))
            env.update(zip(names, value, strict=True))

        return unpack

    def loop(self, node: nodes.For) -> Step:
        source, store = self.value(node.iter), self.store(node.target, frozenset({list}))
        before = self.weight
        test = self.test(node.test) if node.test else None
        item_weight = self.weight - before + (4 if self.uses_loop else 1)
        body, otherwise = self.block(node.body), self.block(node.else_) if node.else_ else None
        uses_loop, unpacks, iterable = self.uses_loop, isinstance(node.target, nodes.Tuple), LISTS | OBJECTS

        def chosen(env: Variables) -> list[Any]:
            items = expect(source(env), iterable, "what a loop runs over")
            spend(len(items) * item_weight)
            if not (test or unpacks):
                return list(items)
            trial, kept = _child(env), []
            for item in items:
                store(trial, item)
                if not test or test(trial):
                    kept.append(item)
            return kept

        def run_loop(outer: Variables, out: list[str]) -> None:
            items, env, completed = chosen(outer), _child(outer), False
            for i, item in enumerate(items):
                if uses_loop:
                    env["loop"] = _loop_object(items, i)
                store(env, item)
                start = len(out)
                try:
                    body(env, out)
                    completed = True
                except Jump as jump:
                    del out[start:]
                    if jump.leaves_loop:
                        break
            if otherwise and not completed:
                otherwise(env, out)

        return run_loop

    def macro(self, node: nodes.Macro | nodes.CallBlock) -> Callable[[list[Any], Variables], str]:
        """A body with parameters, run in a child of the variables that it is given."""
        names = [name.name for name in node.args]
        before = self.weight
        optional = names[len(names) - len(node.defaults) :]
        defaults = {name: self.value(value) for name, value in zip(optional, node.defaults, strict=True)}
        weight, body = self.weight - before + len(names) + 8, self.block(node.body)
        # A macro takes extra arguments if it reads these names before it assigns them.
        first_use: dict[str, str] = {}
        for part in walk(*node.args, *node.body):
            if isinstance(part, nodes.Name):
                first_use.setdefault(part.name, part.ctx)
        varargs, kwargs = (first_use.get(name) == "load" for name in ("varargs", "kwargs"))
        label = excerpt(node.name if isinstance(node, nodes.Macro) else "caller")

        def call(args: list[Any], outer: Variables) -> str:
            spend(weight)
            given, keywords = split_keywords(args)
            env, keywords = _child(outer), dict(keywords)
            env.update(zip(names, given, strict=False))
            missing = [name for name in names[len(given) :] if name in defaults and name not in keywords]
            env.update((name, keywords.pop(name, UNDEFINED)) for name in names[len(given) :])
            if (keywords and not kwargs) or (len(given) > len(names) and not varargs):
                raise DialectError(f"macro {label} got an argument that it does not take")
            if kwargs:
                env["kwargs"] = keywords
            if varargs:
                env["varargs"] = given[len(names) :]
            run.calls += 1
            try:
                if run.calls > MAX_NESTING:
                    raise DialectError(f"macros call each other more than {MAX_NESTING} deep")
                for name in missing:
                    env[name] = defaults[name](env)
                return captured(body, env)
            finally:
                run.calls -= 1

        return call

    def call_block(self, node: nodes.CallBlock) -> Callable[[Any], Any]:
        body, arguments, function = self.macro(node), self.arguments(node.call), self.value(node.call.node)

        def call(env: Variables) -> Any:
            is_open = True

            def caller(args: list[Any], _: Variables) -> str:
                if not is_open:
                    raise DialectError("caller is used after its call block has ended")
                return body(args, env)

            given, keywords = split_keywords(arguments(env))
            inner = _child(env)
            inner["caller"] = Function(caller)
            try:
                return callee(function(env), node.call).call([*given, Keywords(keywords)], inner)
            finally:
                is_open = False

        return call


def _printer(value: Callable[[Any], Any]) -> Step:
    def emit(env: Variables, out: list[str]) -> None:
        result = value(env)
        if type(result) is int and -SAFE <= result <= SAFE:
            out.append(str(result))
        else:
            text = result if type(result) is str else printed(result)
            if len(text) > 32:
                spend_on(text)
            out.append(text)

    return emit
