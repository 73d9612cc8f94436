#!/usr/bin/env bash
# sbatch examples/cluster/native.sbatch JOB
# Each task is a rank with one GPU. Two minutes before the time is up they write a checkpoint, and
# the job goes on from it when it is requeued or submitted again.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
set -euo pipefail

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit stoker train "$1" --resume
