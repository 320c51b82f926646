"""Which paths of the scope a source can read.

A path's value is found by following keys through objects, and is undefined where that fails. A step
into a feature set asks for membership. Two scopes that agree on every path, and have the same
names, give the same result.
"""

from collections.abc import Iterable

from jinja2 import nodes

from .members import BUILT_IN_MEMBERS

Path = tuple[str, ...]
_FEATURE_SETS = frozenset(
    (*root, "device", name) for root in ((), ("env",)) for name in ("features", "wgslLanguageFeatures")
)


def constant_path(node: nodes.Node) -> tuple[nodes.Node, Path]:
    """Split `base.a["b"]` into its base and its keys."""
    keys: list[str] = []
    while True:
        match node:
            case (
                nodes.Getattr(node=inner, attr=key)
                | nodes.Getitem(node=inner, arg=nodes.Const(value=str(key)))
            ):
                keys.append(key)
                node = inner
            case _:
                return node, tuple(reversed(keys))


def feature_query(node: nodes.Node) -> tuple[nodes.Node, str] | None:
    """The owner and the literal of `owner.has("literal")`."""
    match node:
        case nodes.Call(
            node=nodes.Getattr(node=owner, attr="has"),
            args=[nodes.Const(value=str(feature))],
            kwargs=[],
            dyn_args=None,
            dyn_kwargs=None,
        ):
            return owner, feature
    return None


def assigned_names(target: nodes.Node) -> list[str]:
    items = target.items if isinstance(target, nodes.Tuple) else [target]
    return [item.name for item in items if isinstance(item, nodes.Name)]


class _Finder:
    """Follows the names that are certain to be assigned at each point; any other may be the scope's."""

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self.frames: list[set[str]] = [set()]  # the template's own, then one for each open block

    def block(self, body: Iterable[nodes.Node | None], names: Iterable[str] = ()) -> set[str]:
        """Visit a body, and give the names that it assigns."""
        self.frames.append(set(names))
        self.visit(*body)
        return self.frames.pop()

    def visit(self, *body: nodes.Node | None) -> None:
        for node in body:
            match node:
                case None:
                    pass
                case nodes.Name() | nodes.Getattr() | nodes.Getitem(arg=nodes.Const(value=str())):
                    self.read(*constant_path(node))
                case nodes.Call() if query := feature_query(node):
                    base, keys = constant_path(query[0])
                    is_set = isinstance(base, nodes.Name) and (base.name, *keys) in _FEATURE_SETS
                    self.read(base, (*keys, query[1]) if is_set else keys)
                case nodes.If():
                    branches = [self.block([branch.test, *branch.body]) for branch in (node, *node.elif_)]
                    self.frames[-1] |= self.block(node.else_).intersection(*branches)
                case nodes.For():
                    self.visit(node.iter)
                    self.block([node.test], assigned_names(node.target))
                    self.block(node.body, [*assigned_names(node.target), "loop"])
                    self.block(node.else_)
                case nodes.Assign() | nodes.AssignBlock():
                    self.visit(*node.iter_child_nodes(exclude=("target",)))
                    if isinstance(node.target, nodes.Getattr):
                        self.visit(node.target.node)
                    self.frames[-1].update(assigned_names(node.target))
                case nodes.Macro():
                    self.frames[-1].add(node.name)
                    # It may be called from anywhere, and only the top level is visible everywhere.
                    frames, self.frames = self.frames, self.frames[:1]
                    self.block([*node.defaults, *node.body], (name.name for name in node.args))
                    self.frames = frames
                case nodes.CallBlock():
                    self.visit(node.call)
                    self.block([*node.defaults, *node.body], (name.name for name in node.args))
                case _:
                    self.visit(*node.iter_child_nodes())

    def read(self, base: nodes.Node, keys: Path) -> None:
        if not isinstance(base, nodes.Name):
            self.visit(base)
        elif not any(base.name in frame for frame in self.frames):
            # `.length` and methods depend on the whole of their owner.
            end = next((i for i, key in enumerate(keys) if key in BUILT_IN_MEMBERS), len(keys))
            self.paths.add((base.name, *keys[:end]))


def find_reads(body: Iterable[nodes.Node], built_in: frozenset[str]) -> frozenset[Path]:
    finder = _Finder()
    finder.visit(*body)
    paths = {path for path in finder.paths if path[0] not in built_in}
    if any(path[0] == "f16Ok" for path in finder.paths):
        paths.add(("device", "features", "shader-f16"))
    # `env.device` is the device, so it is listed under both names.
    paths |= {path[1:] or ("device",) for path in paths if path[:2] in (("env",), ("env", "device"))}
    return frozenset(path for path in paths if not any(path[:n] in paths for n in range(1, len(path))))
