"""Which names say that their value is a secret, and which values cannot be one."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ENDINGS = (
    "password", "passwords", "passwd", "passphrase", "secret", "secrets", "token", "credential", "credentials",
    "apikey", "accesskey", "secretkey", "privatekey", "authkey", "authorization", "cookie", "cookies", "webhook",
)  # fmt: skip
_WHOLE_WORDS = {"pass", "pw", "pwd", "auth", "creds", "dsn", "pat", "jwt", "sas", "bearer"}
# Last words that make a name a setting about a secret: TOKEN_FILE, SSH_AUTH_SOCK, pad_token_id.
_ABOUT_A_SECRET = {
    "file", "path", "dir", "sock", "type", "len", "length", "size", "count", "limit", "index", "idx", "ids", "enabled",
    "method", "mode", "timeout", "ttl", "expiry", "stdin", "name", "budget", "required", "t",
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
_SWITCHES = {"no", "use", "skip", "disable", "enable", "with", "without", "has", "is", "ask"}
_EMPTY_VALUES = {"true", "false", "none", "null", "nil", "yes", "no", "on", "off", "auto", "0", "1", "str", "bytes"}
_PLACEHOLDER = re.compile(r"<[\w. ]+>|\{[\w.]*\}|%s|[*.…]*")


@lru_cache(maxsize=4096)
def is_secret_name(name: str, *, bare_key: bool = False) -> bool:
    """For a variable, an option or a key. `key` or `pass` alone counts only with `bare_key`: in code it rarely is."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in _ABOUT_A_SECRET or name in ("PWD", "OLDPWD"):
        return False
    if name.startswith("-") and words[0] in _SWITCHES and words[-1] != "token":
        return False
    if words[-2:] == ["connection", "string"]:
        return True
    for index, word in enumerate(words):
        if index and words[index - 1] in _PLAIN_BEFORE.get(word, ()):
            continue
        if word in ("key", "keys", "pass") and len(words) == 1:
            return bare_key
        if word.endswith(_ENDINGS) or word in _WHOLE_WORDS or (index and word in ("key", "keys")):
            return True
    return False


def is_password_name(name: str) -> bool:
    """People choose passwords, so under such a name even a word or a short number is a secret."""
    return name.lower().endswith(("password", "passwd", "passphrase", "secret", "_pass", "_pwd"))


def says_nothing(value: str) -> bool:
    """Whether the value is only a switch's setting or a placeholder, and so is no secret."""
    return value.lower() in _EMPTY_VALUES or bool(_PLACEHOLDER.fullmatch(value))


def looks_random(value: str) -> bool:
    plain = re.fullmatch(r"[A-Za-z0-9+/=_-]{16,}", value) and not value.startswith(("0x", "/", "_Z"))
    return bool(plain and len(re.findall(r"[A-Za-z]\d", value)) >= 3)
