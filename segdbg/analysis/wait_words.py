"""A sentence for what a thread or a task waits for."""

from segdbg.analysis import wording
from segdbg.analysis.culprit import working_frame
from segdbg.analysis.waits import awaited_thread, wants_gil
from segdbg.frames.libraries import base_name
from segdbg.frames.origins import users_frame
from segdbg.frames.plumbing import is_plumbing
from segdbg.frames.stacks import python_frames
from segdbg.model.facts import LOCK_NAMES, Facts, Frame, Task, Thread


def thread_name(thread: Thread) -> str:
    return f'thread "{thread.python_name}"' if thread.python_name else wording.thread_name(thread)


def thread_wait(thread: Thread, facts: Facts) -> str:
    wait, tid = thread.wait, awaited_thread(thread, facts)
    named = next((each.python_name for each in facts.threads if tid and each.tid == tid), None)
    owner = f'"{named}"' if named else tid
    if wait and wait.lock and not wants_gil(thread):
        taken = f", which {owner} took at {line_of(wait.taken_at)}" if wait.taken_at else f", held by {owner}"
        at = f" at {line_of(users_frame(frames))}" if (frames := python_frames(thread)) else ""
        return f"{thread_name(thread)} waits{at} for {lock_name(thread)}{taken if owner else ''}"
    if wait and wait.on == "thread":
        what = f"thread {owner} to end" if owner else "a thread to end"
    else:
        what = ("the GIL" if wants_gil(thread) else lock_name(thread)) + (f", held by {owner}" if owner else "")
    holds = " holds the GIL and" if thread.gil == "held" else ""
    return f"{thread_name(thread)}{holds} waits for {what}{_place(thread, facts)}"


def lock_name(thread: Thread) -> str:
    wait = thread.wait
    if wait and wait.lock:
        return LOCK_NAMES.get(wait.lock, "a lock")
    return "a mutex" if wait and (wait.on == "mutex" or wait.abandoned) else "a lock"


def task_name(task: Task) -> str:
    noun = "greenlet" if task.kind == "greenlet" else "task"
    return f'{noun} "{task.name}"' if task.name else f"{noun} {task.id}"


def task_wait(task: Task, awaited: Task) -> str:
    at = f" at {line_of(users_frame(task.frames))}" if task.frames else ""
    lock = "a lock that is held by " if task.is_on_lock else ""
    return f"{task_name(task)} waits{at} for {lock}{task_name(awaited)}"


def line_of(frame: Frame) -> str:
    return f"{base_name(frame.file or '?')}:{frame.line}"


def _place(thread: Thread, facts: Facts) -> str:
    frame = working_frame(thread, facts)
    places = [wording.code_name(frame)] if frame and not is_plumbing(frame, facts) else []
    if frames := python_frames(thread):
        places.append(line_of(users_frame(frames)))
    return f" (in {', from '.join(places)})" if places else ""
