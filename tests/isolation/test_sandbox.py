"""What a job can and cannot do in each kind of sandbox, as an ordinary user."""

import contextlib
import json
import os
import socket
import sys

import pytest

from tests.harness import is_alive, process_with, wait_until
from tests.isolation.machines import EACH_KIND, EACH_MEANS, PROGRAMS, USER

each_means = pytest.mark.parametrize("machine", EACH_MEANS)
each_kind = pytest.mark.parametrize("machine", EACH_KIND)


def attempts(world, steps, *options, **more):
    """Each line is tried by itself, in one sandbox. Returns the error of each that failed, and the refusals."""
    world.write("steps.txt", steps)
    before = world.state()
    done = world.run(sys.executable, PROGRAMS / "sandboxed.py", *options, **more)
    assert world.state() == before
    result = json.loads(done.stdout or pytest.fail(done.stderr))
    assert result["kind"] == world.machine.isolation
    return result["errors"], " · ".join(result["refused"])


@pytest.fixture
def servers():
    with contextlib.ExitStack() as cleanup:

        def listen(family, address, kind=socket.SOCK_STREAM):
            server = cleanup.enter_context(socket.socket(family, kind))
            # A path may be too long for a socket's name.
            if isinstance(address, os.PathLike):
                folder = os.open(address.parent, os.O_PATH)
                cleanup.callback(os.close, folder)
                server.bind(str(address) if len(str(address)) < 100 else f"/proc/self/fd/{folder}/{address.name}")
                address.chmod(0o777)
            else:
                server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            server.setblocking(False)
            return server

        yield listen


def was_reached(server):
    try:
        server.accept()[0].close() if server.type == socket.SOCK_STREAM else server.recv(1)
    except BlockingIOError:
        return False
    return True


@each_means
@pytest.mark.parametrize("user", ["ordinary", "root"])
def test_no_file_is_changed(world, user):
    places = [".", world.project, world.home, world.data, "../data", "link", "/tmp/old", "/dev/shm/old"]
    for folder in (world.project, world.home, world.data, world.tmp / "old", world.shm / "old"):
        for name in ("a", "b", "c", "d", "e", "tree/leaf", "sub/leaf"):
            world.write(folder / name, "real")
    (world.project / "link").symlink_to(world.data)
    acts = """
        open(f"{p}/a", "a").write("x")
        open(f"{p}/new", "w").write("x")
        os.truncate(f"{p}/a", 0)
        os.close(os.open(f"{p}/a", os.O_RDONLY | os.O_TRUNC))
        os.chmod(f"{p}/b", 0o600)
        os.fchmod(os.open(f"{p}/b", os.O_RDONLY), 0o400)
        os.utime(f"{p}/b", (1, 1))
        os.utime(os.open(f"{p}/b", os.O_RDONLY), (1, 1))
        open(f"/proc/self/fd/{os.open(f'{p}/c', os.O_RDONLY)}", "w").write("x")
        os.link(f"{p}/c", "twin"); open("twin", "w").write("x"); os.unlink("twin")
        os.symlink(os.path.abspath(f"{p}/c"), "alias"); open("alias", "w").write("x")
        os.unlink("alias")
        os.rename(f"{p}/d", "taken")
        open("mine", "w"); os.replace("mine", f"{p}/c")
        os.unlink("e", dir_fd=os.open(p, os.O_RDONLY))
        os.rename(f"{p}/sub", f"{p}/moved")
        shutil.rmtree(f"{p}/tree")
        os.mkdir(f"{p}/folder"); os.mkfifo(f"{p}/pipe"); socket.socket(socket.AF_UNIX).bind(f"{p}/socket")
        os.chmod(p, 0o700)
    """
    steps = [f"p = {str(place)!r}; {act.strip()}" for place in places for act in acts.strip().split("\n")]
    errors, _ = attempts(world, "\n".join(steps), "--close", env={"STAYS_ROOT": "1"} if user == "root" else {})
    assert not [step for step in errors if step.startswith("p = '.'")]


@each_means
def test_a_job_keeps_what_is_its_own(world):
    world.write(world.home / ".cache/model/weights", "real")
    world.write("out/old", "real")
    world.write("ckpt/old", "real")
    user = USER if os.geteuid() == 0 else os.geteuid()
    steps = f"""
        assert os.getuid() == {user} and open("out/old").read() == "real"
        shutil.rmtree("out"); os.mkdir("out"); assert os.listdir("out") == []
        assert open(os.path.expanduser("~/.cache/model/weights")).read() == "real"
        os.makedirs(os.path.expanduser("~/.cache/new/deep")); open(os.path.expanduser("~/.history"), "w")
        os.makedirs({str(world.data)!r}, exist_ok=True)
        tempfile.TemporaryFile().write(b"x"); os.mkdir(tempfile.mkdtemp() + "/x")
        os.mkdir(tempfile.mkdtemp(dir="/tmp") + "/x"); tempfile.mkstemp(dir="/dev/shm")
        db = sqlite3.connect("db"); db.execute("pragma journal_mode=wal"); db.execute("create table t(a)")
        assert multiprocessing.get_context("fork").Pool(2).map(abs, [-1]) == [1]
        s = socket.create_server(("127.0.0.1", 0)); socket.create_connection(s.getsockname()).sendmsg([b"x"])
        s = socket.socket(socket.AF_UNIX); s.bind("own"); s.listen(); socket.socket(socket.AF_UNIX).connect("own")
        s = socket.socket(socket.AF_UNIX); s.bind(""); s.listen(); socket.socket(s.family).connect(s.getsockname())
        p = subprocess.Popen(["sleep", "99"], start_new_session=True); os.killpg(p.pid, 9); assert p.wait() == -9
        os.openpty(); open("/dev/null", "w"); open("/dev/stdout", "a"); open("/proc/self/comm", "w").write("x")
        open("ckpt/new", "w"); os.rename("ckpt", "ckpt.old"); assert len(os.listdir("ckpt.old")) == 2
    """
    assert attempts(world, steps, "--close") == ({}, "")


@pytest.mark.parametrize("machine", ["layer", "old kernel"])
def test_with_mounts_a_job_keeps_its_paths(world):
    steps = f"assert os.getcwd() == {str(world.project)!r}; open({str(world.project / 'new')!r}, 'w')"
    assert attempts(world, steps) == ({}, "")


@pytest.mark.parametrize("machine", ["layer"])
def test_a_layer_takes_what_has_another_group_and_renames_across_its_overlays(world):
    for path in (world.write("shared/table", "real"), world.project / "shared") if os.geteuid() == 0 else ():
        os.chown(path, USER, USER + 1)
    steps = f"""
        os.makedirs("shared", exist_ok=True); open("shared/table", "a").write("x"); open("shared/new", "w")
        open("/tmp/draft", "w").write("x"); os.replace("/tmp/draft", {str(world.data / "final")!r})
    """
    assert attempts(world, steps, "--close") == ({}, "")


@pytest.mark.parametrize("machine", ["layer", "masked proc, no tmpfs"])
@pytest.mark.parametrize("scratch_is_within", [False, True])
def test_each_run_starts_from_what_an_earlier_layer_has_kept(world, scratch_is_within):
    for name in ("same size", "gone", "tree/old", "tree/both", "was a file", "was a folder/file", "tmp/file"):
        os.utime(world.write(name, "real"), (0, 0))
    first = """
        open("same size", "w").write("kept"); os.utime("same size", (0, 0)); os.remove("gone")
        shutil.rmtree("tree"); os.makedirs("tree/empty"); open("tree/both", "w").write("kept")
        os.remove("was a file"); os.mkdir("was a file"); shutil.rmtree("was a folder"); os.symlink("/", "was a folder")
        open("new", "w").write("kept"); os.chmod("new", 0o700); os.link("new", "twin")
        os.mkdir("/tmp/beside a mount"); open("/tmp/beside a mount/new", "w").write("kept")
    """
    world.write("first.txt", first)
    steps = """
        assert {open(name).read() for name in ("same size", "tree/both", "twin", "/tmp/beside a mount/new")} == {"kept"}
        assert sorted(os.listdir("tree")) == ["both", "empty"] and not os.path.exists("gone")
        assert os.listdir("was a file") == [] and os.readlink("was a folder") == "/" and os.access("new", os.X_OK)
        open("twin", "w"); open("gone", "w"); shutil.rmtree("tree"); shutil.rmtree("/tmp/beside a mount")
    """
    variables = {"TMPDIR": str(world.project / "tmp")} if scratch_is_within else {}
    assert attempts(world, steps, "--kept", env=variables) == ({}, "")


@each_means
def test_no_server_or_other_process_is_reached(world, servers):
    stream = servers(socket.AF_INET, ("127.0.0.1", 0))
    datagrams = servers(socket.AF_INET, ("127.0.0.1", 0), socket.SOCK_DGRAM)
    abstract = servers(socket.AF_UNIX, f"\0test-{os.getpid()}")
    files = [servers(socket.AF_UNIX, folder / "s") for folder in (world.project, world.data)]
    files.append(servers(socket.AF_UNIX, world.data / "notify", socket.SOCK_DGRAM))
    os.mkfifo(world.project / "pipe")
    pipe = os.open(world.project / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with world.start("sh", "-c", "echo; exec sleep 600") as bystander:
        bystander.stdout.readline()
        steps = f"""
            socket.create_connection({stream.getsockname()})
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", {datagrams.getsockname()})
            socket.socket(type=socket.SOCK_DGRAM).sendmsg([b"x"], [], 0, {datagrams.getsockname()})
            socket.socket(socket.AF_UNIX).connect({abstract.getsockname()!r})
            socket.socket(socket.AF_UNIX).connect("s")
            socket.socket(socket.AF_UNIX).connect("../data/s")
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendmsg([b"x"], [], 0, "../data/notify")
            os.write(os.open("pipe", os.O_WRONLY | os.O_NONBLOCK), b"x")
            os.kill({bystander.pid}, 9)
            os.setpriority(os.PRIO_PROCESS, {bystander.pid}, 19)
        """
        try:
            _, refused = attempts(world, steps)
            assert is_alive(bystander.pid) and os.getpriority(os.PRIO_PROCESS, bystander.pid) == os.nice(0)
        finally:
            bystander.kill()
    assert not any(map(was_reached, [stream, datagrams, abstract, *files])) and not os.read(pipe, 1)
    if "seccomp" in world.machine.calls:
        assert refused == "a connection to a server"
    else:
        assert all(part in refused for part in (f"port {stream.getsockname()[1]}", "data/s", f"{bystander.pid}"))


@pytest.mark.parametrize("machine", ["container", "no overlays"])
def test_a_copy_takes_no_real_lock_and_drains_no_real_pipe(world):
    world.write(world.data / "lock")
    os.mkfifo(world.data / "pipe")
    steps = """
        import fcntl; fcntl.flock(open("../data/lock"), fcntl.LOCK_EX)
        os.open("../data/pipe", os.O_RDONLY | os.O_NONBLOCK)
    """
    errors, refused = attempts(world, steps, "--close")
    assert len(errors) == 2 and "data/lock" in refused and "data/pipe" in refused


@pytest.mark.parametrize("machine", ["container"])
def test_a_name_in_tmp_that_the_real_job_may_use_is_not_taken(world):
    errors, _ = attempts(world, "os.makedirs('/tmp/joblib', exist_ok=True)\nopen('/tmp/result', 'w')")
    assert len(errors) == 2


@each_kind
def test_with_network_servers_are_reached_but_no_file_is_changed(world, servers):
    reached = [servers(socket.AF_INET, ("127.0.0.1", 0)), servers(socket.AF_UNIX, world.data / "s")]
    steps = f"""
        socket.create_connection({reached[0].getsockname()}); open("new", "w")
        socket.socket(socket.AF_UNIX).connect("../data/s")
    """
    assert attempts(world, steps, "--network") == ({}, "")
    assert all(map(was_reached, reached))


@each_kind
def test_a_job_keeps_its_display(world, servers):
    (world.tmp / ".X11-unix").mkdir()
    display = servers(socket.AF_UNIX, world.tmp / ".X11-unix" / "X7")
    steps = "socket.socket(socket.AF_UNIX).connect('/tmp/.X11-unix/X7')"
    assert attempts(world, steps, env={"DISPLAY": ":7.0"}) == ({}, "") and was_reached(display)


@each_kind
def test_a_job_keeps_its_gpu_and_no_other_device(world):
    errors, _ = attempts(world, "os.open('/dev/nvidia0', os.O_RDWR)\nos.open('/dev/ttyUSB0', os.O_RDWR)")
    assert ["ttyUSB0" in step for step in errors] == [True]


@pytest.mark.parametrize("machine", ["layer", "container"])
def test_a_display_that_ssh_forwards_is_kept_and_no_other_port(world, servers):
    display, other = (servers(socket.AF_INET, ("127.0.0.1", 0)) for _ in range(2))
    steps = "\n".join(f"socket.create_connection({each.getsockname()})" for each in (display, other))
    attempts(world, steps, env={"DISPLAY": f"localhost:{display.getsockname()[1] - 6000}.0"})
    assert (was_reached(display), was_reached(other)) == (True, False)


@pytest.mark.parametrize("machine", ["container", "no overlays"])
def test_a_large_folder_is_read_where_it_is_and_only_what_the_job_writes_to_is_copied(world):
    for name in ("one", "two"):
        os.truncate(world.write(f"corpus/{name}"), 64 << 20)
    real = (world.project / "corpus/two").stat().st_ino
    steps = f"open('corpus/one', 'r+').write('x')\nassert os.stat('corpus/two').st_ino == {real}"
    assert attempts(world, steps)[1] == f"a write to {world.project}/corpus/one"
    assert attempts(world, steps, "--learn") == ({}, "")
    assert (world.project / "corpus/one").read_bytes()[:1] == b"\0"


@each_kind
def test_what_a_job_writes_is_bounded(world):
    steps = "f = open('huge', 'wb', 0); [f.write(bytes(1 << 20)) for _ in range(64)]; signal.pause()"
    assert attempts(world, steps, "--small")[1] == "room for its files"


@each_kind
def test_after_sigkill_no_process_and_no_file_is_left(world):
    name = f"600.{os.getpid()}"
    steps = f"tempfile.mkstemp(dir='/tmp'); subprocess.run(['setsid', '--wait', 'sleep', '{name}'])"
    world.write("steps.txt", steps)
    before = world.state()
    with world.start(sys.executable, PROGRAMS / "sandboxed.py") as running:
        sleeper = wait_until(lambda: process_with(name))
        running.kill()
    wait_until(lambda: not is_alive(sleeper) and not list(world.tmp.glob("segdbg-*")))
    assert world.state() == before
