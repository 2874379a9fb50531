"""The literals that Python's syntax tree shows to be secret: those that reach a secret's name."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from segdbg.share.python_source import Tree
from segdbg.share.redact.secret_names import (
    is_credential_name,
    is_password_name,
    is_secret_name,
    looks_made_up,
    looks_random,
    may_be_listed_secret,
    says_nothing,
)
from segdbg.share.redact.secret_values import SCHEME, secret_arguments
from segdbg.share.redact.spans import SECRET, Found

_KIND = "secret values"
_OPENING = re.compile(r"""[A-Za-z]{0,2}("{3}|'{3}|["'])""")
_NAME = re.compile(r"[\w.-]{1,80}")
_A_FIELD = re.compile(r"(?i)user|name|mail|host|port|login|key|token|pass|secret|role|hash|\bid\b")
# Calls whose result is their first argument in another form, and calls that take a name and then its default.
_WRAPS = re.compile(r"Secret\w*|str|bytes|bytearray|\w*b64decode|fromhex|quote\w*|Field|Option|list|set|tuple")
_LOOKS_UP = re.compile(r"get|getenv|putenv|setenv|setdefault|pop|getattr|setattr|env|config|DEFINE_string")
# Calls whose last positional argument is a password, after a user's name, and those that take only a key.
_LOGS_IN = re.compile(r"\w*(?:Basic|Digest|Proxy|Ntlm)Auth|(?:basic_)?auth|authenticate|login|\w*Credentials|FTP\w*")
_TAKES_A_KEY = re.compile(r"Fernet|Secret(?:Str|Bytes)|\w*KeyCredential|set_(?:\w*password|api_key|\w*secret)")
_RANDOM_RUN = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[\w-]{0,20}[A-Za-z0-9]{20}[\w-]{0,60}")

Binding = tuple[str, ast.expr]


def find_literals(source: str, tree: Tree) -> Iterator[Found]:
    bindings = [binding for node in ast.walk(tree.root) for binding in _bindings(node)]
    values = defaultdict(list)
    for name, value in bindings:
        values[name].append(value)
    for name, value in bindings:
        if len(name) < 200 and (is_secret_name(name, bare_key=True) or name == "TOKENS"):
            for literal, is_direct in _literals(name, value, values):
                yield from _hidden(source, tree.span(literal), name, literal, is_direct)


def _bindings(node: ast.AST) -> Iterator[Binding]:
    """Each name that the node gives to a value."""
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _assigned(target, value)
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            yield from _assigned(node.target, node.value)
        case ast.For() | ast.comprehension():
            yield _name_of(node.target), node.iter
        case ast.keyword(str(name), value):
            yield name, value
        case ast.arguments():
            names = [*node.posonlyargs, *node.args, *node.kwonlyargs]
            defaults = zip(reversed(names), reversed([*node.defaults, *node.kw_defaults]), strict=False)
            yield from ((name.arg, value) for name, value in defaults if value)
        case ast.FunctionDef() if is_credential_name(node.name):
            yield from ((node.name, each.value) for each in node.body if isinstance(each, ast.Return) and each.value)
        case ast.Compare(left, _, [right]):
            sides = ((_name_of(one), other) for one, other in ((left, right), (right, left)) if not _text(one))
            yield from (side for side in sides if is_credential_name(side[0]))
        case ast.Dict(keys, values):
            items = {_name_of(key): value for key, value in zip(keys, values, strict=True)}
            yield from zip(map(_name_of, keys), values, strict=True)
            if "value" in items:
                yield _text(items.get("name") or items.get("key")), items["value"]
        case ast.Tuple(items) | ast.List(items):
            yield from _listed(items)
        case ast.Call():
            yield from _passed(node)


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[Binding]:
    if isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from _assigned(*pair)
    else:
        for each in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
            yield _name_of(each), value


def _listed(items: list[ast.expr]) -> Iterator[Binding]:
    """A header and its value, or a command's arguments."""
    for first, second in pairwise(items):
        name = _text(first)
        is_pair = (
            len(items) < 4 and second is items[-1] and is_password_name(name) and not _A_FIELD.search(_text(second))
        )
        if (
            _NAME.fullmatch(name)
            and not name.startswith("-")
            and (is_pair or may_be_listed_secret(name, _text(second)))
        ):
            yield name, second
    starts = secret_arguments([_text(item) or "-" for item in items])
    yield from (("password", items[index]) for index, start in starts.items() if "=" not in _text(items[index])[:start])


def _passed(call: ast.Call) -> Iterator[Binding]:
    function, arguments = _name_of(call.func), call.args
    keywords = {each.arg: each.value for each in call.keywords}
    names = [_text(each) for each in (*arguments[:2], *map(keywords.get, ("dest", "envvar", "env", "name")))]
    for value in filter(None, map(keywords.get, ("default", "fallback", "const", "value"))):
        yield from ((name, value) for name in names if _NAME.fullmatch(name))
    if _LOOKS_UP.fullmatch(function):
        for first, second in pairwise(arguments[:3]):
            if not is_secret_name(_text(second)) or not _text(second).isidentifier():
                yield _text(first), second
    elif arguments and (_TAKES_A_KEY.fullmatch(function) or (len(arguments) > 1 and _LOGS_IN.fullmatch(function))):
        yield "password", arguments[-1]
    else:
        yield from _listed(arguments)
    if function in ("login", "connect"):
        yield from (("key", each) for each in arguments)
    elif function[:1].isupper():
        yield from (("key", each) for each in arguments if _RANDOM_RUN.fullmatch(_text(each)))


def _literals(name: str, value: ast.expr, values: dict[str, list[ast.expr]]) -> Iterator[tuple[ast.expr, bool]]:
    """The literals that the value may come from, and whether each would be the whole of it."""
    waiting = [(value, True)]
    while waiting:
        node, is_direct = waiting.pop()
        inner: Iterable[ast.expr] = ()
        match node:
            case ast.Constant() | ast.JoinedStr():
                yield node, is_direct
            case ast.Name() if is_credential_name(name):
                inner, is_direct = values.pop(node.id, ()), False
            case ast.BoolOp():
                inner = node.values
            case ast.IfExp():
                inner = node.body, node.orelse
            case ast.Lambda():
                inner = [node.body]
            case ast.BinOp(left, ast.Add(), right):
                inner, is_direct = (left, right), False
            case ast.BinOp(_, ast.Mod(), right):
                inner, is_direct = [right], False
            case ast.Tuple([user, password]) if re.search("auth|cred", name.lower()) and not looks_random(_text(user)):
                inner = [password]
            case ast.Tuple() | ast.List() | ast.Set():
                inner, is_direct = node.elts, False
            case ast.Dict():
                inner, is_direct = node.values, False
            case ast.Call(ast.Attribute(ast.Constant() as text, method), arguments):
                inner = arguments if method in ("join", "format") else [text]
            case ast.Call(function, arguments, keywords):
                inner = [each.value for each in keywords if each.arg in ("default", "fallback", "value")]
                if _WRAPS.fullmatch(_name_of(function)):
                    inner += arguments[:1]
                elif _LOOKS_UP.fullmatch(_name_of(function)):
                    inner += [each for each in arguments[1:][-1:] if not is_secret_name(_text(each))]
                else:
                    inner += [each for each in arguments if looks_random(_text(each))]
        waiting += [(each, is_direct) for each in inner]


def _hidden(source: str, span: tuple[int, int], name: str, literal: ast.expr, is_direct: bool) -> Iterator[Found]:
    start, end = span
    if isinstance(literal, ast.Constant) and type(literal.value) is int:
        if is_password_name(name) and end - start > 3:
            yield Found(start, end, _KIND, f'"{SECRET}"')
        return
    parts = literal.values if isinstance(literal, ast.JoinedStr) else [literal]
    text = "".join(map(_text, parts))
    scheme = SCHEME.match(text)
    value = text[scheme.end() if scheme else 0 :]
    opening = _OPENING.match(source, start)
    if not opening or says_nothing(value) or value == name or not any(map(str.isalnum, value)):
        return
    is_whole = is_direct and len(parts) == 1
    # `state_keys = ["bias"]` and `key = "weights"` hold no secret.
    if looks_made_up(value) or is_credential_name(name) or (is_whole and is_secret_name(name)):
        scheme = SCHEME.match(source, opening.end(), end)
        end -= len(opening[1]) if source.endswith(opening[1], 0, end) else 1
        yield Found((scheme or opening).end(), end, _KIND, sure=True)


def _text(node: ast.AST | None) -> str:
    value = node.value if isinstance(node, ast.Constant) else None
    return value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def _name_of(node: ast.AST | None) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Subscript(container, index):
            return _text(index) or _name_of(container)
        case ast.Call(_, [first, *_]):
            return _text(first)
    return _text(node)
