"""Finds out whether a traced value is being tested by an assertion, which needs no control flow."""

import ast
import linecache
from types import FrameType


def _asserted(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Assert):
        return node.test
    if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) == "torch._assert":
        return node.args[0]
    return None


def _needs_every_part(test: ast.expr) -> bool:
    """Whether it fails as soon as anything whose truth it asks for is false."""
    if isinstance(test, ast.BoolOp):
        return isinstance(test.op, ast.And) and all(map(_needs_every_part, test.values))
    inner = [node for node in ast.walk(test) if node is not test]
    chains = any(isinstance(node, ast.Compare) and len(node.ops) > 1 for node in inner)
    branches = (ast.BoolOp, ast.Not, ast.IfExp, ast.comprehension)
    asks = any(isinstance(n, ast.Name) and n.id in ("any", "bool", "min", "max") for n in inner)
    return not (chains or asks or any(isinstance(node, branches) for node in [test, *inner]))


def assertion_at(frame: FrameType) -> str | None:
    """The text of the condition that `frame` is asserting, if each of its parts must be true."""
    try:
        module = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except SyntaxError:
        return None
    here = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.stmt) and node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
    ]
    # As in `if x: assert y`, a line may hold another test too.
    if not here or any(node.lineno == frame.f_lineno for node in here[:-1]):
        return None
    statement = here[-1]
    test = _asserted(statement.value if isinstance(statement, ast.Expr) else statement)
    return ast.unparse(test) if test is not None and _needs_every_part(test) else None
