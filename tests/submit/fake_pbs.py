"""An imitation of OpenPBS on one host: qsub, qstat, qdel, qselect, and what befalls a job.

It follows what OpenPBS 23.06 was seen to do. A job starts at home with a bare environment. An
`afterany` successor starts however its predecessor ends, even by qdel. The wall time and qdel
both send SIGTERM, and then SIGKILL. Only the history tells them apart. `preempt` and
`kill-node` follow OpenPBS's source instead: the job goes back to the queue under its own id.
`evict` preempts a job by deleting it. `expire` makes a job's wall time be over now.

Files in the state folder change the site: `no-history`, `no-rerun` (a lost job is not requeued),
`no-qsub-in-jobs`, and `kill-delay` (seconds).
"""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = ("qsub", "qstat", "qdel", "qselect", "expire", "preempt", "evict", "kill-node")
TICK = 0.05


def install(folder):
    """Make a site in `folder`. Returns the variables of a user on its login node."""
    for name in ("bin", "home", "jobs"):
        (folder / name).mkdir(parents=True)
    (folder / "nodefile").write_text(f"{os.uname().nodename}\n")
    for name in COMMANDS:
        line = f'exec "{sys.executable}" -IS "{__file__}" "{folder}" {name} "$@"'
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / "bin" / name).chmod(0o755)
    path = f"{folder}/bin:{os.environ['PATH']}"
    return {"PATH": path, "HOME": folder / "home", "EZPZ_SCHEDULER": "pbs"}


def unfinished(folder):
    jobs = sorted((folder / "jobs").glob("*.json"))
    return [job.stem for job in jobs if json.loads(job.read_text())["job_state"] != "F"]


def close(folder):
    """Have every job's process end."""
    (folder / "closed").touch()


class Job:
    def __init__(self, site, name):
        self.site, self.id = site, f"{name.partition('.')[0]}.login"

    def file(self, suffix):
        return self.site / "jobs" / f"{self.id}.{suffix}"

    def fields(self):
        return json.loads(self.file("json").read_text()) if self.file("json").exists() else {}

    def update(self, **fields):
        self.file("new").write_text(json.dumps(self.fields() | fields))
        self.file("new").replace(self.file("json"))

    def is_over(self):
        return self.fields().get("job_state", "F") == "F"

    def take_order(self):
        if (self.site / "closed").exists() or not self.site.exists():
            return "kill-node"
        for order in ("qdel", "expire", "preempt", "evict", "kill-node"):
            with contextlib.suppress(FileNotFoundError):
                self.file(order).unlink()
                return order
        return ""

    def serve(self, after):
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # a job inherits nothing from qsub
        while after and not all(Job(self.site, job).is_over() for job in after.split(":")):
            if self.take_order():
                return self.update(job_state="F", substate=91, comment="Job held and terminated")
            time.sleep(TICK)
        while True:
            order, status = self.run_once()
            may_rerun = not any((self.site / name).exists() for name in ("no-rerun", "closed"))
            if order not in ("preempt", "kill-node") or not may_rerun:
                break
            self.update(job_state="Q", substate=10)
        status, words = {
            "qdel": (status, "terminated"),
            "evict": (status, "terminated by Scheduler@login"),
            "expire": (-29, "exceeded resource walltime"),
            "kill-node": (-20, "failed"),
        }.get(order, (status, "failed" if status else "finished"))
        comment = f"Job run at {time.ctime()} on (node001:ncpus=8) and {words}"
        return self.update(job_state="F", substate=92, Exit_status=status, comment=comment)

    def run_once(self):
        """Returns what ended the script, and its status."""
        hours, minutes, seconds = map(int, self.fields()["Resource_List.walltime"].split(":"))
        walltime = hours * 3600 + minutes * 60 + seconds
        limit = time.time() + walltime
        self.update(job_state="R", substate=42, stime=time.ctime())
        home = self.site / "home"
        env = {"HOME": home, "PATH": "/usr/bin:/bin", "PBS_JOBID": self.id}
        env |= {"PBS_NODEFILE": self.site / "nodefile", "PBS_ENVIRONMENT": "PBS_BATCH"}
        with self.file("OU").open("a") as spool:
            script = subprocess.Popen(
                ["bash", self.file("sh")],
                cwd=home,
                env=env,
                stdout=spool,
                stderr=spool,
                start_new_session=True,
            )
        order = ""
        while script.poll() is None and not order:
            order = "expire" if time.time() > limit else self.take_order()
            time.sleep(TICK)
        if order == "expire" and time.time() < limit:
            self.update(stime=time.ctime(time.time() - walltime))
        if order == "evict":
            self.update(comment=f"Job run at {time.ctime()} and terminated by Scheduler@login")
        if order in ("expire", "qdel", "preempt", "evict"):
            self.update(substate=60 if order == "preempt" else 42)
            delay = self.site / "kill-delay"
            if seconds := float(delay.read_text()) if delay.exists() else 10:
                self.signal_all(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                script.wait(seconds)
        self.signal_all(signal.SIGSTOP)  # so that none outlives another, and reports its death
        self.signal_all(signal.SIGKILL)
        status = script.wait()
        return order, status if status >= 0 else 256 - status

    def signal_all(self, number):
        """The job's processes are those that have its id and this site's node file."""
        marks = {f"PBS_JOBID={self.id}".encode(), f"PBS_NODEFILE={self.site}/nodefile".encode()}
        for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal()):
            with contextlib.suppress(OSError):
                if marks <= set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
                    os.kill(pid, number)


def refuse(text, status):
    print(text, file=sys.stderr)
    sys.exit(status)


def qsub(site, args):
    if "PBS_JOBID" in os.environ and (site / "no-qsub-in-jobs").exists():
        refuse("qsub: Access from host not allowed, or unknown host", 160)
    script = Path(args[-1]).read_text()
    for number in itertools.count():
        job = Job(site, str(number))
        with contextlib.suppress(FileExistsError), job.file("sh").open("x") as copy:
            copy.write(script)
            break
    after = "".join(re.findall(r"^depend=afterany:(\S+)$", "\n".join(args), re.MULTILINE))
    walltime = re.search(r"^#PBS -l walltime=(\S+)", script, re.MULTILINE)[1]
    asked = {"Resource_List.walltime": walltime, "Submit_arguments": " ".join(args)}
    job.update(job_state="H" if after else "Q", **asked)
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [sys.executable, "-IS", __file__, site, "serve", job.id, after]
    subprocess.Popen(command, env={"PATH": "/usr/bin:/bin"}, start_new_session=True, **quiet)
    print(job.id)


def qstat(site, args):
    if args == ["--version"]:
        return print("pbs_version = 23.06.06")
    if args[0] == "-Q":
        refuse(f"qstat: Unknown queue {args[1]}", 170)
    for job in (Job(site, name) for name in args if name[0].isdecimal()):
        if not job.fields() or (job.is_over() and (site / "no-history").exists()):
            print(f"qstat: Unknown Job Id {job.id}")
        elif job.is_over() and "-x" not in args:
            print(
                f"qstat: {job.id} Job has finished, use -x or -H to obtain historical job information"
            )
        else:
            lines = [f"    {name} = {value}" for name, value in job.fields().items()]
            wrapped = [f"{line[:79]}\n\t{line[79:]}" if line[79:] else line for line in lines]
            print(f"Job Id: {job.id}", *wrapped, sep="\n")
    return None


def main(site, command, *args):
    site, args = Path(site), list(args)
    if command == "serve":
        Job(site, args[0]).serve(args[1])
    elif command == "qsub":
        qsub(site, args)
    elif command == "qstat":
        qstat(site, args)
    elif command == "qselect":
        letters = args[args.index("-s") + 1] if "-s" in args else "QHR"
        for name in unfinished(site):
            if Job(site, name).fields()["job_state"] in letters:
                print(name)
    else:
        for job in (Job(site, name) for name in args):
            if job.is_over():
                refuse(f"{command}: Job has finished {job.id}", 35)
            job.file(command).touch()
            while job.fields()["job_state"] == "H":
                time.sleep(TICK)


if __name__ == "__main__":
    main(*sys.argv[1:])
