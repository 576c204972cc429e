#!/usr/bin/env bash
# Compiles the given .cpp files as a plain CMake build does, with GCC and no precompiled header, but
# with warnings as errors. The objects are kept in build-gcc, so a second run compiles what changed.
targets=()
for file in "${@:?usage: tools/check_gcc.sh FILE.cpp...}"; do targets+=("$(realpath "$file")^"); done
source "$(dirname "$0")/common.sh"

[ -f build-gcc/build.ninja ] ||
  CC=gcc CXX=g++ CXXFLAGS=-Werror cmake -S "$(pwd -P)" -B build-gcc -G Ninja >/dev/null
ninja -C build-gcc -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" -k 0 "${targets[@]}"
