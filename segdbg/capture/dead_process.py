"""Facts on a process that died with no stop at its signal: of SIGKILL, or untraced."""

import os
import signal
import time

from msgspec.structs import replace

from segdbg.capture.collect import timestamp
from segdbg.capture.environment.machine import describe_machine
from segdbg.capture.environment.process_facts import placed_in_job
from segdbg.frames import dying_words
from segdbg.linux.signals import signal_name
from segdbg.model.environment import Environment
from segdbg.model.facts import Facts, Gap, Process, Signal
from segdbg.model.stop import Death, Tail

_KILLED = Gap(
    what="the stacks",
    why="SIGKILL ended it before they could be read",
    remedy="If a time limit sent it, set `segdbg run --timeout` a little below that limit to see where the job was.",
)
_OUT_OF_MEMORY = Gap(
    what="the stacks",
    why="there was no memory or time left to read them in",
    remedy="Run `segdbg attach PID` while it grows, or give the job a cgroup of its own, with segdbg outside.",
)
_UNTRACED = Gap(what="the stacks", why="it died without being stopped for segdbg", remedy="Run `segdbg doctor`.")


def facts_of_death(death: Death, environ: dict[str, str], tail: Tail) -> Facts:
    was_killed = death.number == signal.SIGKILL
    process = Process(
        pid=death.pid,
        argv=death.argv,
        host=os.uname().nodename,
        is_child=death.is_child,
    )
    # A job that segdbg started had its limits and cgroup, but what segdbg itself uses says nothing of it.
    machine = describe_machine(os.getpid(), "/", environ)
    shared_usage = {name: usage for name, usage in machine.usage.items() if name not in machine.limits}
    environment = replace(machine, usage=shared_usage)
    if not death.was_started_by_segdbg:
        environment = Environment(kernel=machine.kernel, cpu=machine.cpu, variables=machine.variables)
    facts = Facts(
        kind="killed" if was_killed else "crash",
        time=timestamp(time.time()),
        process=process if death.is_child else placed_in_job(process, environ),
        signal=Signal(name=signal_name(death.number)),
        message=dying_words.find(tail.recent) if death.number == signal.SIGABRT else None,
        environment=environment,
        output_tail=tail.lines,
        gaps=[(_OUT_OF_MEMORY if death.oom_killed else _KILLED) if was_killed else _UNTRACED],
    )
    return with_kill(facts, death) if was_killed else facts


def with_kill(facts: Facts, death: Death) -> Facts:
    process = replace(
        facts.process,
        oom_killed=death.oom_killed,
        killed_from_outside=death.from_outside,
        resident_bytes=death.resident_bytes,
    )
    return replace(facts, process=process, signal=Signal(name=signal_name(death.number)))
