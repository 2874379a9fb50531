"""Who holds a lock that records no owner: whoever is inside a `with` statement on it."""

from collections.abc import Iterator
from contextlib import suppress

from segdbg.capture.cpython.objects import DAMAGE
from segdbg.capture.cpython.stack.links import Call
from segdbg.capture.cpython.waiting.frame_contents import Contents, Entered, is_in
from segdbg.capture.cpython.waiting.instances import Instances

_TIME_LIMITS = {"Timeout", "timeout", "CancelScope"}  # asyncio's, async-timeout's and anyio's


def held_by(calls: list[Call], contents: Contents, instances: Instances) -> Iterator[Entered]:
    """A condition stands for its lock, which is let go during the condition's `wait`."""

    def lock_of(manager: int) -> int:
        return instances.attributes(manager).get("_lock", 0) if "Condition" in instances.kinds(manager) else manager

    with suppress(*DAMAGE):
        entered = list(contents.entered(calls))
        waits = [call for call in calls if entered and _is_condition_wait(call)]
        let_go = {lock_of(contents.variable(call, "self") or 0) for call in waits}
        for manager, call in entered:
            if (lock := lock_of(manager)) not in let_go:
                yield Entered(lock, call)


def has_time_limit(calls: list[Call], contents: Contents, instances: Instances) -> bool:
    """Whether a `with` statement around these frames will end their wait."""
    managers = (each.manager for each in contents.entered(calls))
    limits = (instances.attributes(each) for each in managers if _TIME_LIMITS.intersection(instances.kinds(each)))
    return any("_when" not in limit or not instances.is_none(limit["_when"]) for limit in limits)  # timeout(None)


def _is_condition_wait(call: Call) -> bool:
    return is_in(call, "threading.py", "wait") or is_in(call, "asyncio/locks.py", "wait")
