"""Whether a process belongs to a server, which runs until it is told to stop."""

import re

from segdbg.frames.origins import package_path
from segdbg.model.facts import Facts

_COMMAND = re.compile(
    r"(?:^|^\S*/|(?:python[\d.]*| -m| run|manage\.py|django-admin|=\S*) (?:\S*/)?)"
    r"(?:gunicorn:?|uvicorn|(?:py)?uwsgi|hypercorn|daphne|granian|waitress-serve|http\.server|dramatiq"
    r"|(?:celery|rq)(?: \S+)* worker|(?:flask|streamlit|fastapi)(?: \S+)* (?:run|dev)|runserver|vllm serve"
    r"|jupyter[ -](?:lab|notebook|server))(?: |$)"
)
_LONGEST_COMMAND = 2000
_LOOP = re.compile(
    r"(?:gunicorn/arbiter|uvicorn/server|waitress/task|celery/worker/worker|rq/worker\w*|streamlit/web/bootstrap)\.py$"
    r"|(?:socketserver|asyncio/base_events)\.py serve_forever$|aiohttp/web\.py run_app$"
)


def is_of_server(facts: Facts) -> bool:
    """By the job's command, or by a server's main loop in the first thread. Tests start servers, and still end."""
    process = facts.process
    if process.test:
        return False
    main = next((thread for thread in facts.threads if thread.tid == process.pid), None)
    # A server that is a child may have been started by a script that ends.
    frames = main.frames if main and not (process.is_child and process.job_argv != process.argv) else []
    files = ((package_path(frame.file), frame.function) for frame in frames if frame.kind == "python")
    in_loop = any(_LOOP.match(file) or _LOOP.match(f"{file} {function}") for file, function in files if file)
    return in_loop or bool(_COMMAND.search(" ".join(process.job_argv or process.argv), 0, _LONGEST_COMMAND))
