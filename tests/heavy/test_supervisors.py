"""Real supervisors end stuck workers. A recycled worker, a reload and the shutdown make no report."""

import pytest

from tests.harness import SEGDBG

pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("launcher", ["watch", "preload"])]

SERVICE = """
    import ctypes, os, time
    def sleeps():
        try:
            time.sleep(600)
        finally:
            open("cleaned", "a").write(".")
    def locks():
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    def answers():
        pass
    def app(environ, start_response):
        globals()[environ["PATH_INFO"][1:]]()
        start_response("200 OK", [])
        return [b"%d" % os.getpid()]
"""
CLIENT = """
    import http.client, signal, subprocess, sys, time
    def get(work):
        try:
            connection = http.client.HTTPConnection("127.0.0.1", 8000)
            connection.request("GET", "/" + work)
            return connection.getresponse().read()
        except ConnectionError:
            return None
    def wait_for_another_worker(old=None):
        while (new := get("answers")) in (None, b"", old):
            time.sleep(0.1)
        return new
    server = subprocess.Popen(sys.argv[2:])
    wait_for_another_worker(wait_for_another_worker())
    for work in sys.argv[1].split():
        get(work)
        worker = wait_for_another_worker()
    server.send_signal(signal.SIGHUP)
    wait_for_another_worker(worker)
    server.terminate()
    print("status", server.wait())
"""
GUNICORN = "gunicorn --timeout 2 --max-requests 5 service:app"
UWSGI = "uwsgi --master --die-on-term --http 127.0.0.1:8000 --harakiri 2 --max-requests 5 --min-worker-lifetime 0"
TASKS = """
    import celery, service
    app = celery.Celery(broker="filesystem://")
    app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue"}
    @app.task(name="job")
    def job(work):
        open("started", "a").write(".")
        getattr(service, work)()
"""
SENDER = """
    import os, signal, subprocess, sys, time, tasks
    os.mkdir("queue")
    server = subprocess.Popen(sys.argv[1:])
    limits = [("sleeps", 1, None), ("sleeps", None, 1), ("locks", None, 1), ("sleeps", None, None)]
    for count, (work, soft, hard) in enumerate(limits, 1):
        tasks.job.apply_async([work], soft_time_limit=soft, time_limit=hard)
        while not os.path.exists("started") or os.path.getsize("started") < count:
            time.sleep(0.1)
    server.send_signal(signal.SIGQUIT)
    server.wait()
"""


def seen(segdbg):
    reports = segdbg.reports()
    return [(each["kind"], each["process"]["worker_signal"], each["python_location"]["function"]) for each in reports]


@pytest.mark.parametrize(
    ("server", "sent", "works"),
    [
        (GUNICORN, "SIGABRT", "sleeps locks"),
        (f"{GUNICORN} --threads 3", "SIGABRT", "locks"),
        (f"{UWSGI} --module service:app", "SIGKILL", "sleeps locks"),
    ],
    ids=["sync", "gthread", "uwsgi"],
)
def test_a_web_server(segdbg, offline, launcher, server, sent, works):
    segdbg.script(SERVICE, "service.py")
    command = [SEGDBG, "run", "--launcher", launcher, "--", *server.split()]
    said = offline("python", segdbg.script(CLIENT), works, *command).stdout
    assert "status 0" in said and seen(segdbg) == [("hang", sent, work) for work in works.split()], said
    assert (segdbg.folder / "cleaned").exists() == (server == GUNICORN)


def test_celery(segdbg, offline, launcher):
    segdbg.script(SERVICE, "service.py")
    segdbg.script(TASKS, "tasks.py")
    command = [SEGDBG, "run", "--launcher", launcher, "--", "celery", "-A", "tasks", "worker", "-c", "1"]
    said = offline("python", segdbg.script(SENDER), *command, env={"C_FORCE_ROOT": "1"}).stdout
    expected = [("hang", "SIGUSR1", "sleeps"), ("hang", "SIGTERM", "sleeps"), ("hang", "SIGTERM", "locks")]
    assert seen(segdbg) == expected, said
    # Celery gives a task only 0.1 s for this after the hard limit.
    assert len((segdbg.folder / "cleaned").read_text()) >= 2
