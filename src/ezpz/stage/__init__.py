"""Copying an environment, a folder or a tarball to each node's own disk."""

from ezpz.common.text import listing
from ezpz.errors import EzpzError


class NodesFailed(EzpzError):
    """Some nodes have no copy: they are full, or did not answer."""

    def __init__(self, hosts: list[str], reason: str, fix: str) -> None:
        super().__init__(f"cannot stage on {listing(hosts)}: {reason}", fix)
        self.hosts, self.reason = hosts, reason
