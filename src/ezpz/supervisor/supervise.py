"""A launch from plan to verdict, through as many attempts as the user allows."""

import shlex
import signal
import time
from collections.abc import Callable

from ezpz.cluster import unfinished
from ezpz.cluster.job_end import ask_for_end
from ezpz.cluster.ports import PORT_TRIES
from ezpz.common.secrets import redact, show_command
from ezpz.common.text import without_escapes
from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.verdict import Outcome, Verdict
from ezpz.errors import EzpzError
from ezpz.plan import containers, wrappers
from ezpz.plan.plan import Plan
from ezpz.protocol.config import SET_PREFIX
from ezpz.scheduler.jobs import End
from ezpz.store.run_folder import HOSTS
from ezpz.supervisor.agent_config import make_agent_config
from ezpz.supervisor.announce import announce
from ezpz.supervisor.attempt import Attempt
from ezpz.supervisor.retry import Retries
from ezpz.supervisor.session import Session

CLOCK_SLACK = 5.0  # between the scheduler and this host
SCHEDULER_TIMEOUT = 3.0  # the job is being ended

Stage = Callable[[Plan], Plan]  # copies the environment to the plan's hosts, and plans on the copy
OnHosts = Callable[[str], Plan]  # plans the launch again, on the hosts of this file


def supervise(
    session: Session, plan: Plan, stage: Stage | None = None, on_hosts: OnHosts | None = None
) -> Verdict:
    """Run the attempts, record and show the verdict, and close the session."""
    try:
        verdict = _run_attempts(session, plan, stage, on_hosts)
        if plan.trial and verdict.kind is Outcome.SUCCESS:
            verdict = _as_trial(session, verdict)
        session.record(verdict, final=True)
        if why := _why_unfinished(session, verdict):
            unfinished.mark(why)
        elif verdict.kind is Outcome.SUCCESS:
            session.starts.on_success()
        for finding in session.findings():
            session.printer.say(finding.line())
        if verdict.kind is Outcome.LAUNCHER and plan.asked.launcher_flags:
            flags = show_command(plan.asked.launcher_flags)
            verdict = verdict.with_detail("hint", f"ezpz passed these on to it: {flags}")
        if verdict.kind is not Outcome.SUCCESS:
            more = f"ezpz report {shlex.quote(session.folder.shown)}"
            _show(session, verdict.with_detail("more", more))
    except EzpzError as error:
        session.record(Verdict(Outcome.LAUNCHER, error.status, error.cause), final=True)
        raise
    finally:
        session.close()
    return verdict


def _as_trial(session: Session, success: Verdict) -> Verdict:
    """Judge a success more strictly, since a sweep never repeats one."""
    if session.program_was_warned:  # it may have saved and left
        return Verdict(Outcome.STOPPED, 0, "stopped for time: it ended after a warning signal")
    if success.hides_a_crash:
        return success._replace(kind=Outcome.ERROR, status=1, certain=False)
    session.wait_for_output()
    lost = session.output.writer.lost
    return Verdict(Outcome.LAUNCHER, 1, f"its output was lost: {lost}") if lost else success


def _why_unfinished(session: Session, verdict: Verdict) -> str:
    """Say why `ezpz submit --until-done` should run this launch again; empty if it should not."""
    if verdict.kind is Outcome.LOST:
        return unfinished.LOST
    if verdict.kind is Outcome.STOPPED and (not verdict.status or session.job_end == End.TIME):
        return unfinished.STOPPED
    return unfinished.WARNED if session.program_was_warned else ""


def _show(session: Session, verdict: Verdict) -> None:
    session.output.say(without_escapes(redact("\n".join(verdict.lines()))))


def _run_attempts(
    session: Session, plan: Plan, stage: Stage | None, on_hosts: OnHosts | None
) -> Verdict:
    retries = Retries(plan.asked, plan.hosts, plan.job_hosts)
    announce(session, plan, has_spares=bool(retries.spares))
    first_host = plan.hosts[0]
    while True:
        plan = plan._replace(limits=plan.limits._replace(settle=retries.settle()))
        verdict = _staged_attempt(session, plan, stage) if stage else _attempt(session, plan)
        at_limit = _is_at_limit(plan, verdict)
        # Slurm refuses new steps at the limit, up to a minute before it ends the job.
        if at_limit and verdict.kind in (Outcome.STOPPED, Outcome.LAUNCHER) and verdict.status:
            session.job_end = End.TIME
            return verdict._replace(kind=Outcome.STOPPED, cause="stopped at the job's time limit")
        if session.starts.lacks_checkpoint(verdict) and not session.ending_signal:
            session.warn("it had saved nothing to resume from, so it starts without --resume-with")
            continue
        # A sweep's trials would all ask at once. Views ask for them, with one question.
        if verdict.kind is Outcome.STOPPED and plan.job.id and not plan.trial:
            return _with_the_schedulers_cause(session, plan, verdict)
        if session.warned_of_the_end or at_limit:
            return verdict
        step = retries.after(verdict)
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
        session.starts.on_retry()
        if step.swapped and on_hosts:
            hosts = f"{HOSTS}-{len(session.verdicts)}"
            if not session.folder.write_now(hosts, "\n".join([*retries.hosts, ""])):
                return session.verdicts.pop()
            plan = on_hosts(session.folder.file(hosts))
            if plan.hosts[0] != first_host and plan.preset("MASTER_ADDR"):
                session.warn(f"rank 0 has moved, so MASTER_ADDR is now {plan.master}")
                plan.env["MASTER_ADDR"] = plan.env[SET_PREFIX + "MASTER_ADDR"] = plan.master


def _is_at_limit(plan: Plan, verdict: Verdict) -> bool:
    is_late = time.time() > float(plan.end or "inf") - CLOCK_SLACK
    if is_late and verdict.status:  # a suspension moves the end
        return time.time() > ask_for_end() - CLOCK_SLACK
    return is_late


def _with_the_schedulers_cause(session: Session, plan: Plan, verdict: Verdict) -> Verdict:
    """Ask now: Slurm forgets that it preempted a job if the job then ends within its grace time."""
    from ezpz.scheduler.named import scheduler_named  # here, so that launches start sooner

    if session.ending_signal != signal.SIGINT:
        scheduler = scheduler_named(plan.job.scheduler, timeout=SCHEDULER_TIMEOUT)
        if end := scheduler.status_from_inside(plan.job.id).end:
            session.job_end = end
            return verdict._replace(cause=f"{verdict.cause}: its job {end.text}")
    return verdict


def _staged_attempt(session: Session, plan: Plan, stage: Stage) -> Verdict:
    from ezpz.supervisor.on_nodes import NodesFailed  # here, so that other launches start sooner

    session.wait_for_output()  # staging prints for itself
    try:
        plan = stage(plan)
    except NodesFailed as failure:
        if not plan.asked.auto_retry:
            raise
        verdict = Verdict(
            Outcome.LAUNCHER, failure.status, failure.cause, lost_hosts=tuple(failure.hosts)
        )
        return verdict.with_detail("fix", failure.fix) if failure.fix else verdict
    return _attempt(session, plan)


def _explain_container(verdict: Verdict, plan: Plan, evidence: Evidence) -> Verdict:
    failure = containers.start_failure(verdict.status) if plan.container else None
    if failure and verdict.kind is Outcome.LAUNCHER:
        return verdict._replace(cause=failure[0], details=(("fix", failure[1]),))
    lacks_stacks = not all(snapshot.python for snapshot in evidence.snapshots.values())
    hint = wrappers.missing_stack_hint(plan.command)
    if hint and lacks_stacks and verdict.kind is Outcome.HANG:
        return verdict.with_detail("hint", hint)
    return verdict


def _attempt(session: Session, plan: Plan) -> Verdict:
    """Run one attempt. A port that we chose and find taken is no failure, and costs no retry."""
    for trial in range(PORT_TRIES):
        config = make_agent_config(session, plan)
        attempt = Attempt(session, plan, config)
        verdict = _explain_container(attempt.run(), plan, attempt.evidence)
        if plan.job.id:
            session.folder.write_gpus(attempt.evidence)
        ours = config.own_port and config.env["MASTER_PORT"] in verdict.cause
        if verdict.kind is not Outcome.PORT or not ours or session.ending_signal:
            break
        if attempt.deciding.failures[verdict.rank or 0].stack:  # the program had begun
            if trial:
                break
            session.warn("another program took the rendezvous port; starting again on a new one")
    return verdict
