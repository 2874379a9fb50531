"""The death came from outside the process."""

from segdbg.analysis import faults, wording
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.frames import functions
from segdbg.frames.stacks import crashed_call, passes_through
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts


@finds(Cause.SENT_BY_PROCESS)
def sent_by_process(facts: Facts) -> Diagnosis | None:
    signal, process = facts.signal, facts.process
    if process.killed_from_outside and process.oom_killed is False:
        evidence = ["no other process of the job was running then, and the kernel counted no out-of-memory kill"]
        advice = "Look for a scheduler's limit on time or memory, a watchdog such as earlyoom, or a `kill -9`."
        return Diagnosis(LIKELY, "something outside the job sent SIGKILL", evidence, advice)
    if signal is None or signal.sender_pid is None or process.pid is None or signal.sender_pid == process.pid:
        return None
    # In a PID namespace, a process that signals itself has a sender's pid that differs from the pid seen outside.
    if passes_through(crashed_call(facts), functions.ABORT, functions.RAISE, functions.THREAD_KILL):
        return None
    if signal.sender_pid == 0:
        sender = "a process outside this container"
    else:
        sender = f"process {signal.sender_pid}" + (", its parent," if signal.sender_pid == process.parent_pid else "")
    summary = f"nothing faulted: {sender} sent {signal.name}. The stack shows only what was running then"
    advice = "Look for a watchdog, scheduler or test runner that ends jobs this way, such as on a time limit."
    return Diagnosis(CERTAIN, summary, [f"the signal's code is {signal.code}"] if signal.code else [], advice)


@finds(Cause.OUT_OF_MEMORY)
def out_of_memory(facts: Facts) -> Diagnosis | None:
    if faults.signal_name(facts) != "SIGKILL" or facts.process.oom_killed is False:
        return None
    if facts.process.oom_killed is None:
        summary = "the kernel may have killed it for lack of memory, but any process can send SIGKILL"
        advice = "The kernel's log would say: `dmesg | grep -i 'killed process'`"
        return Diagnosis(POSSIBLE, summary, advice=advice)
    memory = facts.environment.usage.get("memory")
    evidence = [] if facts.kind == "log" else ["the cgroup's count of out-of-memory kills rose with this SIGKILL"]
    if memory and memory.limit:
        evidence.append(f"the cgroup's memory limit is {wording.size(memory.limit)}")
    summary = "the kernel killed it because memory ran out"
    advice = "Use smaller batches or fewer workers, or give the job more memory (docker --memory, Slurm's --mem)."
    return Diagnosis(CERTAIN, summary, evidence, advice)
