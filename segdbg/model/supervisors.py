"""The signals with which supervisors end a worker that is taking too long."""

from segdbg.model.light_typing import NamedTuple


class Ending(NamedTuple):
    supervisor: str | None
    """None for any parent."""
    signal: str
    sent_when: str
    grace: float = 0
    """Seconds that the supervisor gives the worker before it sends SIGKILL."""
    sent_from: str | None = None
    """For a signal that is also sent at a shutdown: the supervisor's Python function that sends it at the limit."""


PROGRAMS = {"gunicorn": "gunicorn", "celery": "Celery", "celeryd": "Celery", "uwsgi": "uWSGI", "pyuwsgi": "uWSGI"}
"""Each supervisor, by the words with which its command line or its title may begin."""
ENDINGS = (
    Ending("gunicorn", "SIGABRT", "a worker has not answered for its --timeout", grace=1),
    Ending("Celery", "SIGUSR1", "a task passes its soft time limit"),
    Ending("Celery", "SIGTERM", "a task passes its hard time limit", grace=0.1, sent_from="on_hard_timeout"),
    Ending("uWSGI", "SIGKILL", "a request passes its harakiri limit, or a worker will not stop"),
    Ending(None, "SIGABRT", "a time limit has passed", grace=1),
)
"""The handler, in preload/handler/supervising.c, must know of each too."""
