#!/usr/bin/env bash
# Audits a registry in shards. Submit it from a folder that all nodes share, with the arguments of `imglint scan`:
#   job=$(sbatch --parsable slurm-array.sh --catalog registry.example --target p5en)
#   sbatch --dependency="afterany:$job" --wrap="imglint merge shards-$job/*.json --format html=fleet.html"
#SBATCH --job-name=imglint-scan
#SBATCH --array=0-7
#SBATCH --cpus-per-task=4
#SBATCH --mem=4G
#SBATCH --requeue
set -u

report=shards-$SLURM_ARRAY_JOB_ID/$SLURM_ARRAY_TASK_ID.json
imglint scan "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" \
    --cache-dir "${IMGLINT_CACHE_DIR:-imglint-cache}" --format "json=$report"
# Findings and unreadable images are in the report, and the merge fails on them.
test -s "$report"
