"""What lies outside a sandbox: the few things that a job keeps, and the sockets that it must not reach."""

import glob
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress

from segdbg.linux.job_files import read_text

_GPU = r"nvidia.*|dri(/.*)?|kfd|dxg|accel(/.*)?|neuron\d+|nvhost.*|nvgpu.*|nvmap"
GPU = re.compile(rf"/dev/({_GPU})")
KEPT_DEVICE = re.compile(rf"/dev/(null|zero|full|u?random|tty|(pts/)?ptmx|{_GPU})")
_USER_DATABASES = ("/run/nscd/socket", "/var/lib/sss/pipes/nss", "/run/systemd/userdb/*")
_GPU_SERVICES = ("/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket", "/tmp/nvidia-mps/control")
_DISPLAY = re.compile(r"(?:unix)?(?P<host>.*):(?P<number>\d+)(\.\d+)?")
_FIRST_DISPLAY_PORT = 6000
_USUAL_PLACES = ("/run/*", "/run/*/*", "/run/user/*/*", "/dev/log")


def kept_sockets(variables: Mapping[str, str]) -> set[str]:
    """The display's, and those that tell a job who its user is or serve its GPUs. An abstract name starts with @."""
    paths = [path for pattern in (*_USER_DATABASES, *_GPU_SERVICES) for path in glob.glob(pattern)]
    paths.append(os.path.join(variables.get("XDG_RUNTIME_DIR", "/"), variables.get("WAYLAND_DISPLAY", "")))
    kept = {os.path.realpath(path) for path in paths if is_socket(path)}
    if (display := _DISPLAY.fullmatch(variables.get("DISPLAY", ""))) and not display["host"]:
        path = f"/tmp/.X11-unix/X{display['number']}"
        kept |= {os.path.realpath(path), f"@{path}"}
    return kept


def display_port(variables: Mapping[str, str]) -> int | None:
    """For a display that is reached by TCP, as under `ssh -X`."""
    display = _DISPLAY.fullmatch(variables.get("DISPLAY", ""))
    return _FIRST_DISPLAY_PORT + int(display["number"]) if display and display["host"] else None


def display_needs_network(variables: Mapping[str, str]) -> bool:
    """Whether the display has no socket file, and so is out of reach from another network namespace."""
    abstract = [name for name in kept_sockets(variables) if name.startswith("@")]
    return display_port(variables) is not None or any(not is_socket(name[1:]) for name in abstract)


def socket_table(process: int | None, name: str) -> list[list[str]]:
    """The rows of a table in /proc/net. `process` is a descriptor of a /proc/PID folder, and None is this process."""
    path = f"/proc/self/net/{name}" if process is None else f"/proc/self/fd/{process}/net/{name}"
    return [line.split(maxsplit=7 if name == "unix" else -1) for line in read_text(path).split("\n")[1:-1]]


def socket_files(process: int) -> set[str]:
    """Those that are bound in the network of that process, and others in the usual places."""
    names = {row[7] for row in socket_table(process, "unix") if row[7:]}
    paths = {name for name in names if name.startswith("/")}
    if relative := [name for name in names - paths if not name.startswith("@")]:
        starts = {os.getcwd()}
        for link in glob.glob("/proc/[0-9]*/cwd"):
            with suppress(OSError):
                starts.add(os.readlink(link))
        paths |= {os.path.join(start, name) for start in starts for name in relative}
    paths |= {path for pattern in _USUAL_PLACES for path in glob.glob(pattern)}
    return {os.path.realpath(path) for path in paths if is_socket(path)}


def own_addresses() -> list[str]:
    """This machine's IPv4 ones, but for the loopback's."""
    found = re.findall(r"-- (\S+)\n\s+/32 host LOCAL", read_text("/proc/net/fib_trie"))
    return [address for address in dict.fromkeys(found) if not address.startswith("127.")]


def is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False
