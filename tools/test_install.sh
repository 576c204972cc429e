#!/usr/bin/env bash
# Installs fusec as a user does, from a git URL, and compiles a sample outside the checkout. That
# builds with GCC and no precompiled header; here a warning fails it.
source "$(dirname "$0")/common.sh"

install_build_tools
install_packages git
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

step "Installing from a git URL, with GCC"
# A repository of its own, so that changes are tested before they are committed.
git init --quiet --bare "$folder/fusec.git"
snapshot=(git --git-dir "$folder/fusec.git" --work-tree . -c user.name=fusec -c user.email=)
"${snapshot[@]}" add --all
"${snapshot[@]}" commit --quiet --no-gpg-sign --no-verify --message "The working tree"
toolkit=$deps
deps=$folder
make_venv venv
CC=gcc CXX=g++ CXXFLAGS=-Werror FUSEC_BINARIES='' \
  pip_install venv --no-deps --no-cache-dir "git+file://$folder/fusec.git"

step "Compiling and running a sample"
cp samples/add_rmsnorm.json "$folder"
(
  cd "$folder"
  unset FUSEC_BINARIES PYTHONPATH
  export CUDA_PATH=${CUDA_PATH:-$toolkit}
  venv/bin/fusec add_rmsnorm.json -o kernel.cubin
  ls -l kernel.cubin kernel.h kernel.c
  venv/bin/fusec-run add_rmsnorm.json --size M=3 --check --device emulator
)

# A plain CMake build has the tests too, and the wheel's does not.
step "Compiling the tests with GCC"
tools/check_gcc.sh test/{support,random,unit/*}/*.cpp
