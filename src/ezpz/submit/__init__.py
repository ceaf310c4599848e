"""From a command on the login node to a job of Slurm, PBS or Torque.

The job script (`script.py`) calls the `_ezpz_restore_*` functions of the shell library, and sources
a private file for the values of -x. It names its files only by their stem, so a rerun is the same
script under a new stem. It exports that stem as EZPZ_SUBMISSION, which its launches record, and the
snapshot's folder as EZPZ_SNAPSHOT.

Under `--until-done`, each job leaves STEM.progress for the next. A launch or a rank writes
STEM.unfinished to ask for another job, and STEM.starts/ tells how far each launch came.
"""
