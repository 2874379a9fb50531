"""At a terminal: prompts, keys, job control, size, colour and --debug."""

import os
import shlex
import sys

import pexpect
import pytest

from tests.harness import SEGDBG, fake_gdb, is_alive, status_of, wait_until


@pytest.fixture
def terminal(segdbg):
    started = []

    def spawn(*command, **variables):
        environment = os.environ | {"TERM": "xterm", "PS1": "shell> "} | variables
        words = list(map(str, command))
        child = pexpect.spawn(
            words[0], words[1:], cwd=segdbg.folder, env=environment, dimensions=(30, 90), encoding="utf-8", timeout=60
        )
        started.append(child)
        return child

    yield spawn
    for child in started:
        child.close(force=True)


def finish(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def test_prompts_size_and_ctrl_c(segdbg, terminal, launcher):
    script = segdbg.script(
        """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        print([os.isatty(fd) for fd in range(3)], os.get_terminal_size(2).columns)
        print("hello", input("name? "))
        signal.sigwait([signal.SIGWINCH])
        input("resized? ")
        try:
            print("now", os.get_terminal_size(2).columns)
            while True:
                pass
        except KeyboardInterrupt:
            input("interrupted ")
        """
    )
    child = terminal(SEGDBG, "run", "--launcher", launcher, "--", sys.executable, script)
    child.expect_exact("[True, True, True] 90\r\nname? ")
    child.sendline("pear")
    child.expect_exact("hello pear\r\n")
    child.setwinsize(30, 120)
    child.expect_exact("resized? ")
    child.sendline()
    child.expect_exact("now 120")
    child.sendintr()
    child.expect_exact("interrupted ")
    child.sendline()
    assert finish(child) == 0


@pytest.mark.each_launcher
def test_ctrl_z_and_fg(segdbg, terminal, launcher):
    script = segdbg.script("print('got', input('first? '))")
    shell = terminal("bash", "--norc", "-i", HISTFILE="")
    shell.sendline(shlex.join([SEGDBG, "run", "--launcher", launcher, "--", sys.executable, str(script)]))
    shell.expect_exact("first? ")
    for _ in range(2):
        shell.sendcontrol("z")
        shell.expect_exact("Stopped")
        shell.expect_exact("shell> ")
        shell.sendline("fg")
        shell.expect_exact("job.py\r\n")  # which the shell prints before it wakes the job
        wait_until(lambda: (leader := os.tcgetpgrp(shell.child_fd)) != shell.pid and status_of(leader, "State") == "S")
    shell.sendline("pear")
    shell.expect_exact("got pear")
    shell.expect_exact("shell> ")
    shell.sendline("exit $?")
    assert finish(shell) == 0


def test_a_job_with_its_own_group_that_suspends_itself(segdbg, terminal, launcher):
    source = "import os, signal\nos.setpgrp()\ninput('first? ')\nsignal.raise_signal(signal.SIGTSTP)\nprint(6 * 7)"
    shell = terminal("bash", "--norc", "-i", HISTFILE="")
    shell.sendline(shlex.join([SEGDBG, "run", "--launcher", launcher, sys.executable, str(segdbg.script(source))]))
    shell.expect_exact("first? ")
    shell.sendline()
    shell.expect_exact("Stopped")
    shell.sendline("fg; exit")
    shell.expect_exact("42\r\n")
    assert finish(shell) == 0


def test_pdb(segdbg, terminal, launcher):
    child = terminal(SEGDBG, "run", "--launcher", launcher, sys.executable, segdbg.script("x = 6\nbreakpoint()\npass"))
    child.expect_exact("(Pdb) ")
    child.sendline("p x * 7")
    child.expect_exact("42")
    child.sendline("c")
    assert finish(child) == 0


def test_modes_set_through_stdout_reach_the_keyboard(segdbg, terminal):
    script = segdbg.script("import os, tty\ntty.setcbreak(1)\nprint('press')\nprint('key', os.read(0, 1))")
    child = terminal(SEGDBG, "run", sys.executable, script)
    child.expect_exact("press")
    child.send("k")
    child.expect_exact("key b'k'")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_unless_it_is_refused(job, terminal, no_color):
    child = terminal(SEGDBG, "run", *job("lib.write_at(0)"), NO_COLOR=no_color)
    assert finish(child) == 139
    assert ("\x1b[0m" in child.before) == (not no_color)


def test_a_slow_capture_has_a_status_line(segdbg, job, terminal):
    os.mkfifo(segdbg.folder / "gate")
    child = terminal(SEGDBG, "run", "--gdb", fake_gdb(segdbg.folder, "read line < gate"), *job("lib.write_at(0)"))
    child.expect_exact("reading the stopped process")
    (segdbg.folder / "gate").write_text("go\n")
    child.expect_exact("\r\x1b[K")
    assert finish(child) == 139


def test_debug_opens_gdb_on_the_crash(segdbg, job, terminal, launcher):
    command = job("def stores():\n    lib.write_at(0)\nstores()")
    child = terminal(SEGDBG, "run", "--debug", "--launcher", launcher, "--", *command, TERM="dumb")
    child.expect_exact("Saved in")
    child.expect_exact("(gdb) ")
    child.sendline("bt 3")
    child.expect_exact("write_at")
    if os.path.exists(os.path.realpath(sys.executable) + "-gdb.py"):
        child.sendline("py-bt")
        child.expect_exact("line 4, in stores")
    child.sendline("quit")
    assert finish(child) == 139 and len(segdbg.reports()) == 1


def test_closing_the_terminal_ends_the_debug_prompt(segdbg, job, terminal):
    child = terminal(SEGDBG, "run", "--debug", "--launcher", "gdb", "--", *job("os.abort()"), TERM="dumb")
    child.expect_exact("(gdb) ")
    child.ptyproc.fileobj.close()
    wait_until(lambda: not is_alive(child.pid))
    assert segdbg.report()["signal"]["name"] == "SIGABRT"


def test_with_the_guard_a_good_end_gets_a_line_at_a_terminal_only(segdbg, terminal):
    child = terminal(SEGDBG, "run", "--guard", "--", "true")
    assert finish(child) == 0 and "the guard saw no misuse" in child.before
    assert segdbg("run", "--guard", "--", "true").stderr == ""
