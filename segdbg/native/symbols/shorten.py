"""Decoded names cut down: one form for people, one for matching."""

import re
from functools import lru_cache

_OPERATOR = r"operator ?(?:\(\)|\[\]|<=>|<<=?(?![\w:])|>>=?|->\*?|[-+*/%^&|~!=<>,]=?[-+&|]?|\"\" ?\w+)"
_CONVERSION_OR_NEW = r"operator [^()<>]{1,200}"
_TOKEN = re.compile(
    rf"\(anonymous namespace\)|\b{_OPERATOR}(?: (?=<))?|\b{_CONVERSION_OR_NEW}|->|\w+|.",
    re.DOTALL,
)
_OPENING = frozenset("<({[")
_CLOSING = frozenset(">)}]")
_QUALIFIERS = frozenset({" ", "const", "volatile", "noexcept", "mutable", "&"})
_TAG = re.compile(r" ?\[(?:abi:|clone |inlined|opt\])[^\]\[]{0,200}\]?")
_SUFFIX = re.compile(
    r"\.(?:(?:cold|warm|part|isra|constprop|lto_priv|llvm|__uniq)\.\d+|cold|warm|localalias)(?=$|\.|@)|@@?[\w.]+$"
)
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$|(?<=\w)\[[0-9a-f]{8,16}\](?=::)")
_CLANG_LAMBDA = re.compile(r"'lambda\d*'|\$_\d+")
_OUTER_SCOPE = re.compile(r"\b\w+::")
_LONGEST_KEPT_GROUP = 24


@lru_cache(maxsize=4096)
def short_name(function: str) -> str:
    """Without its return type, and with long template arguments and parameters folded to `<…>` and `(…)`."""
    pieces = _named_pieces(function)
    return "".join(_folded(piece, first=index == 0) for index, piece in enumerate(pieces)) or function


@lru_cache(maxsize=4096)
def bare_name(function: str) -> str:
    """The qualified name alone, the same whichever compiler, clone or instantiation it came from."""
    kept: list[str] = []
    for piece in _named_pieces(_CLANG_LAMBDA.sub("{lambda}", _SUFFIX.sub("", function))):
        if piece.startswith(("{lambda", "<lambda")):
            kept.append("{lambda}")
        elif piece.startswith(("{{closure", "{closure")):
            kept.append("{closure}")
        elif piece[0] == "{":
            kept.append(re.sub(r"#\d+", "", piece))
        elif piece[0] == "<" and not kept:
            kept.append(_without_inner_generics(piece))
        elif piece[0] == "<" and kept[-2:] == [":", ":"]:
            del kept[-2:]
        elif piece in _QUALIFIERS or (piece[0] in "<(" and piece != "(anonymous namespace)"):
            continue
        else:
            kept.append(piece.rstrip())
    return "".join(kept) or function


def inner_scopes(name: str, width: int) -> str:
    """Drops outer scopes from a bare name until it fits. No word is cut, so the last may still be too long."""
    if len(name) <= width:
        return name
    if name.startswith("<"):
        qualifier, *rest = _pieces(name)
        name = _OUTER_SCOPE.sub("", qualifier) + "".join(rest)
    while len(name) > width and "::" in name:
        name = name.partition("::")[2]
    return name


def _named_pieces(function: str) -> list[str]:
    """The name's words and whole bracketed groups, from after the return type to before a final `const`."""
    pieces = _pieces(_RUST_HASH.sub("", _TAG.sub("", function)))
    while pieces and pieces[-1] in _QUALIFIERS:
        pieces.pop()
    start = 0
    for index, piece in enumerate(pieces):
        if piece == " " and not pieces[index + 1].startswith(("(", " ")):
            start = index + 1
        elif piece == "(anonymous namespace)":
            start = index if index and pieces[index - 1] == " " else start
        elif piece[0] == "(" and "decltype" not in pieces[max(index - 2, 0) : index]:
            break
    return pieces[start:]


def _pieces(text: str) -> list[str]:
    pieces = []
    depth = start = 0
    for token in _TOKEN.finditer(text):
        if token[0] in _OPENING:
            depth += 1
        elif token[0] in _CLOSING and depth:
            depth -= 1
        if not depth:
            pieces.append(text[start : token.end()])
            start = token.end()
    return [*pieces, text[start:]] if depth else pieces


def _folded(piece: str, *, first: bool) -> str:
    if len(piece) <= _LONGEST_KEPT_GROUP or piece[0] not in _OPENING:
        return piece
    if piece.startswith(("{lambda", "<lambda")):
        return "{lambda}"
    if piece[0] == "<":
        return _without_inner_generics(piece) if first else "<…>"
    return "(…)" if piece[0] == "(" else piece


def _without_inner_generics(qualifier: str) -> str:
    """Rust's `<Vec<T> as Drop>` names the function, so only what is nested in it goes."""
    return "<" + "".join(piece for piece in _pieces(qualifier[1:-1]) if piece[0] != "<") + ">"
