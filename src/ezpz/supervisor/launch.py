"""A launch from plan to verdict, through as many attempts as the user allows."""

import os
import shlex
import time

from ezpz.cluster import unfinished
from ezpz.cluster.job_end import ask_for_end
from ezpz.cluster.ports import PORT_TRIES
from ezpz.common import messages
from ezpz.common.secrets import redact, show_command
from ezpz.common.text import without_escapes
from ezpz.diagnosis.groups import NO_STACK
from ezpz.diagnosis.verdict import Verdict
from ezpz.errors import EzpzError
from ezpz.plan import containers, wrappers
from ezpz.plan.claims import sharing_the_job
from ezpz.plan.options import Options
from ezpz.plan.plan import Plan, make_plan
from ezpz.plan.stdin_program import with_program
from ezpz.protocol.config import SET_PREFIX
from ezpz.stage import NodesFailed
from ezpz.store.run_folder import HOSTS
from ezpz.supervisor import address
from ezpz.supervisor.agent_config import make_agent_config
from ezpz.supervisor.announce import announce
from ezpz.supervisor.attempt import Attempt
from ezpz.supervisor.limits import for_job
from ezpz.supervisor.retry import Retries
from ezpz.supervisor.session import Session

CLOCK_SLACK = 5.0  # between the scheduler and this host


def supervise(options: Options) -> int:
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
    with sharing_the_job(options, plan) as (plan, placement):
        session = Session(options)
        session.placement = placement
        return run_session(session, plan).status


def run_session(session: Session, plan: Plan) -> Verdict:
    """Run the attempts, record and show the verdict, and close the session."""
    options = session.options
    try:
        verdict = _run_attempts(session, plan)
        if verdict.kind == "success" and session.program_was_warned and session.is_trial:
            # It may have saved and left, and a sweep never repeats a success.
            verdict = Verdict("stopped", 0, "stopped for time: it ended after a warning signal")
        elif verdict.hides_a_crash and session.is_trial:
            verdict = verdict._replace(kind="error", status=1, certain=False)
        elif verdict.kind == "success" and session.is_trial:
            session.wait_for_output()
            if lost := session.output.writer.lost:
                verdict = Verdict("launcher", 1, f"its output was lost: {lost}")
        session.record(verdict, final=True)
        if why := _why_unfinished(session, verdict):
            unfinished.mark(why)
        for finding in session.findings():
            session.printer.say(finding.line())
        if verdict.kind == "launcher" and options.launcher_flags:
            flags = show_command(options.launcher_flags)
            verdict = verdict.with_detail("hint", f"ezpz passed these on to it: {flags}")
        if verdict.kind != "success":
            more = f"ezpz report {shlex.quote(session.folder.shown)}"
            _show(session, verdict.with_detail("more", more))
    except EzpzError as error:
        session.record(Verdict("launcher", error.status, error.cause), final=True)
        raise
    finally:
        session.close()
    return verdict


def _why_unfinished(session: Session, verdict: Verdict) -> str:
    """Why `ezpz submit --until-done` should run this launch again; empty if it should not."""
    if verdict.kind == "lost":
        return unfinished.LOST
    if verdict.kind == "stopped" and not verdict.status:
        return unfinished.STOPPED
    return unfinished.WARNED if session.program_was_warned else ""


def _show(session: Session, verdict: Verdict) -> None:
    session.output.say(without_escapes(redact("\n".join(verdict.lines()))))


def _run_attempts(session: Session, plan: Plan) -> Verdict:
    options = session.options
    if plan.env.get("EZPZ_JOB_ID"):
        session.limits = for_job(session.limits)
    retries = Retries(options, plan.hosts, plan.job_hosts)
    announce(session, plan, has_spares=bool(retries.spares))
    first_host = plan.hosts[0]
    while True:
        session.limits = session.limits._replace(settle=retries.settle())
        verdict = _staged_attempt(session, plan) if options.stage else _attempt(session, plan)
        at_limit = time.time() > float(plan.end or "inf") - CLOCK_SLACK
        if at_limit and verdict.status:  # a suspension moves the end
            at_limit = time.time() > ask_for_end() - CLOCK_SLACK
        if at_limit and verdict.kind == "stopped" and verdict.status:
            verdict = verdict._replace(cause="stopped at the job's time limit")
        out_of_time = session.warned_of_the_end or at_limit
        step = retries.after(verdict._replace(kind="stopped") if out_of_time else verdict)
        if not step.go_on:
            return verdict.with_detail("note", step.why) if step.why else verdict
        if session.ending_signal:
            return verdict
        session.record(verdict, final=False)
        _show(session, verdict)
        session.printer.say(step.why)
        session.pause(step.pause)
        if session.ending_signal:
            return verdict
        session.verdicts.append(verdict)
        if step.swapped:
            hosts = f"{HOSTS}-{len(session.verdicts)}"
            if not session.folder.write_now(hosts, "\n".join([*retries.hosts, ""])):
                return session.verdicts.pop()
            plan = make_plan(options, session.folder.file(hosts), plan.counts)
            if plan.hosts[0] != first_host and plan.preset("MASTER_ADDR"):
                session.warn(f"rank 0 has moved, so MASTER_ADDR is now {plan.master}")
                plan.env["MASTER_ADDR"] = plan.env[SET_PREFIX + "MASTER_ADDR"] = plan.master


def _staged_attempt(session: Session, plan: Plan) -> Verdict:
    from ezpz.stage.redirect import staged_plan  # here, so that other launches start sooner

    session.wait_for_output()  # staging prints for itself
    try:
        plan = staged_plan(plan)
    except NodesFailed as failure:
        if not session.options.auto_retry:
            raise
        verdict = Verdict(
            "launcher", failure.status, failure.cause, lost_hosts=tuple(failure.hosts)
        )
        return verdict.with_detail("fix", failure.fix) if failure.fix else verdict
    return _attempt(session, plan)


def _explain_container(verdict: Verdict, plan: Plan) -> Verdict:
    failure = containers.start_failure(verdict.status) if plan.container else None
    if failure and verdict.kind == "launcher":
        return verdict._replace(cause=failure[0], details=(("fix", failure[1]),))
    hint = wrappers.missing_stack_hint(plan.command)
    if hint and any(NO_STACK in line for line in verdict.lines()):
        return verdict.with_detail("hint", hint)
    return verdict


def _attempt(session: Session, plan: Plan) -> Verdict:
    """A port that we chose and find taken is no failure, and costs no retry."""
    for trial in range(PORT_TRIES):
        config = make_agent_config(session, plan)
        attempt = Attempt(session, plan, config)
        verdict = _explain_container(attempt.run(), plan)
        ours = config.own_port and config.env["MASTER_PORT"] in verdict.cause
        if verdict.kind != "port" or not ours or session.ending_signal:
            break
        if attempt.evidence.failures[verdict.rank or 0].stack:  # the program had begun
            if trial:
                break
            session.warn("another program took the rendezvous port; starting again on a new one")
    return verdict
