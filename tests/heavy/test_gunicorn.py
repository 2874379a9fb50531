import pytest

from tests.harness import SEGDBG

pytestmark = pytest.mark.heavy

APP = """
    import ctypes
    def app(environ, start_response):
        if environ["PATH_INFO"] == "/crash":
            ctypes.string_at(0)
        start_response("200 OK", [])
        return [b"ok"]
"""
CLIENT = """
    import contextlib, http.client, socket, subprocess, sys
    def get(path):
        connection = http.client.HTTPConnection(*listener.getsockname())
        connection.request("GET", path)
        return connection.getresponse().read()
    listener = socket.create_server(("127.0.0.1", 0))
    server = subprocess.Popen([*sys.argv[1:], "-b", f"fd://{listener.fileno()}"], pass_fds=[listener.fileno()])
    for _ in range(4):
        with contextlib.suppress(ConnectionError):
            get("/crash")
        print("then", get("/"))
    server.terminate()
    print("status", server.wait())
"""


def test_workers_are_reported_and_replaced(segdbg, offline):
    segdbg.script(APP, "service.py")
    options = ["--launcher", "preload", "--keep", "2", "--on-report", "echo >> notified"]
    server = [SEGDBG, "run", *options, "--", "gunicorn", "-w", "2", "service:app"]
    said = offline("python", segdbg.script(CLIENT), *server).stdout
    assert said.count("then b'ok'") == 4 and "status 0" in said and said.count("segdbg: again SIGSEGV") == 3
    assert [report["python_location"]["function"] for report in segdbg.reports()] == ["app", "app"]
    assert len((segdbg.folder / "notified").read_text()) == 4
