#!/usr/bin/env bash
# Builds the archive and the wheel in dist/, for any Linux with glibc 2.28 or later. Needs micromamba.
source "$(dirname "$0")/common.sh"

toolchain=$deps/release
folder=$PWD/build-release
machine=$(uname -m)

# conda-forge's compilers and LLVM are built against an old glibc, whatever this machine has. GCC 11
# is the oldest that fusec supports, so a release tests that too.
install_toolchain() {
  [ -f "$toolchain/installed" ] && return
  if ! command -v micromamba >/dev/null; then
    echo "A release needs micromamba, to install conda-forge's compilers and LLVM." >&2
    exit 1
  fi
  step "Installing the compilers and libraries into .deps/release"
  local platform=linux-${machine/x86_/}
  micromamba create --yes --quiet --prefix "$toolchain" --channel conda-forge \
    "gxx_$platform=11" "sysroot_$platform=2.28" llvmdev=22.1 fmt=9 nlohmann_json cli11=2.3 \
    zlib zstd-static patchelf
  touch "$toolchain/installed"
}

# conda-forge lacks protozero. It is only headers, so the system's copy serves.
link_protozero() {
  install_packages libprotozero-dev
  ln -sfn /usr/include/protozero "$toolchain/include/protozero"
}

# All but glibc and libgcc is linked in. LLVM names the shared zstd, which is dropped as unneeded
# once the static one has come first.
build_programs() {
  local compiler=$toolchain/bin/$machine-conda-linux-gnu
  local zstd=-Wl,--whole-archive,$toolchain/lib/libzstd.a,--no-whole-archive
  # GCC 11 comes with binutils 2.40, which would relax a push of an address in LLVM into a call.
  local link_flags="-static-libstdc++ -pthread -Wl,--no-relax '$zstd'"
  step "Building"
  cmake -S . -B "$folder" -G Ninja -DFUSEC_BUILD_TESTS=OFF -DCMAKE_PREFIX_PATH="$toolchain" \
    -DCMAKE_C_COMPILER="$compiler-gcc" -DCMAKE_CXX_COMPILER="$compiler-g++" \
    -DCMAKE_EXE_LINKER_FLAGS="$link_flags" -DZLIB_LIBRARY="$toolchain/lib/libz.a" \
    -DCMAKE_SKIP_RPATH=ON
  cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  # These compilers add their own folder to each program's search path.
  "$toolchain/bin/patchelf" --remove-rpath "$folder"/bin/*
}

# Uses both of LLVM's back ends, and needs no CUDA toolkit.
try_programs() {
  local graph=$'input x: f16[M, 64]\ny = x / sum(x * x, [1], keepdim=true)\noutput y'
  step "Trying the programs"
  "$folder/bin/fusec" - -o /dev/null <<<"$graph"
  "$folder/bin/fusec-run" - --size M=3 --device emulator --check <<<"$graph"
}

check_wheel() {
  local report
  report=$("$deps/tools/bin/auditwheel" show "$1" | tr -s ' \n' ' ')
  if ! [[ $report =~ 'following platform tag: "manylinux_2_'([0-9]+) ]] ||
    [ "${BASH_REMATCH[1]}" -gt 28 ]; then
    echo "The wheel needs more than glibc 2.28:$report" >&2
    exit 1
  fi
}

# The archive has the same programs as the wheel, so auditwheel speaks for both.
package() {
  local packages=$folder/packages
  step "Packaging"
  make_venv tools
  pip_install tools 'auditwheel==6.*'
  rm -rf "$packages"
  cpack --config "$folder/CPackConfig.cmake" -G TGZ -B "$packages"
  FUSEC_BINARIES=$folder/bin "$deps/tools/bin/python" -m pip wheel --quiet \
    --disable-pip-version-check --no-deps --wheel-dir "$packages" .
  check_wheel "$packages"/*.whl
  mkdir -p dist
  cp -v "$packages"/*.tar.gz "$packages"/*.whl dist
}

install_toolchain
link_protozero
build_programs
try_programs
package
