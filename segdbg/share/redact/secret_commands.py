"""Secrets that only the command or statement around them gives away: `sshpass -p x`, `IDENTIFIED BY 'x'`."""

import re
from collections.abc import Iterator

from segdbg.share.redact.secret_names import says_nothing
from segdbg.share.redact.spans import Found

_VALUE = r"""(?:'(?P<single>[^'\n]{1,200})'|"(?P<double>[^"\n]{1,200})"|(?P<bare>(?![-$])[^\s'"]+))"""
_OTHER_ARGUMENTS = r"(?: [^\s|;&]{1,100}){0,12}? "
_BEFORE_A_SECRET = (
    r"sshpass -p ?",
    rf"(?:(?:docker|podman|helm registry|oras|az|oc|cf) login|mongo(?:sh|dump|restore)?|twine){_OTHER_ARGUMENTS}-p[ =]",
    rf"(?:mysql(?:dump|admin)?|mariadb|7za?){_OTHER_ARGUMENTS}-p",
    rf"(?:sqlcmd|ipmitool|zip|unzip|mosquitto_[ps]ub){_OTHER_ARGUMENTS}-P ",
    rf"redis-cli{_OTHER_ARGUMENTS}-a ",
    rf"ldap(?:search|add|modify){_OTHER_ARGUMENTS}-w ",
    r"(?:wandb|vault) login (?:--\w{1,20} )?(?=\S{0,40}\d)",
    r"(?:config|configure)(?: set)? [\w./:-]{0,80}(?i:password|token|secret|secret_access_key|api[_-]?key) ",
    r"(?:machine \S{1,100}\s{1,20})login \S{1,100}\s{1,20}password ",  # .netrc
    r"(?i:identified by|(?:user|role) \S{1,80} (?:with )?(?:login |encrypted )?password) (?=['\"])",
    r"pass(?:in|out)? pass:",  # openssl
    r"echo (?:-n )?(?=[^|\n]{1,200}\| ?(?:sudo -S|[^|\n]{0,200}--(?:password-stdin|with-token)))",
)
_COMMAND = re.compile(rf"\b(?:{'|'.join(_BEFORE_A_SECRET)}){_VALUE}")
_USER_AND_PASSWORD = re.compile(
    r"(?:-[uU] ?|--(?:proxy-)?user[ =])['\"]?[\w.@\\-]{1,64}(?<!\.py)[:%](?!\d+\b|//|\$)(?P<password>[^\s'\"]+)"
)


def find_in_commands(text: str) -> Iterator[Found]:
    for found in (*_COMMAND.finditer(text), *_USER_AND_PASSWORD.finditer(text)):
        if not says_nothing(found[found.lastgroup or 0]):
            yield Found(*found.span(found.lastgroup or 0), "secret arguments", sure=True)
