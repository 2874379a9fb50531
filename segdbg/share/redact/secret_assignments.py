"""Values that a name gives away as secret: `--api-key x`, `TOKEN=x`, `"password": "x"`. It takes linear time."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from segdbg.share.redact.own_words import is_own_word
from segdbg.share.redact.secret_names import (
    is_credential_name,
    is_password_name,
    is_secret_name,
    looks_made_up,
    looks_random,
    may_be_listed_secret,
    says_nothing,
)
from segdbg.share.redact.secret_values import SCHEME
from segdbg.share.redact.spans import SECRET, Found

_NAME_THEN_VALUE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+)
    (?: ["']? ,? \s{1,40} ["']?value["']? (?=[:=]) )?  # `name: DB_PASSWORD`, then `value: x`
    (?: (?P<assigns> (?:\\{0,3}["']\]?)? [ \t]{0,200}
                     (?: (?::[ ]?(?:(?:Optional\[|Secret)?(?i:str|bytes)\]?(?:[ ]\|[ ]None)?[ ]?)?|\?)?=(?!=)>?
                       | :(?![:/]) )
                     (?: [ \t]{0,4} (?:[|>]-?)? \n [ \t]{1,40} (?:-[ ])? (?=\S{1,500}$|["']) | [ \t]{0,200} )
                 | [ \t]{1,200} (?: \.{3,80} | [|│┃] | -> ) [ \t]{1,200}  # a table
                 | > (?=[^<\n]{1,500}</) )  # XML
      | (?P<listed> ["'],\s{0,80}(?=[bu]?["']) )
      | (?P<spaced> [ \t]+(?P<says>(?:is|was)(?:[ ]now)?:?[ ])? ) )""",
    re.VERBOSE | re.MULTILINE,
)
_QUOTED = re.compile(
    r"""(?:Secret\w{0,5}\(|\$)?[bruf]{0,2}
    (?: \\{1,3}["'] (?P<in_json>[^\n"']*?) (?=\\{0,3}["']|$)
      | (?P<triple>"{3}|'{3}) (?P<long>(?:(?!(?P=triple))[\s\S])*)
      | (?P<quote>["']) (?P<short>(?:\\.|(?!(?P=quote))[^\\\n])*) )""",
    re.VERBOSE | re.MULTILINE,
)
_ANY_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9-]{1,30} +(?=\S)")
_PARAMETERS = re.compile(r"""\w{1,40}=(?:"[^"\n]*"|[^\s,"']+)(?:, ?\w{1,40}=(?:"[^"\n]*"|[^\s,"']+))+""")
_YAML_LIST = re.compile(r":(?:\n[ \t]{0,40}- \S{1,500}$)+", re.MULTILINE)
_TALL_LIST = re.compile(r"""[\[(](?=[^\])\n]{0,500}\n)(?:[\s│]{0,200}b?(?:'[^'\n]{0,500}'|"[^"\n]{0,500}"),?)+""")
_ITEM = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|- ([^\s'"]+)""")
_BRACED = re.compile(r"\{([^\s{}'\"]{1,200})\}(?=;|$)")  # ODBC
_BARE = re.compile(r"(?:(?![,;&][\w.-]{1,40}=|\\n|</|\\?[\"'`](?![A-Za-z0-9]))\S)+")
_COOKIES = re.compile(r"[\w.-]{1,100}=[^\n\"']+")
_WORD = re.compile(r"[\w+/=-]{1,500}")
_TOLD = re.compile(r"""["'`]?([^\s"'`]{3,500}?)[.,;]?(?![^\s"'`])""")
_STATE = re.compile(r"[a-z-]+(?:ed|ing|ly|ble)|(?:in|un|non-?)[a-z]+|weak|correct|mandatory|optional|[~/][\w./-]*")
_SHELL_VARIABLE = re.compile(r"\$[{(]|\$[A-Z_]{1,80}\b")
_EXPRESSION = re.compile(r"[A-Za-z_][A-Za-z_.]{0,80}[(\[]|(?:self|args|cfg|config|os|settings)\.|[{\[(]\W")
_FIELD = re.compile(r"\{[A-Za-z_][^{}]{0,80}\}")  # of an f-string, whose value is not in the code
_OPTION = re.compile(r"--|-\w?(?!\S)")
_STRING_OR_COMMENT = re.compile(r"""#.*|("{3}|'{3}|["'])(?P<body>(?:\\[\s\S]|(?!\1)[^\\])*)(?:\1)?""")
_NUMBER_OR_VERSION = re.compile(r"-?\d{1,6}|0x[0-9a-f]{1,16}|\d{1,4}(?:\.\d+)+\w{0,8}")
_SIGNING_PARAMETERS = {"sig", "signature", "x-amz-signature", "x-goog-signature", "key", "code"}
_KIND = "secret values"


class _Name:
    """What stands before a value."""

    def __init__(self, found: re.Match[str]) -> None:
        whole = found["name"]
        # `token.py:16` is a place, while `db.password=` and `api.key=` name secrets.
        self.text = whole if whole.endswith((".key", ".pass")) else whole.rpartition(".")[2]
        if whole == "PWD" and found.string.endswith(";", 0, found.start()):  # ODBC's, and not the shell's
            self.text = "pwd"
        before = found.string[max(found.start() - 8, 0) : found.start()]
        if whole.lower() == "key" and before.lower().endswith(("api ", "access ", "secret ", "private ", "license ")):
            self.text = "api_key"
        self.assigns, self.listed = found["assigns"] or "", bool(found["listed"])
        self.is_option = whole.startswith("-")
        self.in_prose = bool(found["spaced"]) and not self.is_option and not before.endswith(("setenv ", "ENV "))
        self.is_told = bool(found["says"])
        self.in_query = found.string.endswith(("?", "&"), 0, found.start())
        self.is_setting = self.is_option or self.in_query or (whole.isupper() and self.assigns == "=")

    def may_be_secret(self) -> bool:
        signs = self.in_query and self.text.lower() in _SIGNING_PARAMETERS
        return signs or (len(self.text) < 200 and is_secret_name(self.text, bare_key=True))


def find_assigned(text: str, *, is_code: bool) -> Iterator[Found]:
    """In Python code only a literal can be a secret, and hiding it leaves the code valid."""
    literals = [each.span("body" if each[1] else 0) for each in _STRING_OR_COMMENT.finditer(text)] if is_code else []
    done = 0
    for head in _NAME_THEN_VALUE.finditer(text):
        name, start = _Name(head), head.end()
        if start <= done or not name.may_be_secret():
            continue
        if not is_code and is_credential_name(name.text) and (items := _items(text, head)):
            done = items[-1].end
            yield from items
            continue
        index = bisect_right(literals, (start, len(text) + 1))
        literal_end = literals[index - 1][1] if index and start <= literals[index - 1][1] else None
        is_quoted_password = is_password_name(name.text) and _QUOTED.match(text, start) and not is_code
        if (name.in_prose and not is_quoted_password) or (
            is_code and literal_end is None and not _QUOTED.match(text, start)
        ):
            found = _word(text, start, name, as_code=is_code and literal_end is None)
        else:
            found = _value(text, start, len(text) if literal_end is None else literal_end, name)
            if found and literal_end and _FIELD.search(text, start, found.end + 1):
                done, found = found.end, None
        if found:
            done = found.end
            if _is_secret(text[found.start : found.end], name, found.sure):
                yield found


def _items(text: str, head: re.Match[str]) -> list[Found]:
    """A list with one item on each line, as pprint, rich and YAML write it."""
    block = _YAML_LIST.match(text, head.end("name")) or _TALL_LIST.match(text, head.end())
    items = _ITEM.finditer(text, *block.span()) if block else ()
    return [Found(*item.span(item.lastindex or 0), _KIND) for item in items]


def _word(text: str, start: int, name: _Name, *, as_code: bool) -> Found | None:
    """Where most values are ordinary words or variables, one must look like a secret by itself."""
    if name.is_told and not as_code and (told := _TOLD.match(text, start)) and _is_told_secret(told[1], name):
        return Found(*told.span(1), _KIND)
    word = _WORD.match(text, start)
    if word is None:
        return None
    is_pin = as_code and is_password_name(name.text) and word[0].isdigit() and len(word[0]) > 3
    if is_pin or (looks_random(word[0]) and not text.startswith(("(", "["), word.end())):
        return Found(*word.span(), _KIND, f'"{SECRET}"' if as_code else SECRET)
    return None


def _is_told_secret(value: str, name: _Name) -> bool:
    """For "the password is x", where x may also be `wrong`."""
    if says_nothing(value) or _NUMBER_OR_VERSION.fullmatch(value) or not is_secret_name(name.text):
        return is_password_name(name.text) and value.isdigit() and len(value) > 3
    is_credential = is_credential_name(name.text)
    if value.isalpha():
        return is_credential and not (_STATE.fullmatch(value.lower()) or is_own_word(value))
    return looks_made_up(value) or (is_credential and not _STATE.fullmatch(value))


def _value(text: str, start: int, limit: int, name: _Name) -> Found | None:
    if quoted := _QUOTED.match(text, start, limit):
        start, end = quoted.span(quoted.lastgroup or 0)
        scheme = SCHEME.match(text, start, end)
        return Found(scheme.end() if scheme else start, end, _KIND, sure=True)
    if braced := _BRACED.match(text, start, limit):
        return Found(*braced.span(1), _KIND) if re.search(r"\W|\d", braced[1]) else None
    if _SHELL_VARIABLE.match(text, start) or (not name.is_setting and _EXPRESSION.match(text, start)):
        return None
    if not name.assigns and _OPTION.match(text, start):
        return None
    scheme = SCHEME.match(text, start, limit)
    if name.text.lower().endswith("authorization"):
        scheme = _ANY_SCHEME.match(text, start, limit)
        scheme = None if scheme and looks_random(scheme[0].strip()) else scheme
    start = scheme.end() if scheme else start
    bare = (_COOKIES if name.text.lower() in ("cookie", "set-cookie") else _BARE).match(text, start, limit)
    bare = (scheme and _PARAMETERS.match(text, start, limit)) or bare
    if bare is None:
        return None
    value = bare[0].rstrip(",;)]}") or bare[0]
    return Found(start, start + len(value), _KIND, sure=name.is_setting or bool(scheme))


def _is_secret(value: str, name: _Name, sure: bool) -> bool:
    if says_nothing(value) or value == name.text or (not name.assigns and value.endswith(".py")):
        return False
    if name.listed and not name.is_option:  # it may be a list of names
        return may_be_listed_secret(name.text, value)
    if is_password_name(name.text) or name.is_setting or looks_random(value):
        return True
    if not is_secret_name(name.text):
        return name.text.lower() == "pass" and looks_made_up(value)
    # In a message such as "unexpected token: else", the word after the colon is no secret.
    is_sentence = ":" in name.assigns and name.text.isalpha() and value.isalpha() and len(value) < 12
    return sure or not (is_sentence or _NUMBER_OR_VERSION.fullmatch(value) or len(value) < 3)
