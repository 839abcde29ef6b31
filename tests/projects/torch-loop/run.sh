#!/bin/sh
# Makes the data if it is missing, then trains. Arguments go to train.py.
set -eu
cd "$(dirname "$0")"
export OMP_NUM_THREADS=1

[ -d data ] || python make_data.py
python train.py --workers 2 "$@"
echo "Training finished"
