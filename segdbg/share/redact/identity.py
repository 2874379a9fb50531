"""The home folder, the user's name and the host's name in a report's text.

A name that is also an everyday word, such as `root` or `test`, is hidden only where the text around it makes it a name.
"""

import re
from collections.abc import Iterable, Iterator

from segdbg.model.report import Report
from segdbg.share.redact.spans import Found

USER = "<user>"
HOST = "<host>"

EVERYDAY_WORDS = frozenset(
    """
    admin alpine android api app apps arch base bin build builder cache centos ci client cloud cluster code compute
    conda core cpu cuda daemon data debian debug default demo desktop dev developer device docker env fedora file git
    gpu guest head home host job jupyter kernel lab laptop lib linux local localhost log login mac main mark master max
    min model native nobody node notebook nvidia operator pod process python root run runner sandbox secret server
    service set share site spark src student sys system test tester testing tests thread tmp train trainer ubuntu
    unknown user users usr var venv web will work worker workspace www
    an as at be by do go id if in io is it me my no of on or os pc py so to up
    """.split()  # noqa: SIM905
)
_SYSTEM_FOLDERS = {"", "/bin", "/dev", "/usr", "/usr/bin", "/usr/sbin", "/sbin", "/var", "/opt", "/tmp", "/home"}
_MOST_NAMES = 16

_AFTER_AN_ESCAPE = r"(?<=\\[nrt])|(?<=%2F)|(?<=%40)|(?<=[\[\d]m)"
_PATH_START = rf"(?:(?<![\w.~>-])|(?<=-[IL])|{_AFTER_AN_ESCAPE})"
_NAME_END = r"(?![\w-]|\.\w)"
_ANY_HOME = re.compile(r"(?:/home\d?/|/Users/|:\\{1,2}Users\\{1,2})(?!Shared\b)(\w[\w.@-]{0,63})")
_AS_A_USER = (
    r"(?:(?:/(?:users?|u|scratch|people|homes?|media)/|~|pytest-of-|torchinductor_|uid=\d{1,10}\(|\bas )"
    r"|(?:user(?:[ _-]?name)?|logname|login|owner|whoami|account)['\"]?[ ]{0,4}[=: ][ ]{0,4}['\"]?)"
)
_AS_A_HOST = r"(?:@|://|(?:host(?:[ _-]?name)?|node(?:name|list)?|addr)['\"]?[ ]{0,8}[=: ][ ]{0,4}['\"]?)"
_HOST_VARIABLES = ("HOSTNAME", "HOST", "MASTER_ADDR", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST", "SLURM_JOB_NODELIST")
_LOOPBACK = ("localhost", "127", "::1", "0", "")  # by the part before the first dot
_LONGEST_IDENTIFIER = 200


class Identity:
    def __init__(self, report: Report, texts: Iterable[str]) -> None:
        private = report.private
        homes = {private.home.rstrip("/")} - _SYSTEM_FOLDERS if private and private.home else set()
        users = [private.user] if private and private.user else []
        users += [home.rpartition("/")[2] for home in homes]  # in a container, the account is often another one
        if report.kind == "log" or not homes:  # then only the paths tell whose job it was
            users += sorted({found[1] for text in texts for found in _ANY_HOME.finditer(text)})
        named = {report.process.host, *map(report.environment.variables.get, _HOST_VARIABLES)}
        hosts = {host for host in named if host and host.partition(".")[0] not in _LOOPBACK}

        packages = (*report.environment.packages, *(module.package or "" for module in report.modules))
        self._everyday = EVERYDAY_WORDS | {package.lower() for package in packages}
        functions = {frame.function or "" for frame in report.all_frames}
        self._identifiers = {word for function in functions for word in re.findall(r"\w+", function)}
        self._searches = [
            *((_home_pattern(home), "home folder", "~") for home in homes),
            *((self._user_pattern(user), "user name", USER) for user in set(users[:_MOST_NAMES]) if user),
            *((self._host_pattern(host), "host name", HOST) for host in hosts),
        ]

    def find(self, text: str) -> Iterator[Found]:
        for home in _ANY_HOME.finditer(text):
            yield Found(*home.span(1), "user name", USER)
        lower = text.lower()
        for (needle, pattern), kind, replacement in self._searches:
            for found in pattern.finditer(text) if needle.lower() in lower else ():
                start, end = found.span(found.lastindex or 0)
                if not self._is_in_a_symbol(text, start, end):
                    yield Found(start, end, kind, replacement)

    def _is_in_a_symbol(self, text: str, start: int, end: int) -> bool:
        """For a user called `kai`, the function `kai_run_matmul` is still evidence."""
        if text[start] == "/":
            return False
        if text.endswith("::", 0, start) or text.startswith("::", end):
            return True
        before = re.split(r"\W", text[max(start - _LONGEST_IDENTIFIER, 0) : start])[-1]
        after = re.split(r"\W", text[end : end + _LONGEST_IDENTIFIER])[0]
        return bool(before or after) and before + text[start:end] + after in self._identifiers

    def _is_everyday(self, name: str) -> bool:
        return len(name) < 2 or name.isdigit() or name.lower() in self._everyday

    def _user_pattern(self, user: str) -> tuple[str, re.Pattern[str]]:
        name = re.escape(user)
        if self._is_everyday(user):
            pattern = rf"{_AS_A_USER}({name}){_NAME_END}|(?<![\w./-])({name})@(?=[\w<])(?!plt|GLIBC)"
        else:
            pattern = _anywhere(name, len(user))
        return user, re.compile(pattern, re.IGNORECASE)

    def _host_pattern(self, host: str) -> tuple[str, re.Pattern[str]]:
        short, _, domain = (host, "", "") if re.fullmatch(r"[\d.]+", host) else host.partition(".")
        name = re.escape(short)
        if self._is_everyday(short):
            pattern = rf"{_AS_A_HOST}({name}){_NAME_END}|\[({name}):\d|\b({name}):\d+:\d+"
        else:
            pattern = _anywhere(rf"{name}(?:(?:\.[a-z][a-z0-9-]{{0,62}}){{2,8}})?", len(short))
        if "." in domain:  # other hosts in the domain would reveal the same organisation
            return "", re.compile(rf"(?<![\w-])((?:[\w-]{{1,63}}\.)?{re.escape(domain)})|{pattern}", re.IGNORECASE)
        return short, re.compile(rf"({re.escape(host)})|{pattern}" if domain else pattern, re.IGNORECASE)


def _anywhere(name: str, length: int) -> str:
    """A short name may be part of another word by chance, or of an address. A long one is not."""
    if length == 2:
        return rf"(?<![\w.%<\\-])(?-i:({name})){_NAME_END}"
    return f"({name})" if length >= 10 else rf"(?:(?<![A-Za-z0-9])|{_AFTER_AN_ESCAPE})({name})(?![A-Za-z0-9])"


def _home_pattern(home: str) -> tuple[str, re.Pattern[str]]:
    start = _PATH_START if home.count("/") == 1 or _ANY_HOME.fullmatch(home) else ""
    return home, re.compile(f"{start}{re.escape(home)}{_NAME_END}")
