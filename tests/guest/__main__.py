"""Runs a command as root in an emulated aarch64 machine, in a copy of this checkout, and exits with its status.

The machine has no network. Its /out is build/guest/ here, and all else that it writes is thrown away.
"""

import argparse
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.guest import checkout, image

# QEMU's own algorithm for signing pointers is several times faster than the architecture's.
NEWEST_CPU = "max,pauth-impdef=on"
GUEST_FAILED = 125


def boot(system, kernel, folder, command, *, cpu=NEWEST_CPU, cpus=1, real_time=False, keep_changes=False):
    """`folder` holds checkout.img. The guest finds its command there, and leaves its status."""
    out = checkout.ROOT / "build" / "guest"
    for shared in (out, image.CACHE / "compiled"):
        shared.mkdir(parents=True, exist_ok=True)
    (folder / "command").write_text(f"exec {shlex.join(command)}\n")
    for script in ("session.sh", "caching_compiler.py"):
        shutil.copy(Path(__file__).with_name(script), folder)

    qemu = ["qemu-system-aarch64", "-nodefaults", "-no-reboot", "-display", "none", "-nic", "none"]
    qemu += ["-machine", "virt,gic-version=3", "-cpu", cpu, "-smp", str(cpus), "-m", "3G"]
    if not real_time:
        # An instruction takes 1 ns of the guest's time, so segdbg's own time limits hold however busy this machine is.
        qemu += ["-icount", "shift=0"]
    qemu += ["-kernel", system / f"{kernel}.kernel", "-initrd", system / f"{kernel}.initrd"]
    qemu += ["-append", f"quiet panic=-1 cryptomgr.notests {image.MARK}", "-serial", f"file:{folder}/console"]
    qemu += ["-chardev", "file,id=output,path=/dev/stdout,append=on"]
    qemu += ["-device", "virtio-serial-device", "-device", "virtserialport,chardev=output"]
    for name, file, is_kept in ("system", system / "system.img", keep_changes), ("src", folder / "checkout.img", True):
        qemu += [
            "-drive",
            f"id={name},if=none,format=raw,cache=unsafe,file={file},snapshot={'off' if is_kept else 'on'}",
        ]
        qemu += ["-device", f"virtio-blk-device,drive={name}"]
    for name, path in ("session", folder), ("out", out), ("compiled", image.CACHE / "compiled"):
        qemu += ["-fsdev", f"local,id={name},path={path},security_model=none"]
        qemu += ["-device", f"virtio-9p-device,fsdev={name},mount_tag={name}"]

    # QEMU opens its output anew, so it gets a pipe: in a file it would have a position of its own.
    with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as machine:
        try:
            while output := machine.stdout.read1():
                sys.stdout.buffer.write(output)
                sys.stdout.buffer.flush()
        finally:
            machine.terminate()
    if (folder / "status").exists():
        return int((folder / "status").read_text())
    console = (folder / "console").read_text(errors="replace") if (folder / "console").exists() else ""
    print(f"{console[-4000:]}\nThe guest ended before its command did.", file=sys.stderr)
    return GUEST_FAILED


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.guest", description=__doc__)
    parser.add_argument("--cpus", type=int, default=1, help="how many CPUs (default: 1)")
    parser.add_argument("--cpu", default=NEWEST_CPU, help="QEMU's model, such as neoverse-n1, which has no SVE")
    parser.add_argument("--pages", choices=image.KERNELS, default="4k", help="the kernel's page size")
    parser.add_argument("--real-time", action="store_true", help="use this machine's clock, and a thread for each CPU")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command:
        parser.error("give a command")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="segdbg-guest-") as name:
        folder = Path(name)
        checkout.make_disk(folder)
        system = image.cached(lambda new: boot(new, "4k", folder, image.FIRST_COMMAND, keep_changes=True))
        (folder / "status").unlink(missing_ok=True)
        return boot(
            system,
            options.pages,
            folder,
            options.command,
            cpu=options.cpu,
            cpus=options.cpus,
            real_time=options.real_time,
        )


sys.exit(main())
