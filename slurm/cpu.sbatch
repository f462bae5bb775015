#!/bin/bash
# Runs a manifest without a GPU.
#
#   sbatch cpu.sbatch MANIFEST [KEY=VALUE...] [OPTIONS OF packrun run]
#
# Edit a copy, or put sbatch's own options first: sbatch --time=12:00:00 cpu.sbatch ...
# A manifest's `slurm:` block is not read here. That is for `packrun submit`.

#SBATCH --job-name=packrun
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
# Each job takes as many cores as its `threads`, so 8 jobs run at once by default.
#SBATCH --cpus-per-task=8
# Any limit will do: a run that needs longer is requeued, and goes on from its checkpoints.
#SBATCH --time=04:00:00
# Remove one # from what your site needs.
##SBATCH --partition=NAME
##SBATCH --account=NAME
##SBATCH --mem=32G

# Requeueing needs these: a warning before the limit, permission, and one log for all rounds.
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append

# Load any modules here.

# packrun is the one on PATH, or else the one that this script came with. sbatch runs a copy of
# the script, so only Slurm knows where that is.
if ! command -v packrun >/dev/null; then
  script=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o)
  folder=$(dirname "${script%%.sbatch*}")
  PATH=$PATH:$folder/../build/bin:$folder/../../../bin
fi

# This becomes `srun ... packrun run --requeue "$@"`. Keep the exec, which lets it get the warning.
exec packrun batch "$@"
