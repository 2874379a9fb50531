"""The user's own line of Python."""

from itertools import chain

from segdbg.analysis.waits import find_cycle, find_task_cycle
from segdbg.frames.idle_threads import is_event_loop, is_idle
from segdbg.frames.origins import Origin, python_origin, users_frame
from segdbg.frames.stacks import current_call, main_thread, native_frames, own_frames, python_frames
from segdbg.model.facts import Facts, Frame, Thread
from segdbg.model.report import PythonLocation


def find_python_location(facts: Facts) -> PythonLocation | None:
    thread = python_thread(facts)
    tid, frames = thread.tid if thread else None, python_frames(thread)
    if facts.is_of_live_process and not find_cycle(facts):
        tid, frames = _in_a_hang(facts, (tid, frames))
    if not frames:
        return None
    frame = users_frame(frames)
    return PythonLocation(file=frame.file, line=frame.line, function=frame.function, source=frame.source, tid=tid)


def _in_a_hang(facts: Facts, main: tuple[int | None, list[Frame]]) -> tuple[int | None, list[Frame]]:
    """The main thread may only run a framework or an event loop, or join the thread that is stuck on a lock."""
    cycle = [(task.tid, task.frames) for task in find_task_cycle(facts) if task.frames]
    threads = ((thread.tid, python_frames(thread)) for thread in facts.threads)
    on_locks = [(each.tid, python_frames(each)) for each in facts.threads if each.wait and each.wait.lock]
    on_locks += [(task.tid, task.frames) for task in facts.tasks if task.is_on_lock]
    # A task that awaits other tasks says less than they do.
    tasks = [(task.tid, task.frames) for task in sorted(facts.tasks, key=lambda task: bool(task.blocked_by))]
    is_in_loop = any(is_event_loop(frame) for frame in main[1][:2])
    stacks = chain(on_locks, tasks if is_in_loop else [], [main], threads, tasks)
    own = ((tid, frames) for tid, frames in stacks if frames and python_origin(users_frame(frames).file) is Origin.USER)
    return cycle[0] if cycle else next(own, main)


def python_thread(facts: Facts) -> Thread | None:
    """The thread whose Python frames the report is about, or None if there is none with any."""
    crashed = facts.crashed_thread
    if crashed is None:
        if facts.kind == "log":
            # The dump marks no thread, so a native one crashed. Its caller is known only if just one thread is busy.
            return _only([thread for thread in facts.threads if python_frames(thread) and not is_idle(thread)])
        # A worker's main thread may only hand out requests, and then stalls because another keeps the GIL.
        holders = [thread for thread in facts.threads if facts.process.worker_signal and thread.gil == "held"]
        return next(filter(python_frames, [*find_cycle(facts), *holders, main_thread(facts), *facts.threads]), None)
    if python_frames(crashed):
        return crashed
    # The main thread has no Python frames once the program is over, and then nothing waits on it.
    return None if crashed is main_thread(facts) else _waiting_on(crashed, facts)


def _waiting_on(crashed: Thread, facts: Facts) -> Thread | None:
    """The Python thread that a native worker was working for, by the best evidence that singles one out."""
    threads = [thread for thread in facts.threads if python_frames(thread)]
    libraries = {frame.module for frame in own_frames(native_frames(crashed), facts)} - {None}
    packages = {facts.package_at(library) for library in libraries} - {None}

    def libraries_of(thread: Thread) -> set[str | None]:
        return {frame.module for frame in own_frames(current_call(thread, facts), facts)}

    joining = [thread for thread in threads if thread.wait and crashed.tid and thread.wait.owner == crashed.tid]
    in_library = [thread for thread in threads if libraries_of(thread) & libraries]
    in_package = [thread for thread in threads if {facts.package_at(path) for path in libraries_of(thread)} & packages]
    candidates = [each for each in joining if each.wait and each.wait.on == "thread"] or in_library or in_package
    main = next((thread for thread in candidates or threads if thread is main_thread(facts)), None)
    return main or (candidates[0] if candidates else _only(threads))


def _only(threads: list[Thread]) -> Thread | None:
    return threads[0] if len(threads) == 1 else None
