"""Secrets that show by their shape or by what stands before them. Every search here takes linear time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from segdbg.storage.secret_names import is_password_name, is_secret_name, looks_random, may_name_a_secret, says_nothing

SECRET = "<secret>"


class Found(NamedTuple):
    start: int
    end: int
    kind: str
    replacement: str = SECRET
    sure: bool = False
    """Whether the same text is a secret wherever else it turns up."""


# These prefixes mean nothing else, so they count even in the middle of a word.
_UNMISTAKABLE_TOKENS = (
    r"gh[pousr]_[A-Za-z0-9]{20,}",  # GitHub
    r"github_pat_\w{20,}",
    r"gl(?:pat|rt|dt|ptt|cbt)-[\w.-]{16,}",  # GitLab
    r"(?:AKIA|ASIA)[A-Z0-9]{16,}",  # AWS
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"xox[abeoprs]-[\w-]{10,}|xapp-\d-[\w-]{10,}",  # Slack
    r"pypi-Ag[\w-]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{20,}",  # Stripe
    r"(?:hf|api_org)_[A-Za-z0-9]{28,}",  # Hugging Face
    r"sk-(?:ant|proj|svcacct)-[\w-]{16,}",  # Anthropic, OpenAI
    r"nvapi-[\w-]{20,}|wandb_v1_\w{20,}|dckr_pat_[\w-]{20,}|AGE-SECRET-KEY-1[A-Z0-9]{40,}",
)
_TOKENS_THAT_START_A_WORD = (
    r"(?:hf|npm|gsk|r8|dop_v1|shpat)_[A-Za-z0-9]{20,}",
    r"(?:sk|xai|pplx)-(?=[a-z_-]{0,40}[A-Z0-9]|[a-z]{20})[\w-]{20,}",
    r"dapi[0-9a-f]{32}",  # Databricks
    r"SG\.[\w-]{20,24}\.[\w-]{20,}",  # SendGrid
    r"hvs\.[\w-]{24,}",  # Vault
)
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[23][0-9A-F])|(?<=[\[\d]m))"  # also after an escape or a colour
_TOKEN = re.compile(
    "|".join(_UNMISTAKABLE_TOKENS) + f"|(?=[hngrdsxpS]){_WORD_START}(?:{'|'.join(_TOKENS_THAT_START_A_WORD)})", re.ASCII
)
_WEB_TOKEN = re.compile(r"eyJ[\w-]{8,}(\.[\w.-]{8,})?", re.ASCII)
_AFTER_A_SIGN = re.compile(
    r"(?:hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot"
    r"|conda\.anaconda\.org/t/|\b[Bb]earer +(?=[A-Za-z._~+/-]{0,19}[0-9]|[\w.~+/-]{20}))(?P<value>[\w.~+/=:-]{8,})"
    r"|(?:-u|--user)[ =]['\"]?[\w.@-]{1,64}:(?!\d+\b)(?P<password>[^\s'\"]+)"
)
_URL_CREDENTIALS = re.compile(
    r"://(?P<all>(?:[^\s/:?#\"]*:[^\s/\"]*|[^\s/?#\"]+|[^\s/:@\"]*:(?!\d+/)[^\s@\":]{1,200}))@(?=[\w\[<{$%-])"
)
_KEY_EDGE = re.compile(r"-{4,5} ?(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{4,5}")
_KEY_LINE = re.compile(r"(?:.{0,100}\s)?[A-Za-z0-9+/=]{40,}\s*|[A-Za-z0-9+/=]*\s*|(?:Proc-Type|DEK-Info|Version):.*")
_LONGEST_KEY = 16_384

_NAME_THEN_VALUE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+)
    (?: (?P<assigns> (?:\\?["']\]?)? [ \t]{0,40} (?: (?::[ ]?(?:str|bytes)[ ]?)?=(?!=)>? | :(?![:/]) ) [ \t]{0,40} )
      | (?P<listed> ["'],[ ]?(?=[bu]?["']) )
      | (?P<spaced> [ \t]+ ) )""",
    re.VERBOSE,
)
_QUOTED = re.compile(
    r"""(?:SecretStr\(|[bruf]{0,2}) (?: \\"(?P<escaped>[^\n"]*?)(?=\\"|"|$)
    | (?P<quote>"{3}|'{3}|["']) (?P<value>(?:\\.|(?!(?P=quote))[^\\\n])*) )""",
    re.VERBOSE | re.MULTILINE,
)
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Digest|Negotiate) +|[a-z][a-z0-9+]{0,20}://", re.IGNORECASE)
_BARE = re.compile(r"(?:(?![,;&][\w.-]{1,40}=|\\n|\\?[\"'`](?![A-Za-z0-9]))\S)+")
_REST_OF_LINE = re.compile(r"[^\n\"']+")
_EXPRESSION = re.compile(
    r"(?:[A-Za-z_][A-Za-z_.]{0,80}\d{0,2}[(\[]|(?:self|args|cfg|config|os|settings)\.|\$[{(A-Z]|[{\[(]\W)"
)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z_.]{0,80}(?![\w-])|[{\[(]")
_STRING_OR_COMMENT = re.compile(r"""#.*|("{3}|'{3}|["'])(?:\\.|(?!\1)[^\\])*(?:\1)?""")
_NUMBER_OR_VERSION = re.compile(r"-?\d{1,6}|0x[0-9a-f]{1,16}|\d{1,4}(?:\.\d+)+\w{0,8}")
_SIGNING_PARAMETERS = {"sig", "signature", "x-amz-signature", "x-goog-signature", "key", "code"}


def find_shapes(text: str, *, is_code: bool = False) -> Iterator[Found]:
    """In Python code, a name that is given another name (`token=token`) holds no secret."""
    for token in _TOKEN.finditer(text):
        yield Found(*token.span(), "tokens")
    for token in _WEB_TOKEN.finditer(text):
        if token[1]:
            yield Found(*token.span(), "tokens")
    for token in _AFTER_A_SIGN.finditer(text):
        yield Found(*token.span(token.lastgroup or 0), "tokens", sure=True)
    yield from _url_credentials(text)
    yield from _private_keys(text)
    if may_name_a_secret(text) or "?" in text or "&" in text:
        yield from _named_values(text, is_code)


def _url_credentials(text: str) -> Iterator[Found]:
    for url in _URL_CREDENTIALS.finditer(text):
        start, end = url.span("all")
        user, colon, _ = url["all"].partition(":")
        if url["all"] != "git":
            yield Found(start, end, "credentials in URLs")
        if colon:
            yield Found(start + len(user) + 1, end, "credentials in URLs", sure=True)


def _private_keys(text: str) -> Iterator[Found]:
    """A tail of output may begin or end in the middle of a key."""
    edges = list(_KEY_EDGE.finditer(text))
    done = 0
    for edge, following in zip(edges, [*edges[1:], None], strict=False):
        start, end = edge.span()
        if start < done:
            continue
        if edge[1] == "END":
            start -= _key_body(text[done:start].split("\n")[::-1])
        elif following and following[1] == "END" and following.start() - end < _LONGEST_KEY:
            end = following.end()
        else:
            end += _key_body(text[end : following.start() if following else None].split("\n"))
        done = end
        yield Found(start, end, "private keys", "<private key>")


def _key_body(lines: list[str]) -> int:
    """How many characters belong to the key, in lines that lead away from its one edge."""
    size = len(lines[0])
    for index, line in enumerate(lines[1:]):
        short_last_line = index == 0 and re.fullmatch(r".{0,100}\s[A-Za-z0-9+/=]+", line)
        if not (_KEY_LINE.fullmatch(line) or short_last_line):
            break
        size += len(line) + 1
    return size


def _named_values(text: str, is_code: bool) -> Iterator[Found]:
    code = _STRING_OR_COMMENT.sub(lambda literal: " " * len(literal[0]), text) if is_code else ""
    done = 0
    for head in _NAME_THEN_VALUE.finditer(text):
        name, start = head["name"], head.end()
        if start <= done or len(name) > 200 or (head["spaced"] and not name.startswith("-")):
            continue
        in_query = text[head.start() - 1 : head.start()] in ("?", "&")
        if not (_names_a_secret(name) or (in_query and name.lower() in _SIGNING_PARAMETERS)):
            continue
        if code[start : start + 1].strip() and _VARIABLE.match(text, start) and not _QUOTED.match(text, start):
            continue
        if found := _value(text, head, in_query):
            done = found.end
            if _is_secret(text[found.start : found.end], head, in_query, found.sure):
                yield found


def _names_a_secret(name: str) -> bool:
    last = name.rpartition(".")[2]  # `token.py:16` is a place, and `db.password=` a secret
    return is_secret_name(name if last == "key" else last, bare_key=True)


def _value(text: str, head: re.Match[str], in_query: bool) -> Found | None:
    start = head.end()
    if quoted := _QUOTED.match(text, start):
        start, end = quoted.span("value" if quoted["quote"] else "escaped")
        scheme = _SCHEME.match(text, start, end)
        return Found(scheme.end() if scheme else start, end, "secret values", sure=True)
    if _EXPRESSION.match(text, start) or (head["spaced"] and text.startswith("-", start)):
        return None
    scheme = _SCHEME.match(text, start)
    start = scheme.end() if scheme else start
    bare = (_REST_OF_LINE if head["name"].lower().endswith("cookie") else _BARE).match(text, start)
    if bare is None:
        return None
    value = bare[0].rstrip(",;)]}") or bare[0]
    explicit = head["name"].startswith("-") or head["name"].isupper() or in_query or bool(scheme)
    return Found(start, start + len(value), "secret values", sure=explicit)


def _is_secret(value: str, head: re.Match[str], in_query: bool, explicit: bool) -> bool:
    name = head["name"].rpartition(".")[2] if not head["name"].endswith(".key") else head["name"]
    if says_nothing(value) or value == name or (head["spaced"] and value.endswith(".py")):
        return False
    if head["listed"] and not (name.startswith("-") or looks_random(value)):  # a list of names, or a name and a default
        return False
    if is_password_name(name) or in_query or name.startswith("-"):
        return True
    if not is_secret_name(name):
        return looks_random(value)
    if explicit:
        return True
    is_prose = ":" in (head["assigns"] or "") and value.isalpha() and len(value) < 12  # "unexpected token: else"
    return not (is_prose or _NUMBER_OR_VERSION.fullmatch(value) or len(value) < 3)
