"""Two hosts made of namespaces, with a cable between them and no route to anything else."""

import shlex
import subprocess

_NAMESPACES = ["--net", "--uts", "--mount", "--pid", "--ipc"]
ADDRESSES = {"alpha": "10.77.0.1", "beta": "10.77.0.2"}
CABLE = "cable0"


class Host:
    """`home` is the same path on both hosts, and a folder of each one's own. From outside, that is `self.files`."""

    def __init__(self, segdbg, name, home):
        self.name, self.address, self.home, self.files = name, ADDRESSES[name], home, segdbg.folder / name
        self._segdbg = segdbg
        self.files.mkdir()
        names = segdbg.folder / "hosts"
        names.write_text("127.0.0.1 localhost\n" + "".join(f"{ip} {each}\n" for each, ip in ADDRESSES.items()))
        # When this shell ends, so does every process of the host.
        boot = f"""
            set -e; hostname {name}; ip link set lo up
            mount --bind {shlex.quote(str(self.files))} {home}; mount -t tmpfs tmpfs /dev/shm
            mount --bind {shlex.quote(str(names))} /etc/hosts; mount --bind /dev/null /etc/resolv.conf
            echo up; cat
        """
        self.first = segdbg.start("unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc", "sh", "-c", boot)
        assert self.first.stdout.readline() == "up\n", self.first.stderr.read()

    def start(self, line, env=None):
        """Starts a shell's line. Its stderr goes with its stdout."""
        own = f"/proc/{self.first.pid}/ns"
        enter = [f"--net={own}/net", f"--uts={own}/uts", f"--mount={own}/mnt", f"--ipc={own}/ipc"]
        command = ["nsenter", *enter, f"--pid={own}/pid_for_children", "sh", "-c", f"cd {self.home} && {line}"]
        env = {"HOME": self.home, "GLOO_SOCKET_IFNAME": CABLE, **(env or {})}
        return self._segdbg.start(*command, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)

    def run(self, line, env=None):
        process = self.start(line, env)
        output, _ = process.communicate(timeout=170)
        return subprocess.CompletedProcess(line, process.returncode, output)


def connected_hosts(segdbg, home):
    hosts = [Host(segdbg, name, home) for name in ADDRESSES]
    first, second = (str(host.first.pid) for host in hosts)
    cable = ["ip", "link", "add", CABLE, "type", "veth", "peer", "name", CABLE, "netns", second]
    subprocess.run(["nsenter", "--net", "--target", first, *cable], check=True)
    for host in hosts:
        done = host.run(f"ip address add {host.address}/24 dev {CABLE} && ip link set {CABLE} up && ip route")
        assert done.returncode == 0 and "default" not in done.stdout, done.stdout
    return hosts
