"""The checks made on every node."""

from ezpz.doctor import network, packages, space, torch_check, tracking
from ezpz.doctor.child import run_checks
from ezpz.doctor.finding import Check, Situation

CHECKS: dict[str, Check] = {
    "python": packages.check_python,
    "packages": packages.check_packages,
    "network": network.check_network,
    "wandb": tracking.check_wandb,
    "torch": torch_check.check_torch,
    "space": space.local,
}


def main(situation: Situation) -> None:
    run_checks(CHECKS, situation)
