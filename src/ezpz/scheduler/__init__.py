"""The one place that asks Slurm and PBS.

Some sites forbid frequent questions. So views ask about all jobs at once (`queue.py`), those that
keep watching ask once a minute, and a final answer is kept (`store/job_ends.py`). The shell
library's job/scheduler.sh asks only about the job that the shell is in.
"""
