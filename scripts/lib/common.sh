# shellcheck shell=bash
# What every script here starts with. It moves to the root of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck disable=SC2034 # The scripts use it.
deps=$PWD/.deps

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "error: $*"
  exit 2
}

has() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "scripts/${0##*/}"; }

# cached NAME: prints a variable of the configured build.
cached() { sed -n "s/^$1:[A-Z]*=//p" build/CMakeCache.txt; }

# configure_beside FOLDER OPTION...: configures another build, on the dependencies of the first.
configure_beside() {
  local name known=()
  for name in CMAKE_MAKE_PROGRAM CMAKE_PREFIX_PATH LibTorch_CPU_LIBRARY Python3_EXECUTABLE; do
    known+=("-D$name=$(cached "$name")")
  done
  "$(cached CMAKE_COMMAND)" -S . -G "$(cached CMAKE_GENERATOR)" --log-level=WARNING "${known[@]}" \
    -B "$@" >&2
}

# The memory that is free, within the limits of a container, allocation or login session.
available_bytes() {
  local bytes group limit
  bytes=$(($(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo) * 1024))
  group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
  while [[ $group == /sys/fs/cgroup* ]]; do
    limit=$(cat "$group/memory.max" 2>/dev/null) || limit=
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
    group=${group%/*}
  done
  echo "$bytes"
}

# One job a core, but no more than fit when each compiles a LibTorch file in 2 GiB.
parallel_jobs() {
  local cores fit
  cores=$(env -u OMP_NUM_THREADS nproc)
  fit=$(($(available_bytes) >> 31))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((fit < 1 ? 1 : fit < cores ? fit : cores))}"
}

# apt_install PACKAGE...: installs those that are not installed.
apt_install() {
  local package absent=() as_root=()
  has apt-get || die "cannot install $* without apt-get. Install micromamba, which needs no root," \
    "and run this again."
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      absent+=("$package")
  done
  ((${#absent[@]})) || return 0
  say "installing with apt-get: ${absent[*]}"
  if ((EUID != 0)); then
    as_root=(sudo)
    { has sudo && sudo true; } || die "that needs root. Have those packages installed, or install" \
      "micromamba, which needs no root, and run this again."
  fi
  # One unreachable repository fails the update, although the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${absent[@]}" >&2 ||
    die "apt-get could not install ${absent[*]}"
}

# make_venv FOLDER: makes a Python virtual environment, unless it is there.
make_venv() {
  [[ ! -x $1/bin/pip ]] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    die "python3 is $(python3 --version), and 3.10 or newer is needed"
  python3 -m venv "$1"
}

# pip_install FOLDER REQUIREMENT...: installs into the virtual environment FOLDER.
pip_install() {
  local venv=$1
  shift
  make_venv "$venv"
  say "installing with pip into ${venv#"$PWD"/}: $*"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2 ||
    die "pip could not install $*"
}
