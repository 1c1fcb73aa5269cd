"""Finds the local user who owns the other end of a TCP connection."""

import socket
import struct
import sys
from ipaddress import ip_address

type SocketAddress = tuple[str, int]

# From sock_diag(7). /proc/net/tcp has the same data, but reading it takes milliseconds.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_ESTABLISHED, _ANY = 4, 20, 1, 1, 0xFFFFFFFF
# nlmsghdr, then inet_diag_req_v2.
_REQUEST = struct.Struct("=IHH8x BB2xI 2s2s16s16s 4xII")
# The type in nlmsghdr, then the state and uid in inet_diag_msg.
_RESPONSE = struct.Struct("=4xH10x xB62xI")


def get_client_uid(client: SocketAddress, server: SocketAddress) -> int | None:
    """Return None if `client` is on another computer or has closed its socket, or if this is not Linux."""
    if sys.platform != "linux":
        return None
    try:
        source, destination = ip_address(client[0]), ip_address(server[0])
        family = socket.AF_INET if source.version == 4 else socket.AF_INET6
        request = _REQUEST.pack(
            *(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST),
            *(family, socket.IPPROTO_TCP, _ANY),
            *(client[1].to_bytes(2), server[1].to_bytes(2), source.packed, destination.packed, _ANY, _ANY),
        )
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
            netlink.send(request)
            message_type, state, uid = _RESPONSE.unpack_from(netlink.recv(8192))
    except OSError, ValueError, struct.error:
        return None
    # Without such a connection, the kernel reports any socket that listens on the client's port.
    return uid if message_type == _SOCK_DIAG_BY_FAMILY and state == _TCP_ESTABLISHED else None
