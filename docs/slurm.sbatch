#!/bin/bash
# sbatch docs/slurm.sbatch train_moge.py cfgs/moge/v2.yaml
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=8 --cpus-per-task=112 --time=24:00:00
#SBATCH --requeue --open-mode=append --signal=B:USR1@180

# Three minutes before the time limit: let the ranks save, and queue the job again.
# After a pre-emption SLURM does both by itself.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"; wait; scontrol requeue "$SLURM_JOB_ID"' USR1

FIRST_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export FIRST_NODE TORCH_ELASTIC_SHUTDOWN_TIMEOUT=150
# The loaders want 14 cores for each GPU. From SLURM 22.05 to early 23.11, srun must be told again.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c 'exec torchrun \
    --nnodes="$SLURM_NNODES" --node_rank="$SLURM_NODEID" \
    --master_addr="$FIRST_NODE" --master_port="${PORT:-29500}" \
    --nproc_per_node="$SLURM_GPUS_ON_NODE" "$@"' - "$@" &
wait $!
