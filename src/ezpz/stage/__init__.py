"""Copying an environment, a folder or a tarball to each node's own disk."""

from typing import TYPE_CHECKING

from ezpz.common.text import listing
from ezpz.errors import EzpzError

if TYPE_CHECKING:
    from ezpz.launch.plan import Plan


class NodesFailed(EzpzError):
    """Some nodes have no copy: they are full, or did not answer."""

    def __init__(self, hosts: list[str], reason: str, fix: str) -> None:
        super().__init__(f"cannot stage on {listing(hosts)}: {reason}", fix)
        self.hosts, self.reason = hosts, reason


def staged_plan(plan: "Plan") -> "Plan":
    """Stage the active environment on the plan's hosts, and have the plan run from the copy."""
    # Every node imports this package too, from the shared file system.
    from ezpz.stage.redirect import stage_and_redirect

    return stage_and_redirect(plan)
