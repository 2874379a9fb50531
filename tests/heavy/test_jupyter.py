import json

import pytest

from tests.harness import SEGDBG, crashed_thread, frames

pytestmark = pytest.mark.heavy

NOTEBOOK = r"""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(kernel_name="segdbg", startup_timeout=120)

    def interrupt_once_running(message):
        if message["msg_type"] == "stream":
            manager.interrupt_kernel()

    def run(cell, **options):
        return client.execute_interactive(cell, timeout=60, **options)["content"].get("ename", "ok")

    def restart():
        manager.restart_kernel()
        client.wait_for_ready(120)

    run("kept = 1")
    print("interrupt:", run("print(flush=True)\nwhile True: pass", output_hook=interrupt_once_running), run("kept"))
    restart()
    print("restart:", run("kept", output_hook=id))
    run("import ctypes\ndef load(address):\n    return ctypes.string_at(address)")
    client.execute("rows = []\nrows.append(load(8))")
    print("crash:", manager.provisioner.process.wait())
    restart()
    print("again:", run("1", output_hook=id))
    manager.shutdown_kernel()
"""


def test_a_kernel_is_interrupted_restarted_and_reported(segdbg, offline, jobs):
    kernel = [str(jobs / "python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = segdbg.folder / "kernels" / "segdbg" / "kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": [SEGDBG, "run", "--", *kernel], "display_name": "x", "language": "python"}))
    folders = dict.fromkeys(("HOME", "JUPYTER_PATH"), str(segdbg.folder))
    done = offline("python", segdbg.script(NOTEBOOK), env=folders)
    for line in ("interrupt: KeyboardInterrupt ok", "restart: NameError", "crash: 139", "again: ok"):
        assert line in done.stdout, done.stdout
    in_cells = [(frame["line"], frame["source"]) for frame in frames(crashed_thread(segdbg.report()), "python")[1:3]]
    assert in_cells == [(3, "return ctypes.string_at(address)"), (2, "rows.append(load(8))")]
    assert segdbg.report()["python_location"]["function"] == "load"


WITH_EXTENSION = r"""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(startup_timeout=120)
    client.execute_interactive("%load_ext segdbg\nimport ctypes")
    client.execute("rows = []\nrows.append(ctypes.string_at(8))")
    print("crash:", manager.provisioner.process.wait())
    manager.restart_kernel()
    client.wait_for_ready(120)
    client.execute_interactive("%load_ext segdbg", output_hook=lambda message: print(message["content"].get("text")))
    manager.shutdown_kernel()
"""


def test_the_extension_tells_the_next_kernel_of_the_crash(segdbg, offline):
    done = offline("python", segdbg.script(WITH_EXTENSION), env={"HOME": str(segdbg.folder)})
    assert "crash: -11" in done.stdout
    assert "rows.append(ctypes.string_at(8))" in done.stdout.partition("the last crash here")[2]
    assert segdbg.report()["python_location"]["line"] == 2
