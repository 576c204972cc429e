#!/usr/bin/env bash
# Checks the layout, style and types of all C, C++ and Python. Runs every check before it fails.
source "$(dirname "$0")/common.sh"

install_packages clang-format-22 clang-tidy-22
make_venv tools
pip_install tools 'ruff==0.17.*' 'mypy==2.5.*'
# clang-tidy reads the build's commands and precompiled headers.
build

sources() { find include lib samples test tools -type f -regextype egrep -regex ".*\.($1)" | sort; }

clang_format() { sources 'c|cpp|h' | xargs -d '\n' clang-format-22 --dry-run --Werror; }
clang_tidy() { sources cpp | xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy-22 -p build --quiet; }
layers() { python3 tools/check_layers.py; }
type_names() { python3 tools/check_types.py; }
ruff_check() { "$deps/tools/bin/ruff" check; }
ruff_format() { "$deps/tools/bin/ruff" format --check; }
mypy() { "$deps/tools/bin/mypy"; }

failed=()
for check in layers type_names clang_format ruff_check ruff_format mypy clang_tidy; do
  step "$check"
  $check || failed+=("$check")
done
if [ ${#failed[@]} -gt 0 ]; then
  step "Failed: ${failed[*]}"
  exit 1
fi
