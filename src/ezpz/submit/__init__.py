"""From a command on the login node to a job of Slurm, PBS or Torque."""
