# shellcheck shell=bash disable=SC2034,SC2154 # scripts/setup describes the shared variables.
# Builds with the machine's compiler and libraries, adding Debian packages and wheels as needed.

install_debian_packages() {
  local name packages=() mpi=(libopenmpi-dev openmpi-bin)
  if mpirun_is_mpich; then mpi=(libmpich-dev); fi
  for name in $missing; do
    case $name in
      toolchain) packages+=(g++ cmake ninja-build) ;;
      MPI) packages+=("${mpi[@]}") ;;
      *-dev) packages+=("$name") ;;
    esac
  done
  if ((${#packages[@]})); then apt_install "${packages[@]}"; fi
  # The build can do without these, as it must on a cluster that lacks them and gives no root.
  if [[ $missing == *@(JPEG|PNG)* ]] && ! (apt_install libjpeg-dev libpng-dev); then
    say "going on without the dataset 'images'"
  fi
  missing=$(missing_packages "$tests" | sed -E 's/ ?(JPEG|PNG)//g')
}

# The wheels on PyPI are built for one version of CUDA each. Both also run without a GPU.
install_torch_wheel() {
  local version=2.11.0 usable=13
  if [[ $cuda == ON ]]; then usable=$(usable_cuda); fi
  if ((usable == 12)); then
    version=2.10.0
    require_nvcc_12
  fi
  say "the torch wheel and its libraries take about 5 GB"
  pip_install "$deps/venv" "torch==$version" numpy
  torch=$(find_torch "$cuda")
  [[ -n $torch ]] || die "the torch $version wheel for this machine cannot be used; see" \
    "docs/install.md for other sources of LibTorch"
}

require_nvcc_12() {
  [[ -n $(find_nvcc 12) ]] || die "a GPU build here needs the CUDA 12 toolkit, whose nvcc is not" \
    "on PATH and has no wheel. Install it, or install micromamba, which can fetch it, or set" \
    "PACKRUN_CUDA=OFF for a CPU build."
}

install_nvcc_wheel() {
  local root
  if (($1 == 12)); then require_nvcc_12; fi
  pip_install "$deps/cuda" "cuda-toolkit[nvcc,crt,nvvm,cccl,cudart]==$1.0.*"
  # nvcc and CMake expect the layout of a toolkit, which a wheel lacks the links for.
  for root in "$deps"/cuda/lib/python*/site-packages/nvidia/cu"$1"; do
    ln -sfn lib "$root/lib64"
    ln -sf "libcudart.so.$1" "$root/lib/libcudart.so"
  done
}

take_system_route() {
  if [[ $missing == *toolchain* ]]; then install_debian_packages; fi
  if [[ -n $missing ]]; then install_debian_packages; fi
  [[ -z $missing ]] || die "this system's packages are too old or cannot be found: $missing (see" \
    ".deps/probe/log.txt). Install micromamba, which can fetch new ones, and run this again."
  if [[ -z $torch ]]; then install_torch_wheel; fi
  local major
  major=$(torch_cuda "$torch")
  if [[ $cuda == ON && -z $(find_nvcc "$major") ]]; then install_nvcc_wheel "$major"; fi

  cmake=$(command -v cmake)
  mpicc=$(find_mpicc)
  if has ninja; then options+=(-G Ninja); fi
}
