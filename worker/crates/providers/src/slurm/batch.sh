#!/bin/bash
# Usage: batch.sh [MODULE ...] -- COMMAND ...
#
# The batch script of every job. It never changes: values reach it only as arguments.

if [ "$1" != -- ]; then
    type module >/dev/null 2>&1 || . /etc/profile
    module purge
fi
while [ "$1" != -- ]; do
    module load "$1" || { echo "cannot load module $1" >&2; exit 1; }
    shift
done
shift
exec "$@"
