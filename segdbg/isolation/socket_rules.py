"""Which sockets a job may reach: its own, and those that it keeps."""

import errno
import ipaddress
import os
import socket
import struct
import time
from collections.abc import Mapping

from segdbg.isolation import outside, processes
from segdbg.isolation.file_rules import FileRules, resolved
from segdbg.isolation.means import Means
from segdbg.isolation.refusals import Need, Refusal
from segdbg.isolation.seccomp import Call
from segdbg.isolation.system_calls import Effect

_LONGEST_ADDRESS = 128
_HANDLERS_SOCKET = "@segdbg-"
_NAME_SERVER_PORT = 53
_LISTENING = "0A"
_CLOCK_TICK = 0.01
"""A file's time may be behind by that much."""


class SocketRules:
    """`machine` is a descriptor of a /proc/PID folder outside the sandbox, whose tables list the real servers."""

    def __init__(
        self, means: Means, variables: Mapping[str, str], machine: int, files: FileRules, refused: list[Refusal]
    ) -> None:
        self._means, self._machine, self._files, self._refused = means, machine, files, refused
        self._kept, self._display_port = outside.kept_sockets(variables), outside.display_port(variables)
        self._started = time.time() - _CLOCK_TICK
        self.took_a_name = False
        """Whether it has bound a fixed port or name in the machine's network, which a second job could not."""

    def judge(self, call: Call) -> int | None:
        address = _address_in(call)
        family = int.from_bytes(address[:2], "little")
        if family == socket.AF_UNIX and address[2:]:
            name = os.fsdecode(address[2:])
            if name.startswith("\0"):
                return self._judge_abstract(call, name.replace("\0", "@"))
            return self._judge_file(call, name.partition("\0")[0])
        if self._means.reaches_out or family in (socket.AF_UNSPEC, socket.AF_UNIX, socket.AF_NETLINK):
            return None
        if family not in (socket.AF_INET, socket.AF_INET6):
            return self._refuse(f"a socket of address family {family}", errno.EAFNOSUPPORT)
        host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
        port = int.from_bytes(address[2:4], "big")
        if call.name == "bind":
            return self._judge_port(port)
        return self._judge_server(str(getattr(host, "ipv4_mapped", None) or host), port)

    def _judge_file(self, call: Call, name: str) -> int | None:
        path = resolved(call.tid, os.path.join(f"/proc/{call.tid}/cwd", name), follows_link=call.name != "bind")
        if call.name == "bind":
            return None if os.path.lexists(path) else self._files.judge_change(path, Effect.MAKES)
        if self._means.reaches_out or path in self._kept or not outside.is_socket(path):
            return None
        # A real one keeps its time under an overlay, and so does its stand-in in a copy.
        if self._files.is_private(path) and os.stat(path).st_mtime > self._started:
            return None
        return self._refuse(f"a connection to {path}", errno.ECONNREFUSED)

    def _judge_abstract(self, call: Call, name: str) -> int | None:
        self.took_a_name |= call.name == "bind" and not self._means.own_network
        if self._means.reaches_out or call.name == "bind" or name in self._kept or name.startswith(_HANDLERS_SOCKET):
            return None
        if self._are_others({row[6] for row in outside.socket_table(self._machine, "unix") if row[7:] == [name]}):
            return self._refuse(f"a connection to {name}", errno.ECONNREFUSED)
        return None

    def _judge_port(self, port: int) -> int | None:
        if not port or self._means.own_network:
            return None
        self.took_a_name = True
        if self._are_others(_servers_at(port, self._machine)):
            return self._refuse(f"port {port}, which a server has", errno.EADDRINUSE)
        return None

    def _judge_server(self, host: str, port: int) -> int | None:
        if port == self._display_port:
            return None
        words = "the look-up of a host's name" if port == _NAME_SERVER_PORT else f"a connection to {host} port {port}"
        if not _is_this_machine(host):
            return self._refuse(words, errno.ENETUNREACH)
        if self._means.own_network and _servers_at(port, None):
            return None
        return self._refuse(words, errno.ECONNREFUSED) if self._are_others(_servers_at(port, self._machine)) else None

    def _are_others(self, inodes: set[str]) -> bool:
        return bool(inodes) and (self._means.own_network or not inodes <= processes.own_sockets())

    def _refuse(self, words: str, error: int) -> int:
        self._refused.append(Refusal(Need.SERVER, words))
        return error


def _servers_at(port: int, process: int | None) -> set[str]:
    return {
        row[9]
        for table in ("tcp", "tcp6", "udp", "udp6")
        for row in outside.socket_table(process, table)
        if int(row[1].rpartition(":")[2], 16) == port and (row[3] == _LISTENING or table.startswith("udp"))
    }


def _address_in(call: Call) -> bytes:
    if call.name in ("sendmsg", "sendmmsg"):
        address, size = struct.unpack("PI", call.memory(call.arguments[1], struct.calcsize("PI")))
    else:
        position = 4 if call.name == "sendto" else 1
        address, size = call.arguments[position], call.integer(position + 1)
    return call.memory(address, min(size, _LONGEST_ADDRESS)) if address and size > 0 else b""


def _is_this_machine(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return address.is_loopback or address.is_unspecified or host in outside.own_addresses()
