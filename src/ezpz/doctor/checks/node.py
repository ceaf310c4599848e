"""The checks made on every node."""

from ezpz.doctor.checks import network, packages, space, torch_import, wandb_settings
from ezpz.doctor.children import run_checks
from ezpz.doctor.finding import Check, CheckContext

CHECKS: dict[str, Check] = {
    "python": packages.check_python,
    "packages": packages.check_packages,
    "network": network.check_network,
    "wandb": wandb_settings.check_wandb,
    "torch": torch_import.check_torch,
    "space": space.check_node_folders,
}


def main(context: CheckContext) -> None:
    run_checks(CHECKS, context)
