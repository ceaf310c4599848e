"""The rules for MASTER_ADDR and MASTER_PORT, which the launch and the ranks share."""

# Below torchrun's own ports (29400 and 29500), and below those of outgoing connections.
PORTS = range(20000, 29400)


def address_of(host: str, suffix: str) -> str:
    """Add the machine table's `master_suffix` to a short name, like `_ezpz_master_address`."""
    return host if "." in host or host.endswith(suffix) else host + suffix
