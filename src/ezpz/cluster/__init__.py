"""The job and this rank's place in it. No torch.

The shell library passes the job on in exported variables (`job.py`), and answers Python's questions
(`library.py`). A rank may not start a shell, so these rules also have a copy in shell/lib:

    launchers.py   launch/launchers.sh
    inherited.py   job/inherited.sh
    hosts.py       core/text.awk and job/hosts.awk
    master.py      launch/plan.sh
"""
