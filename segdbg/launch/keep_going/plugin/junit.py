"""Errors for the JUnit XML, from crashes that came before pytest could write it, or after it had."""

from __future__ import annotations

import contextlib
import os
import re
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, parse

from .journal import Death

_NO_RESULTS = "\n\npytest could not finish its session, so this file has no results of tests."
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def add_errors(path: str, deaths: list[Death], *, is_written: bool) -> None:
    """Unless this session has written the file, it is an earlier run's, and is replaced."""
    root, remark = Element("testsuites"), _NO_RESULTS
    SubElement(root, "testsuite", name="pytest", errors="0", failures="0", skipped="0", tests="0", time="0")
    if is_written:
        with contextlib.suppress(ParseError, FileNotFoundError):
            root, remark = parse(path).getroot(), ""
    suite = next(root.iter("testsuite"))
    for death in deaths:
        case = SubElement(suite, "testcase", classname="pytest", name="crash", time="0")
        SubElement(case, "error", message=_escaped(death.headline)).text = _escaped(death.text) + remark
    for count in ("tests", "errors"):
        suite.set(count, str(int(suite.get(count, "0")) + len(deaths)))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _escaped(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
