"""The tests that a pytest process has run, read from its session. Nothing is put into the job for it."""

from itertools import islice

from segdbg.capture.cpython.code import MAX_NAME
from segdbg.capture.cpython.objects import Objects
from segdbg.capture.cpython.stack.links import Call
from segdbg.capture.cpython.waiting.frame_contents import Contents, is_in
from segdbg.capture.cpython.waiting.instances import Instances

_MOST_TESTS = 1000
_MOST_SEARCHED = 5000
"""Each costs some reads while the process is held."""


def earlier_tests(calls: list[Call], objects: Objects, instances: Instances, contents: Contents) -> list[str]:
    """The latest ones, in the order of collection. Only an xdist worker may have run them in another."""

    def slot(owner: int, *kinds: str) -> list[int]:
        return [field for field in instances.fields(owner) if set(kinds).intersection(instances.kinds(field))]

    def has_run(item: int) -> bool:
        # pytest sets this to None when a test has ended.
        arguments = instances.attributes(item).get("funcargs")
        return bool(arguments) and instances.is_none(arguments)

    def id_of(item: int) -> str:
        # From pytest 9.2 the id is an object, which keeps its text once it has been asked for it.
        fields = [field for owner in (item, *slot(item, "NodeId")) for field in slot(owner, "str")]
        return max((text for field in fields if "::" in (text := objects.text(field, MAX_NAME))), key=len, default="")

    running = next((call for call in calls if is_in(call, "_pytest/runner.py", "runtestprotocol")), None)
    current = running and contents.variable(running, "item")
    sessions = slot(current, "Session") if current else []
    listed = instances.attributes(sessions[0]).get("items") if sessions else None
    items = objects.items(listed, 1 << 20) if listed else ()
    if current not in items:
        return []
    position = items.index(current)
    is_worker = any(is_in(call, "xdist/remote.py", "pytest_runtestloop") for call in calls)
    near = items[max(position - _MOST_SEARCHED, 0) : position + (_MOST_SEARCHED // 5 if is_worker else 0)]
    return [*islice(filter(None, map(id_of, filter(has_run, reversed(near)))), _MOST_TESTS)][::-1]
