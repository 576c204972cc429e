# Functions for the scripts in this folder, which run from the project's root.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

deps=$PWD/.deps

step() { printf '\n== %s\n' "$*"; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Debian has LLVM 22. An Ubuntu that does not needs the LLVM project's own repository.
add_llvm_repository() {
  local codename key=/usr/share/keyrings/llvm.asc url=${LLVM_APT_URL:-https://apt.llvm.org}
  codename=$(. /etc/os-release && echo "${UBUNTU_CODENAME:-$VERSION_CODENAME}")
  step "Adding the LLVM project's package repository for $codename, from $url"
  as_root apt-get install -y -qq ca-certificates curl
  as_root curl -fsSL "$url/llvm-snapshot.gpg.key" -o $key
  echo "deb [signed-by=$key] $url/$codename/ llvm-toolchain-$codename-22 main" |
    as_root tee /etc/apt/sources.list.d/llvm-22.list
  as_root apt-get update -qq
}

install_packages() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on as if these were installed: $*"
    return
  fi
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0

  step "Installing ${missing[*]}"
  # One unreachable repository of the user's must not stop the rest.
  as_root apt-get update -qq || true
  apt-cache show llvm-22-dev >/dev/null 2>&1 || add_llvm_repository
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Makes the virtual environment .deps/NAME, if it is not there.
make_venv() {
  [ -x "$deps/$1/bin/pip" ] && return
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python3 -m venv "$deps/$1"
}

pip_install() {
  local environment=$1
  shift
  "$deps/$environment/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

# Whether there is a toolkit of CUDA 12.1 or later.
has_cuda_toolkit() {
  local root
  for root in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda "$deps/nvidia/cu13"; do
    [ -x "$root/bin/ptxas" ] && [ -f "$root/nvvm/libdevice/libdevice.10.bc" ] &&
      [[ $("$root/bin/ptxas" --version) =~ release\ ([0-9]+)\.([0-9]+) ]] &&
      ((100 * BASH_REMATCH[1] + BASH_REMATCH[2] >= 1201)) && return
  done
  return 1
}

install_cuda() {
  has_cuda_toolkit && return
  step "Installing NVIDIA's wheels for ptxas, libdevice and cuda.h into .deps"
  make_venv tools
  pip_install tools --no-deps --upgrade --target "$deps" \
    'nvidia-cuda-nvcc==13.0.*' 'nvidia-nvvm==13.0.*' 'nvidia-cuda-runtime==13.0.*'
}

install_build_tools() {
  install_packages g++ clang-22 lld-22 cmake make ninja-build python3 llvm-22-dev llvm-22-tools \
    zlib1g-dev libzstd-dev libfmt-dev nlohmann-json3-dev libcli11-dev libprotozero-dev catch2
  install_cuda
}

configure() {
  install_build_tools
  if [ -f build/Makefile ] || [ -f build/build.ninja ]; then return; fi
  # Clang builds faster than GCC, and clang-tidy can read its precompiled headers.
  CC=clang-22 CXX=clang++-22 LDFLAGS=-fuse-ld=lld \
    cmake -S . -B build -G Ninja -DFUSEC_PRECOMPILE_HEADERS=ON
}

# Builds the given targets, or all.
build() {
  configure
  step "Building"
  cmake --build build --parallel "$(nproc)" --target "${@:-all}"
}
