# shellcheck shell=bash disable=SC2154 # common.sh sets deps.
# Questions about this machine. Nothing here installs anything.

# at_least VERSION MINIMUM
at_least() { [[ -n $1 ]] && printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort; }

has_gpu() { [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]; }

# The newest major version of CUDA that the driver and the cards can run; 13 without a GPU.
usable_cuda() {
  local driver oldest_card
  driver=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p') || true
  oldest_card=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    sort --version-sort | grep -m1 '^[0-9]') || true
  ((${driver:-13} >= 12)) || die "the NVIDIA driver runs CUDA $driver, and LibTorch needs 12 or" \
    "newer. Update the driver, or set PACKRUN_CUDA=OFF for a CPU build."
  if ((${driver:-13} == 12)) || ! at_least "${oldest_card:-7.5}" 7.5; then echo 12; else echo 13; fi
}

# torch_of PYTHON: prints the folder of its torch package, without the seconds of an import.
torch_of() {
  "$1" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' \
    2>/dev/null || true
}

# torch_version ROOT
torch_version() {
  grep -shm3 -E '^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ' \
    "$1"/include/torch/{headeronly,csrc/api/include/torch}/version.h |
    cut -d' ' -f3 | head -n3 | paste -sd. || true
}

# torch_cuda ROOT: prints the major version of CUDA that it was built for, if any.
torch_cuda() {
  grep -saom1 'libcudart[-0-9a-f]*\.so\.[0-9]*' "$1/lib/libc10_cuda.so" | sed -n '1s/.*\.//p' || true
}

# is_usable_torch ROOT CUDA: whether a build with PACKRUN_CUDA=CUDA can use it.
is_usable_torch() {
  [[ -e $1/lib/libtorch_cpu.so ]] && at_least "$(torch_version "$1")" 2.10 &&
    [[ $2 != ON || -n $(torch_cuda "$1") ]]
}

# find_torch CUDA: prints the root of the first usable LibTorch, if any.
find_torch() {
  local root prefixes
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
  for root in "${LibTorch_ROOT:-}" "$(torch_of "$deps/venv/bin/python")" \
    "${prefixes[@]%/share/cmake}" "$(torch_of python3)"; do
    if [[ -n $root ]] && is_usable_torch "$root" "$1"; then
      realpath "$root"
      return
    fi
  done
}

# find_nvcc MAJOR: prints the first nvcc of that version of CUDA, if any.
find_nvcc() {
  local nvcc
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" \
    "/usr/local/cuda-$1/bin/nvcc" "$deps"/cuda/lib/python*/site-packages/nvidia/cu"$1"/bin/nvcc; do
    if [[ -x $nvcc && $("$nvcc" --version) == *"release $1."* ]]; then
      echo "$nvcc"
      return
    fi
  done
}

# Prints the compiler wrapper of the mpirun on PATH, if that MPI has its headers.
find_mpicc() {
  local mpirun flags flag
  mpirun=$(command -v mpirun) || return 0
  read -ra flags <<<"$("${mpirun%/*}/mpicc" -show 2>/dev/null | tr -d '"')"
  for flag in "${flags[@]}" ${flags:+-I/usr/include}; do
    if [[ $flag == -I* && -e ${flag#-I}/mpi.h ]]; then
      echo "${mpirun%/*}/mpicc"
      return
    fi
  done
}

mpirun_is_mpich() { [[ $(mpirun --version 2>&1) == *HYDRA* ]]; }

# A shell that has activated one of these may know it only as a function, and by a variable.
find_conda() {
  local program
  for program in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    if type -P "$program"; then return; fi
  done
}

# missing_packages TESTS: prints what the build would not find, as Debian's packages, MPI, JPEG and PNG.
# "toolchain" stands for CMake, make and the compilers, without which the rest cannot be told.
missing_packages() {
  local folder=$deps/probe generator=()
  rm -rf "$folder"
  mkdir -p "$folder"
  if has ninja; then generator=(-G Ninja); fi
  if cmake -S cmake/probe -B "$folder" "${generator[@]}" -DPACKRUN_TESTS="$1" \
    -DMPI_C_COMPILER="$(find_mpicc)" &>"$folder/log.txt"; then
    cat "$folder/missing.txt"
  else
    echo toolchain
  fi
  if has mpirun && [[ -z $(find_mpicc) ]] && ! grep -qsw MPI "$folder/missing.txt"; then
    echo MPI
  fi
}

# missing_modules PYTHON MODULE...: prints those that it cannot find.
missing_modules() {
  local python=$1
  shift
  "$python" -c 'import importlib.util as u, sys
print(*(name for name in sys.argv[1:] if not u.find_spec(name)))' "$@" 2>/dev/null || echo "$@"
}
