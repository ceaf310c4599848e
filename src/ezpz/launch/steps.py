"""A launch from its options: plan it, claim its slots, and supervise it."""

import os

from ezpz.common import messages
from ezpz.plan.claims import sharing_the_job
from ezpz.plan.options import Options
from ezpz.plan.plan import Plan
from ezpz.plan.planning import make_plan
from ezpz.plan.stdin_program import with_program
from ezpz.supervisor import address
from ezpz.supervisor.session import Session
from ezpz.supervisor.supervise import supervise


def launch(options: Options) -> int:
    """Run the launch, and return its exit status."""
    # Or the next pipe would take the place of a standard stream that the caller closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    options = with_program(options)
    plan = make_plan(options)
    address.given_port_range()  # a bad one is refused before anything is made
    if options.dry_run:
        for warning in plan.warnings:
            messages.warn(warning)
        master = plan.preset("MASTER_ADDR") or plan.master
        messages.show(f"# {plan.summary()}, {plan.launcher}, MASTER_ADDR={master}", plan.shown())
        return 0
    with sharing_the_job(options, plan) as plan:

        def on_hosts(hostfile: str) -> Plan:
            return make_plan(options, hostfile, plan.counts)._replace(devices=plan.devices)

        return supervise(Session(plan), plan, stage if options.stage else None, on_hosts).status


def stage(plan: Plan) -> Plan:
    from ezpz.stage.redirect import stage_for  # here, so that other launches start sooner

    return stage_for(plan)(plan)
