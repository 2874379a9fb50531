"""What a bisection found: the window of bad releases, and each release that was tried."""

from itertools import groupby

from segdbg.model.investigation import Release, Window
from segdbg.render.investigation_lines import NOT_REPRODUCED
from segdbg.render.lines import WIDTH, Line, Span, clean, counted, wrap
from segdbg.render.verdict import ROOM, labelled

_STYLES = {"good": "green", "bad": "red"}


def window_lines(window: Window) -> list[Line]:
    lines = [[Span(text, "bold red")] for text in wrap(window.crash or NOT_REPRODUCED, WIDTH)] + [[]]
    tried = {release.version: release for release in window.tried}
    if window.first_bad:
        span = window.first_bad + f" to {window.last_bad}" * (window.last_bad != window.first_bad)
        lines += labelled("Bad", wrap(f"{window.package} {span}. {window.installed} is installed", ROOM))
        for label, version, side in (
            ("Fixed in", window.first_fixed, "newer"),
            ("Last good", window.last_good, "older"),
        ):
            lines += labelled(label, [clean(version or f"no {side} release was seen to work")])
            if (edge := tried.get(version or "")) and edge.command:
                lines += labelled("", _edit_lines(edge.patch)) if edge.patch else []
                lines += labelled("", [clean(edge.command)], "bold green")
        lines.append([])
    # An old package has dozens of releases without a wheel, so neighbours that were skipped alike share a row.
    for _, (release, *others) in groupby(window.tried, lambda each: each.note if each.verdict == "skipped" else each):
        result = _result(release) + (f". So were {', '.join(each.version for each in others)}" if others else "")
        lines += labelled(clean(release.version) + " ", wrap(result, ROOM, 3), _STYLES.get(release.verdict, ""))
    for index, note in enumerate(window.notes):
        lines += labelled("" if index else "Note", wrap(note, ROOM))
    return lines


def _edit_lines(patch: str) -> list[str]:
    """For a person to follow."""
    changed = (line for line in patch.splitlines() if line.startswith(("+", "-")) and not line.startswith("--- a/"))
    return [clean(f"in {line[6:].strip()}:" if line.startswith("+++ b/") else f"  {line}") for line in changed]


def _result(release: Release) -> str:
    if release.verdict == "skipped":
        return f"skipped: {release.note}"
    others = ", ".join(f"{name} {version}" for name, version in list(release.pins.items())[1:])
    parts = [f"{release.crashed} of {counted(release.runs, 'run')} crashed", others and f"with {others}", release.note]
    return f"{release.verdict}: {', '.join(filter(None, parts))}"
