"""Which names say that their value is a secret, and which values cannot be one."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ENDINGS = (
    "password", "passwords", "passwd", "passphrase", "secret", "secrets", "token", "credential", "credentials",
    "apikey", "accesskey", "secretkey", "privatekey", "authkey", "authorization", "cookie", "cookies", "webhook",
    "passcode", "pswd", "passwort", "sessionid", "sessid", "mnemonic", "apitokens", "connstr", "githubpat", "gitlabpat",
)  # fmt: skip
_WHOLE_WORDS = {
    "pass",
    "pw",
    "pwd",
    "auth",
    "creds",
    "dsn",
    "pat",
    "jwt",
    "sas",
    "bearer",
    "cred",
    "psw",
    "psk",
    "otp",
    "salt",
}
# SSHPASS and OPENAIKEY are two words with nothing between them. These are one.
_GLUED = re.compile(r"(.{2,})(pass|key|pwd|pw|auth)")
_NOT_GLUED = re.compile(
    r"(?:by|com|encom|sur|over|under|tres|ask|band|sub|pre|post)pass"
    r"|(?:mon|don|tur|hoc|joc|whis|hot|pub|sub|hash|get|set|has|by|row|col|map|reg|item|field|cmpto|h|p|d)key"
    r"|(?:get|old|no|x)(?:pass|pwd|pw|auth)"
)
_CREDENTIAL = re.compile(r"api|auth|cred|access|secret|pass|pw|private|licen[sc]e|bearer", re.IGNORECASE)
# Last words that make a name a setting about a secret: TOKEN_FILE, SSH_AUTH_SOCK, pad_token_id.
_ABOUT_A_SECRET = {
    "file", "path", "dir", "sock", "type", "len", "length", "size", "count", "limit", "index", "idx", "ids", "enabled",
    "method", "mode", "timeout", "ttl", "expiry", "stdin", "name", "budget", "required", "t",
    "env", "var", "prompt", "column", "col", "field",
}  # fmt: skip
# In numerical code, most tokens and keys are not credentials.
_PLAIN_BEFORE = {
    "token": {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "next", "last", "first", "max", "min", "per", "stop"},
    "key": {
        "sort", "cache", "dispatch", "primary", "foreign", "dict", "index", "group", "partition", "label", "text",
        "input", "output", "public", "rng", "prng", "num", "past", "tls", "tss", "thread", "missing", "unexpected",
    },
    "pass": {"forward", "backward", "first", "second", "single", "multi", "one", "two", "low", "high", "render"},
}  # fmt: skip
_PAIRS = {"connection string", "conn str", "api tokens", "access tokens", "auth tokens", "session id"}
_SWITCHES = {"no", "use", "skip", "disable", "enable", "with", "without", "has", "is", "ask"}
_EMPTY_VALUES = {"true", "false", "none", "null", "nil", "yes", "no", "on", "off", "auto", "0", "1", "str", "bytes"}
_PLACEHOLDER = re.compile(r"<[\w. ]+>|\{[\w.]*\}|%s|[A-Za-z ]+: ?|[*.…]*")
_MADE_UP = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?![a-z0-9]*_[a-z0-9_]*$|0x|[a-z]+\d$)[^\s./:,]{8,200}")
_TOKENIZERS_TOKEN = re.compile(r"\[[A-Z]{3,6}\]|</?\w{1,20}>|<\|\w{1,30}\|>|(?:##|[▁Ġ])[^\W\d]{0,20}")


@lru_cache(maxsize=4096)
def is_secret_name(name: str, *, bare_key: bool = False) -> bool:
    """For a variable, an option or a key. `key` or `pass` alone counts only with `bare_key`: in code it rarely is."""
    words = [part for word in _WORD.findall(name) for part in _unglued(word.lower())]
    if not words or words[-1] in _ABOUT_A_SECRET or name in ("PWD", "OLDPWD", "XDG_SESSION_ID"):
        return False
    if name.startswith("-") and words[0] in _SWITCHES and words[-1] != "token":
        return False
    if " ".join(words[-2:]) in _PAIRS:
        return True
    for index, word in enumerate(words):
        if index and words[index - 1] in _PLAIN_BEFORE.get(word, ()):
            continue
        if word in ("key", "keys", "pass") and len(words) == 1:
            return bare_key
        if word.endswith(_ENDINGS) or word in _WHOLE_WORDS or (index and word in ("key", "keys")):
            return True
    return False


def _unglued(word: str) -> tuple[str, ...]:
    glued = None if _NOT_GLUED.fullmatch(word) else _GLUED.fullmatch(word)
    return glued.groups() if glued else (word,)


def is_credential_name(name: str) -> bool:
    """A secret's name that cannot be meant for a dictionary's key or a parser's token."""
    is_constant = name.isupper() and name.endswith(("TOKEN", "KEY"))
    return len(name) < 200 and is_secret_name(name) and (is_constant or bool(_CREDENTIAL.search(name)))


def may_be_listed_secret(name: str, value: str) -> bool:
    """For `(name, value)`, which may also be two names in a list."""
    if not value or looks_random(value):
        return bool(value)
    is_a_name = re.fullmatch(r"[a-z_-]+|[A-Z_]+|[A-Z][a-z]+(?:-[A-Z][a-z]+)*", value)
    return is_credential_name(name) and (not is_a_name or ("-" in name and "-" not in value))


def is_password_name(name: str) -> bool:
    """People choose passwords, so under such a name even a word or a short number is a secret."""
    endings = ("password", "passwd", "passphrase", "passcode", "secret", "pass", "pwd", "pw")
    return name.lower().endswith(endings) and is_secret_name(name)


def says_nothing(value: str) -> bool:
    """Whether the value is only a switch's setting or a placeholder, and so is no secret."""
    return value.lower() in _EMPTY_VALUES or bool(_PLACEHOLDER.fullmatch(value) or _TOKENIZERS_TOKEN.fullmatch(value))


def looks_made_up(value: str) -> bool:
    """Like a password, and not like the key of a dictionary such as `layer1.bias` or `conv1_weight`."""
    return looks_random(value) or bool(_MADE_UP.fullmatch(value))


def looks_random(value: str) -> bool:
    plain = re.fullmatch(r"[A-Za-z0-9+/=_-]{16,}", value) and not value.startswith(("0x", "/", "_Z"))
    return bool(plain and len(re.findall(r"[A-Za-z]\d", value)) >= 3)
