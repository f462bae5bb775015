# shellcheck shell=bash disable=SC2034,SC2154 # scripts/setup describes the shared variables.
# Builds with packages from conda-forge, in .deps/conda. The machine's MPI, LibTorch and nvcc are
# used if it has them. Its compiler and other libraries are not: conda-forge's libraries need the
# libstdc++ of conda-forge's compiler, which in turn does not look in /usr.

conda_prefix=$deps/conda

# conda_install SPEC...: does nothing, and needs no network, once each has been installed.
conda_install() {
  local record=$conda_prefix/packrun-specs.txt action=install stale=false conda spec absent=()
  # An MPI or LibTorch that is no longer wanted would be loaded in place of the one that is.
  if grep -sE '^(openmpi|mpich|libtorch)' "$record" | grep -qvxF "$(printf '%s\n' "$@")"; then
    stale=true
  fi
  for spec in "$@"; do
    ! $stale && grep -qsxF -- "$spec" "$record" || absent+=("$spec")
  done
  ((${#absent[@]})) || return 0
  conda=$(find_conda)
  [[ -n $conda ]] || die "found no micromamba, mamba or conda to install ${absent[*]}"
  if $stale || [[ ! -e $record ]]; then
    action=create
    rm -rf "$conda_prefix"
  fi
  say "installing from conda-forge into .deps/conda: ${absent[*]}"
  "$conda" "$action" --yes --quiet --prefix "$conda_prefix" --override-channels \
    --channel conda-forge "$@" >&2 ||
    die "${conda##*/} could not install them. PACKRUN_DEPS=system uses apt-get and pip instead."
  printf '%s\n' "$@" >"$record"
  # A library may now have another version. Its files keep old times, which Ninja would trust.
  rm -f build*/.ninja_log
}

# The package that comes nearest to the mpirun on PATH.
mpi_spec() {
  if mpirun_is_mpich; then
    echo mpich
  elif [[ $(mpirun --version 2>&1) =~ \)\ ([4-9]\.[0-9]+) ]]; then
    echo "openmpi=${BASH_REMATCH[1]}"
  else
    echo openmpi
  fi
}

take_conda_route() {
  local major=12 specs=(cmake ninja make ccache gxx=14 binutils zlib fmt cli11 nlohmann_json
    yaml-cpp libjpeg-turbo libpng 'hdf5=*=nompi*')
  if [[ $tests == ON ]]; then specs+=(doctest); fi

  mpicc=$(find_mpicc)
  if [[ -z $mpicc ]]; then
    specs+=("$(mpi_spec)")
    mpicc=$conda_prefix/bin/mpicc
    if has mpirun; then
      say "warning: $(command -v mpirun) has no mpicc and mpi.h to build against, so this build" \
        "uses $(mpi_spec) from conda-forge. Launch with .deps/conda/bin/mpirun, or install your" \
        "MPI's development package and run this again."
    fi
  fi

  # A LibTorch installed here stays, since plugins that were built on it need it.
  if [[ -n $torch && -z ${LibTorch_ROOT:-} ]] && is_usable_torch "$conda_prefix" "$cuda"; then
    torch=
  fi
  if [[ -n $torch ]]; then
    major=$(torch_cuda "$torch")
  else
    torch=$conda_prefix
    if [[ $cuda == ON || -n $(torch_cuda "$torch") ]]; then
      usable_cuda >/dev/null
      # CUDA 12.9 runs on drivers for 12 and 13. The override lets a login node install it.
      export CONDA_OVERRIDE_CUDA=12.9
      specs+=('libtorch=2.10=cuda129*')
    else
      specs+=('libtorch=2.10=cpu*')
    fi
    # Hydra 1.3 does not start on Python 3.14.
    specs+=(python=3.13 pytorch "${python_packages[@]/playwright/playwright-python}")
    python=$conda_prefix/bin/python
  fi

  # An nvcc older than 12.8 refuses g++ 14, so only a later one of the machine's will do.
  if [[ $cuda == ON ]] && [[ $major == 12 || -z $(find_nvcc "$major") ]]; then
    specs+=("cuda-version=$major.$((major == 12 ? 9 : 0))" cuda-nvcc cuda-cudart-dev cuda-cupti-dev
      libcublas-dev libcusparse-dev libcusolver-dev)
  fi
  conda_install "${specs[@]}"

  cmake=$conda_prefix/bin/cmake
  if [[ -x $conda_prefix/bin/nvcc ]]; then export CUDACXX=$conda_prefix/bin/nvcc; fi
  export CUDAHOSTCXX=$conda_prefix/bin/g++
  options+=(-G Ninja "-DCMAKE_MAKE_PROGRAM=$conda_prefix/bin/ninja"
    "-DCMAKE_C_COMPILER=$conda_prefix/bin/gcc" "-DCMAKE_CXX_COMPILER=$conda_prefix/bin/g++"
    "-DCMAKE_PREFIX_PATH=$conda_prefix" "-DHDF5_ROOT=$conda_prefix"
    # The linker does not see the C library that the machine's MPI was built on.
    "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined"
    # First in the search path, so that an MPI in /usr/lib does not bring the older libstdc++.
    "-DCMAKE_BUILD_RPATH=$conda_prefix/lib")
}
