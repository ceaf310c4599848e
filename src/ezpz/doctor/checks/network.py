"""Host names and interface variables, as gloo and NCCL will read them. Nothing is sent."""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Iterator

from ezpz.cluster import network
from ezpz.cluster.hosts import same_host
from ezpz.common.text import listing
from ezpz.doctor.finding import ERROR, OK, WARNING, CheckContext, Finding

EXACT_VARIABLES = ("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME")
NCCL_VARIABLE = "NCCL_SOCKET_IFNAME"
LOOPBACKS = {"lo", "lo0"}
MASTER_BY_NUMBER = "export MASTER_ADDR=$(ezpz launch --quiet -n 1 hostname -I | cut -d' ' -f1)"
CONTAINER_PREFIXES = ("docker", "br-", "cni", "podman", "virbr", "veth", "flannel", "cali", "lxc")


def check_network(context: CheckContext) -> Iterator[Finding]:
    usable = interfaces()
    peers = filter(None, map(network.resolve, context.peers))
    routes = (network.interface_towards(peer) for peer in peers if not network.is_loopback(peer))
    fabric = next(filter(None, routes), "")
    problems = [*check_variables(usable, fabric, context), *_check_names(fabric, context)]
    yield from problems
    if fabric:
        mtu = struct.unpack_from("i", network.ask_interface(network.SIOCGIFMTU, fabric), 16)[0]
        message = "" if problems else f"the nodes meet over {fabric}"
        yield Finding("network", OK, message, facts={"MTU": str(mtu)})
    elif not problems:
        yield Finding("network", OK, f"interfaces {listing(usable)}")


def interfaces() -> list[str]:
    """Return the interfaces that have an address. The backends consider no others."""
    names = [name for _, name in socket.if_nameindex()]
    if sys.platform != "linux":
        return names
    addressed = set()
    with contextlib.suppress(OSError), open("/proc/net/if_inet6") as file:
        addressed = {line.split()[-1] for line in file if not line.startswith("fe80")}
    for name in names:
        with contextlib.suppress(OSError):
            network.ask_interface(network.SIOCGIFADDR, name)
            addressed.add(name)
    return [name for name in names if name in addressed]


def nccl_choice(setting: str, usable: list[str]) -> list[str]:
    """Return the interfaces that NCCL would take: by prefix, with ^ to exclude and = for exact."""
    excludes, setting = setting.startswith("^"), setting.removeprefix("^")
    wanted = tuple(filter(None, setting.removeprefix("=").split(",")))
    is_exact = setting.startswith("=")
    return [n for n in usable if (n in wanted if is_exact else n.startswith(wanted)) != excludes]


def check_variables(usable: list[str], fabric: str, context: CheckContext) -> Iterator[Finding]:
    for name in (*EXACT_VARIABLES, NCCL_VARIABLE):
        value = os.environ.get(name, "")
        # A login node need not have the compute nodes' interfaces.
        if not value or (context.login and name in context.table_env):
            continue
        chosen = nccl_choice(value, usable) if name == NCCL_VARIABLE else value.split(",")
        status = ERROR
        if name != NCCL_VARIABLE and value[0] in "^=":
            fault = f"uses {value[0]}, which only NCCL understands"
        elif not chosen or not set(chosen) <= {"", *usable}:
            fault = "names an interface that is absent or has no address"
            status = WARNING if context.login else ERROR
        elif context.peers and set(chosen) <= LOOPBACKS:
            fault = "is loopback, which other nodes cannot reach"
        else:
            continue
        message = f"{name}={value} {fault}; the interfaces are {listing(usable, 12)}"
        remedy = f"export {name}={fabric}" if fabric else f"unset {name}"
        yield Finding("network", status, message, remedy)
    if fabric and context.gpu_type in ("NVIDIA", "AMD") and not os.environ.get(NCCL_VARIABLE):
        # NCCL's own order of preference. It skips virbr since 2.28.3.
        default = [*nccl_choice("ib", usable), *nccl_choice("^docker,lo,virbr", usable), fabric][0]
        if default != fabric and default.startswith(CONTAINER_PREFIXES):
            message = f"{NCCL_VARIABLE} is not set, so NCCL will take {default}, a container's"
            yield Finding("network", WARNING, message, f"export {NCCL_VARIABLE}={fabric}")


def _check_names(fabric: str, context: CheckContext) -> Iterator[Finding]:
    if not context.peers:  # with one host, a loopback address does no harm
        return
    master, own = context.peers[0], socket.gethostname()
    address = _address(master)
    remedy = "unset MASTER_ADDR" if context.preset_master else MASTER_BY_NUMBER
    if not address:
        message = f"the master's address, {master}, does not resolve"
        yield Finding("network", ERROR, message, remedy, is_about_master=True)
    elif network.is_loopback(address) and not same_host(master, own):
        message = f"the master, {master}, {_as_loopback(master, address)}"
        yield Finding("network", ERROR, message, remedy, is_about_master=True)
    address = _address(own)
    if (not address or network.is_loopback(address)) and not os.environ.get(EXACT_VARIABLES[0]):
        fault = _as_loopback(own, address) if address else "does not resolve"
        message = f"its own name {fault}, so gloo cannot reach it without ezpz.setup_torch"
        interface = fabric or [*nccl_choice("^docker,lo", interfaces()), "eth0"][0]
        settings = " ".join(f"{name}={interface}" for name in EXACT_VARIABLES)
        yield Finding("network", WARNING, message, f"export {settings}")


def _address(host: str) -> str:
    with contextlib.suppress(OSError, UnicodeError):
        return network.resolve(host) or str(socket.getaddrinfo(host, None)[0][4][0])
    return ""


def _as_loopback(host: str, address: str) -> str:
    """Say where the address comes from. The name is left out, so that findings are equal."""
    with contextlib.suppress(OSError), open("/etc/hosts", errors="replace") as file:
        for number, line in enumerate(file, 1):
            words = line.partition("#")[0].lower().split()
            if words[:1] == [address] and host.lower() in words:
                return f"resolves to loopback ({address}, by line {number} of /etc/hosts)"
    return f"resolves to loopback ({address})"
