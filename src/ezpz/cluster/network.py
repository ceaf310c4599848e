"""This host's addresses and interfaces. Nothing here sends a packet, except to a name server."""

import contextlib
import fcntl
import socket

LOOPBACK = "127.0.0.1"
SIOCGIFADDR, SIOCGIFMTU = 0x8915, 0x8921  # Linux's requests for an interface's address and MTU


def resolve(host: str) -> str:
    """Return the host's IPv4 address, or nothing."""
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError):
        return ""


def is_loopback(address: str) -> bool:
    return address.startswith("127.")


def own_address_towards(address: str) -> str:
    """Return the address from which this host would reach `address`, if there is a route."""
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))  # for UDP this only chooses a route, so any port will do
        return str(probe.getsockname()[0])
    return ""


def ask_interface(request: int, interface: str) -> bytes:
    """Return the kernel's answer to SIOCGIFADDR or SIOCGIFMTU, as a `struct ifreq`."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        return fcntl.ioctl(probe, request, interface.encode().ljust(40, b"\0"))


def interface_towards(address: str) -> str | None:
    """Return the network interface by which this host reaches `address`."""
    own = own_address_towards(address)
    with contextlib.suppress(OSError):
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                if socket.inet_ntoa(ask_interface(SIOCGIFADDR, name)[20:24]) == own:
                    return name
    return None
