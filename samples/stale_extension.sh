#!/bin/sh
# The launch script of stale_extension.py. Its argument is the Python to use.
export CUDA_VISIBLE_DEVICES=0
exec "${1:-python3}" "$(dirname "$0")/stale_extension.py" --train
