import os
import select

from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.workers import State, Task, Workers


def notice(text):
    return Notice(text, "", "", "", None, 11)


def turn(workers):
    workers.step()
    for task in reversed(workers.tasks):
        if task.pid and os.waitpid(task.pid, os.WNOHANG)[0]:
            assert workers.note_exit(task.pid)


def test_notices_keep_their_order_however_the_workers_finish():
    announced, released = [], []
    workers = Workers(announced.append, lambda: None, is_interactive=False)
    works = [
        lambda _: notice("first"),
        lambda _: None,
        lambda _: os._exit(1),
        lambda _: 1 / 0,
        lambda _: notice("last"),
    ]
    for work in works:
        workers.submit(Task(work, notice("fallback"), released.append))
    while workers.busy_for is not None:
        turn(workers)
    assert [each.text for each in announced] == ["first", "fallback", "fallback", "last"] and len(released) == 5
    assert "ZeroDivisionError" in announced[2].where


def test_a_process_is_released_while_it_waits_only_if_it_has_been_copied():
    gate, opener = os.pipe()
    announced, released = [], []
    workers = Workers(announced.append, lambda: None, is_interactive=False)

    def work(number, wait_for_turn):
        if wait_for_turn:
            wait_for_turn(number != 7)
        select.select([gate], [], [])
        return notice(str(number))

    for number in range(8):
        workers.submit(Task(lambda wait, n=number: work(n, wait), None, lambda _, n=number: released.append(n)))
    while any(task.state in (State.QUEUED, State.COPYING) for task in workers.tasks):
        turn(workers)
    assert {4, 5, 6} <= set(released) and not {0, 1, 7} & set(released)
    os.write(opener, b".")
    while workers.busy_for is not None:
        turn(workers)
    assert [each.text for each in announced] == list("01234567") and sorted(released) == list(range(8))
