import os

from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.workers import Task, Workers


def notice(text):
    return Notice(text, "", "", "", None, 11)


def test_notices_keep_their_order_however_the_workers_finish():
    announced, finished = [], []
    workers = Workers(announced.append, is_interactive=False)
    works = [lambda: notice("first"), lambda: None, lambda: os._exit(1), lambda: 1 / 0, lambda: notice("last")]
    for work in works:
        workers.submit(Task(work, notice("fallback"), finished.append))
    workers.step()
    while workers.busy_for is not None:
        for pid in reversed(list(workers._running)):
            os.waitpid(pid, 0)
            assert workers.note_exit(pid)
        workers.step()
    assert [each.text for each in announced] == ["first", "fallback", "fallback", "last"] and len(finished) == 5
    assert "ZeroDivisionError" in announced[2].where
