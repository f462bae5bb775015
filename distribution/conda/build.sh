#!/usr/bin/env bash
# shellcheck disable=SC2154,SC2086 # rattler-build sets the variables, and CMAKE_ARGS has many words.
set -euo pipefail

with_cuda=ON
[[ $cuda != none ]] || with_cuda=OFF
cmake -S . -B build-conda -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX="$PREFIX" \
  -DPACKRUN_TESTS=OFF -DPACKRUN_BATCH_BUILD=ON -DPACKRUN_CUDA=$with_cuda \
  -DLibTorch_ROOT="$PREFIX" -DPython3_EXECUTABLE="$PYTHON"
cmake --build build-conda --parallel "$CPU_COUNT"
cmake --install build-conda
rm -r "$PREFIX/share/modulefiles"
echo ../../../share/packrun/python >"$SP_DIR/packrun.pth"
