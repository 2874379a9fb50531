"""Cut out all that did not run in the original. What is gone cannot be reached, whatever is deleted afterwards."""

import ast
from collections.abc import Iterator

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.trees import COMPREHENSIONS, FUNCTIONS, NEVER_RAN

_WITHOUT_CODE = (ast.Global, ast.Nonlocal)


def spread_out(tree: ast.Module) -> str:
    """The script with a line of its own for each statement, and for each call that its statement may skip."""
    tree = trees.copied(tree)
    trees.rewrite(tree, _without_f_string)
    skippable = {id(part) for node in ast.walk(tree) for part in _skippable_parts(node)}

    def on_its_own_line(node: ast.AST) -> ast.AST | None:
        if id(node) not in skippable:
            return None
        trees.rewrite(node, on_its_own_line)
        return trees.variable(f"(\n{ast.unparse(node)}\n)")  # a name is written out as it is

    trees.rewrite(tree, on_its_own_line)
    return trees.text_of(tree) + "\n"


def _without_f_string(node: ast.AST) -> ast.expr | None:
    """One with a call that may be skipped becomes `str.format`, since an f-string may hold no line break."""
    if not isinstance(node, ast.JoinedStr) or not any(any(_skippable_parts(each)) for each in ast.walk(node)):
        return None
    template, arguments = "", []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            template += "{" + (f"!{part.conversion:c}" if part.conversion > 0 else "") + ":{}}"
            arguments += [part.value, part.format_spec or ast.Constant("")]
        else:
            template += ast.literal_eval(part).replace("{", "{{").replace("}", "}}")
    call = ast.Call(ast.Attribute(ast.Constant(template), "format", ast.Load()), arguments, [])
    trees.rewrite(call, _without_f_string)
    return call


def pruned(tree: ast.Module, ran: set[int], *, keeps_compiled: bool = False) -> ast.Module:
    """With `keeps_compiled`, a decorated function that never ran stays whole: numba may have compiled it."""
    tree = trees.copied(tree)

    def has_run(node: ast.stmt | ast.expr) -> bool:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        return not ran.isdisjoint(range(first, (node.end_lineno or first) + 1))

    def prune(node: ast.AST) -> None:
        for block in trees.blocks(node):
            is_live = any(map(has_run, block))
            if keeps_compiled and not is_live and isinstance(node, FUNCTIONS) and node.decorator_list:
                for _, statement in trees.statements(node):
                    setattr(statement, NEVER_RAN, True)
                continue
            # A declaration runs no code, so it has no line to be seen at.
            block[:] = [each for each in block if has_run(each) or (is_live and isinstance(each, _WITHOUT_CODE))]
            for statement in block:
                for part in [part for own in trees.own_nodes(statement) for part in _skippable_parts(own)]:
                    if not has_run(part):
                        trees.swap(statement, part, ast.Constant(None, lineno=part.lineno, end_lineno=part.end_lineno))
                prune(statement)

    prune(tree)
    trees.tidy(tree)
    return tree


def _skippable_parts(node: ast.AST) -> Iterator[ast.expr]:
    parts: list[ast.expr] = []
    if isinstance(node, ast.IfExp):
        parts = [node.body, node.orelse]
    elif isinstance(node, ast.BoolOp):
        parts = node.values[1:]
    elif isinstance(node, ast.Compare):
        parts = node.comparators[1:]
    elif isinstance(node, ast.match_case) and node.guard:
        parts = [node.guard]
    elif isinstance(node, ast.Lambda):
        parts = [node.body]
    elif isinstance(node, ast.Assert) and node.msg:
        parts = [node.msg]
    elif isinstance(node, COMPREHENSIONS):
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        parts += [test for loop in node.generators for test in loop.ifs] + [loop.iter for loop in node.generators[1:]]
    return (part for part in parts if any(isinstance(each, ast.Call) for each in ast.walk(part)))
