"""Secrets that show by their shape or by what stands before them. Every search here takes linear time."""

import re
from collections.abc import Iterator

from segdbg.share.redact.secret_assignments import find_assigned
from segdbg.share.redact.secret_commands import find_in_commands
from segdbg.share.redact.secret_names import says_nothing
from segdbg.share.redact.spans import Found
from segdbg.share.redact.urls import find_through_escapes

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
)
# A password may hold any character, so it runs to the last @. A port before a web path or a query is no password.
_NO_PORT = r"(?!\d{1,5}(?:/[\w./-]{0,200})?\?\w{1,40}=|\d{1,5}/(?:[^\s@]{0,200}/)?@)"
_URL_CREDENTIALS = re.compile(
    r"(?:(?P<web>https?|wss?)|(?<!http)(?<!https)(?<!ws)(?<!wss))://(?!\[)"
    rf"(?P<all>[^\s/:?#\"]{{0,200}}:{_NO_PORT}(?(web)(?!\d{{1,5}}/))(?:(?!://)[^\s\"]){{0,2000}}|[^\s/?#\"]+)"
    r"@(?=[\w\[<{$%/-])"
)
# With no scheme, as a proxy, Go's MySQL driver and Oracle take them. A version, a digest or `plt` is no host.
_BARE_CREDENTIALS = re.compile(
    r"(?<![\w.%+:/\\@-])(?P<all>(?:(?!\d\d?:)\w[\w.%+\\-]{0,63}(?:@[\w.-]{1,63}(?=:\D))?|(?<!\S)(?=:))(?::(?![:/])|/(?=[^\s/@]{1,100}@[\w.-]{1,100}(?::\d+)?/\w))"
    r"(?P<password>[^\s'\"]{1,100}))@(?!(?i:plt|got\w*|sha\d+|tpoff|latest)\b|[A-Z]+_[A-Z\d]|v?\d+(?!\d|(?:\.\d+){3}))\w"
)
_NO_PASSWORD = re.compile(r"(?i:mailto|sip|e?-?mail|to|from|cc|author|contact):.*|.*\.(?:py|c|cc|cpp|h|rs):\d+.*")
_EMAIL = re.compile(
    r"(?:(?<![\w.+\\-])|(?<=\\[nrt]))(?!git@)(?P<name>\w[\w.+-]{0,63})(?:@|%40)(?!(?:self|np|torch)\.)(?:[\w-]{1,63}\.){1,8}"
    r"(?i:com|org|net|edu|gov|mil|int|info|biz|dev|app|xyz|tech|cloud|email|online|site|name|pro|example|test|local|internal"
    r"|corp|(?!so|py|mt)[a-z]{2})(?![\w(-]|\.\w)"
)
# A long value or line is stored cut short, perhaps before the @.
_URL_CUT_SHORT = re.compile(r"://[^\s/:?#\"@]{0,200}:(?!\d+\b)([^\s/@\"']{1,500}?)['\"]?(?:\.\.\.|…)")
_KEY_EDGE = re.compile(r"-{4,5} ?(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{4,5}")
_KEY_LINE = re.compile(r"(?:.{0,100}\s)?[A-Za-z0-9+/=]{40,}\s*|[A-Za-z0-9+/=]*\s*|(?:Proc-Type|DEK-Info|Version):.*")
_LONGEST_KEY = 16_384


def find_shapes(text: str) -> Iterator[Found]:
    yield from _find_as_written(text)
    yield from find_through_escapes(text, _find_as_written)


def _find_as_written(text: str) -> Iterator[Found]:
    yield from find_by_shape(text)
    yield from find_assigned(text, is_code=False)


def find_by_shape(text: str) -> Iterator[Found]:
    for token in _TOKEN.finditer(text):
        yield Found(*token.span(), "tokens")
    for token in _WEB_TOKEN.finditer(text):
        if token[1]:
            yield Found(*token.span(), "tokens")
    for token in _AFTER_A_SIGN.finditer(text):
        yield Found(*token.span(token.lastgroup or 0), "tokens", sure=True)
    credentials = [*_url_credentials(text), *(_bare_credentials(text) if "@" in text else ())]
    yield from credentials
    hosts = {found.end for found in credentials}
    for address in _EMAIL.finditer(text) if "@" in text or "%40" in text else ():
        if address.end("name") not in hosts:
            yield Found(*address.span(), "e-mail addresses", "<email>")
    yield from _private_keys(text)
    yield from find_in_commands(text)


def _bare_credentials(text: str) -> Iterator[Found]:
    for found in _BARE_CREDENTIALS.finditer(text):
        if not (_NO_PASSWORD.fullmatch(found["all"]) or says_nothing(found["password"])):
            yield Found(*found.span("all"), "credentials in URLs")
            yield Found(*found.span("password"), "credentials in URLs", sure=True)


def _url_credentials(text: str) -> Iterator[Found]:
    for url in _URL_CUT_SHORT.finditer(text):
        yield Found(*url.span(1), "credentials in URLs")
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
    """The length of a key with only a BEGIN or only an END line. `lines` start there and lead into the key."""
    size = len(lines[0])
    for index, line in enumerate(lines[1:]):
        short_last_line = index == 0 and re.fullmatch(r".{0,100}\s[A-Za-z0-9+/=]+", line)
        if not (_KEY_LINE.fullmatch(line) or short_last_line):
            break
        size += len(line) + 1
    return size
