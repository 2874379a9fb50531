"""`--debuginfod`, with servers that misbehave. tests/heavy has the real one."""

import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from segdbg.errors import SegdbgError
from segdbg.model.facts import Facts, Frame, Module, Thread
from segdbg.native.debug_info.debug_files import DebugFiles
from segdbg.native.debug_info.debuginfod import servers
from segdbg.native.elf.elf_file import ElfFile
from tests.capture.environment.trees import build

BUILD_ID = "cd" * 10
SOURCE = '#line 1 "/src/one.cpp"\nextern "C" int load(int *p) { return *p; }\n'


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("served") / "lib.so", SOURCE, "-g", f"-Wl,--build-id=0x{BUILD_ID}")


@pytest.fixture
def server(library, tmp_path, monkeypatch):
    """Its first path component says how it behaves. `use` puts such addresses in $DEBUGINFOD_URLS."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append(self.path)
            served.headers = self.headers
            _, manner, _, _, kind, *_ = self.path.split("/")
            if manner == "empty":
                return self.send_error(404)
            body = (
                b"the served line\n" if kind == "source" else b"<html>" if manner == "wrong" else library.read_bytes()
            )
            self.send_response(200)
            self.send_header("Content-Length", str(1 << 60 if manner == "endless" else len(body)))
            self.end_headers()
            self.wfile.write(body[:2000] if manner in ("cut", "stalled") else body)
            return manner in ("stalled", "endless") and ended.wait()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))

        def use(*manners):
            ports = [(deaf.getsockname()[1] if each == "dead" else served.server_port, each) for each in manners]
            monkeypatch.setenv("DEBUGINFOD_URLS", " ".join(f"http://127.0.0.1:{port}/{each}" for port, each in ports))

        served.requests, served.use = [], use
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=served.serve_forever, args=[0.01]).start()
        yield served
        ended.set()
        served.shutdown()


def named(library, build_id=BUILD_ID, **options):
    frame = Frame(kind="native", module="/wheel/lib.so", offset=hex(ElfFile(str(library)).exported("load").address))
    module = Module(path="/wheel/lib.so", build_id=build_id)
    facts = Facts(kind="crash", modules=[module], threads=[Thread(crashed=True, frames=[frame])])
    files = DebugFiles(facts, None, debuginfod=True, **options)
    facts = files.with_sources(files.named(facts))
    return facts.threads[0].frames[0], " ".join(gap.why for gap in facts.gaps)


def cached(tmp_path):
    """An empty file is the client's note of a miss."""
    return [path for path in (tmp_path / "cache" / BUILD_ID).glob("*") if path.stat().st_size]


def test_the_server_that_has_it_is_found_and_then_the_cache_is_enough(server, library, capfd):
    server.use("dead", "empty", "good")
    frame, _ = named(library)
    assert (frame.function, frame.line, frame.source) == ("load", 1, "the served line")
    assert "fetching debug info for lib.so" in capfd.readouterr().err
    server.requests.clear()
    assert named(library) == (frame, "") and server.requests == []


@pytest.mark.parametrize(
    ("manner", "note"),
    [
        ("dead", "Connection refused"),
        ("empty", "no server sent debug info for lib.so"),
        ("wrong", "another build"),
        ("cut", "no server sent"),
        ("stalled", "time limit"),
    ],
)
def test_a_bad_server_costs_a_note(server, library, tmp_path, manner, note):
    server.use(manner)
    frame, notes = named(library, seconds=0.5 if manner == "stalled" else None)
    assert frame.function is None and note in notes
    assert cached(tmp_path) == []


def test_a_login_in_the_address_goes_to_the_server(server, library, monkeypatch):
    server.use("good")
    monkeypatch.setenv("DEBUGINFOD_URLS", os.environ["DEBUGINFOD_URLS"].replace("//", "//bob:p%40ss@"))
    assert named(library)[0].function == "load" and server.headers["Authorization"] == "Basic Ym9iOnBAc3M="


def test_headers_from_a_file_go_to_the_server(server, library, tmp_path, monkeypatch):
    server.use("good")
    (tmp_path / "headers").write_text("X-Team: maps\n")
    monkeypatch.setenv("DEBUGINFOD_HEADERS_FILE", str(tmp_path / "headers"))
    assert named(library)[0].function == "load" and server.headers["X-Team"] == "maps"


@pytest.mark.parametrize("variable", ["DEBUGINFOD_TIMEOUT", "DEBUGINFOD_MAXSIZE"])
def test_the_clients_limits_hold(server, library, monkeypatch, variable):
    server.use("stalled")
    monkeypatch.setenv(variable, "1")
    monkeypatch.setenv("DEBUGINFOD_RETRY_LIMIT", "0")
    assert variable in named(library)[1]


def test_an_unsigned_file_is_refused_where_signatures_are_enforced(server, library, tmp_path, monkeypatch):
    server.use("good")
    url = os.environ["DEBUGINFOD_URLS"]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing {url} ima:ignore")
    frame, notes = named(library)
    assert frame.function is None and "ima:enforcing" in notes and cached(tmp_path) == []
    monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing {url.replace('good', 'empty')} ima:ignore {url}")
    assert named(library)[0].function == "load"


@pytest.fixture
def other_client(tmp_path, monkeypatch):
    def use(begin):
        source = f"""#include <errno.h>
            extern "C" {{
            long debuginfod_begin() {{ return {begin}; }}
            void debuginfod_set_progressfn() {{}}
            int debuginfod_find_debuginfo() {{ return -ENODATA; }}
            }}"""
        build(tmp_path / "libdebuginfod.so.1", source)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
        monkeypatch.setenv("DEBUGINFOD_URLS", "ima:enforcing file:///signed ima:ignore")

    return use


def test_a_client_that_checks_signatures_gets_the_tags(other_client, library):
    other_client(begin=1)
    assert servers() == (os.environ["DEBUGINFOD_URLS"], None)
    assert "not signed" in named(library)[1]


def test_without_a_client_the_error_names_its_package(other_client):
    other_client(begin=0)
    with pytest.raises(SegdbgError, match="libdebuginfod") as raised:
        servers()
    assert "libdebuginfod1" in raised.value.remedy


def test_a_download_does_not_fill_the_disk(server, library, tmp_path):
    server.use("endless")
    frame, notes = named(library)
    assert frame.function is None and "nearly full" in notes and cached(tmp_path) == []


def test_a_build_id_that_is_not_one_is_not_asked_for(server, library):
    server.use("good")
    assert named(library, build_id="../../x")[0].function is None and server.requests == []


def test_only_the_option_asks_and_it_needs_a_server(segdbg, server, job):
    server.use("empty")
    assert segdbg.crash(*job("lib.write_at(0)"))["gaps"] == [] and server.requests == []
    refused = segdbg("run", "--debuginfod", "--", sys.executable, "-c", "", env={"DEBUGINFOD_URLS": ""})
    assert refused.returncode == 125 and "DEBUGINFOD_URLS" in refused.stderr
