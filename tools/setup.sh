#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, builds fusec, and compiles a sample.
source "$(dirname "$0")/common.sh"

build fusec fusec-run

step "Compiling samples/add_rmsnorm.json"
build/bin/fusec samples/add_rmsnorm.json -o kernel.cubin
ls -l kernel.cubin kernel.h kernel.c
