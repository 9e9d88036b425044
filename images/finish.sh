#!/bin/sh
# Runs in the image build after installation: removes unused files, then precompiles bytecode and kernels.
set -eu
cd /app/lib/python3*/site-packages
rm -rf numba/tests numba/cuda/tests pyarrow/tests pyarrow/include pyarrow/src pyarrow/*flight*
find numpy -type d -name tests -prune -exec rm -rf {} +
# unchecked-hash, because copying between layers can change the modification times that Python compares.
python -m compileall -q -j 0 --invalidation-mode unchecked-hash .
python /src/images/compile_kernels.py
