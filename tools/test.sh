#!/usr/bin/env bash
# Builds fusec and runs its tests, which need no GPU.
#   --conformance   also compares a seeded slice of PyTorch's OpInfo samples with eager, tests the
#                   import of ONNX models, and tests the Python package from its wheel
# Any other argument goes to ctest.
source "$(dirname "$0")/common.sh"

conformance=false
ctest_arguments=()
for argument in "$@"; do
  if [ "$argument" = --conformance ]; then conformance=true; else ctest_arguments+=("$argument"); fi
done

# conda-forge's build for the CPU is a far smaller download than the wheel, which brings CUDA.
install_pytorch() {
  [ -f "$deps/torch/installed" ] && return
  step "Installing PyTorch into .deps/torch"
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$deps/torch" --channel conda-forge \
      python=3.12 pytorch-cpu=2.13 numpy pip
  else
    make_venv torch
    pip_install torch 'torch==2.13.*' numpy
  fi
  touch "$deps/torch/installed"
}

# From a clean folder, so that the tests see only what the wheel holds.
test_python_package() {
  local folder=$PWD/build/python toolkit
  rm -rf "$folder"
  FUSEC_BINARIES=build/bin "$deps/torch/bin/python" -m pip wheel --quiet \
    --disable-pip-version-check --no-deps --wheel-dir "$folder" .
  pip_install torch --no-deps --target "$folder/site" "$folder"/fusec-*.whl
  toolkit=$(sed -n 's|^FUSEC_CUDA_INCLUDE_DIR:PATH=\(.*\)/include$|\1|p' build/CMakeCache.txt)
  # Two processes, since each takes seconds to import PyTorch.
  local files=(test/python/test_*.py)
  basename --suffix=.py "${files[@]}" |
    env -u FUSEC_BINARIES -C test/python CUDA_HOME="$toolkit" PYTHONPATH="$folder/site" \
      FUSEC_EMULATOR="$PWD/build/bin" OMP_NUM_THREADS=1 \
      xargs -P 2 -n $(((${#files[@]} + 1) / 2)) "$deps/torch/bin/python" -B -m unittest
}

build

step "Testing"
ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error \
  "${ctest_arguments[@]}"

if $conformance; then
  install_pytorch
  pip_install torch expecttest safetensors transformers
  step "Comparing with PyTorch"
  OMP_NUM_THREADS=1 "$deps/torch/bin/python" -m tools.conformance --quiet --jobs "$(nproc)" \
    --slice 0.02 --seed 0
  step "Comparing random PyTorch programs with eager"
  OMP_NUM_THREADS=1 FUSEC_BINARIES=build/bin "$deps/torch/bin/python" -B -m tools.random_programs \
    --seeds 0:30 --jobs "$(nproc)"
  step "Testing the import of ONNX models"
  pip_install torch 'onnx==1.24.*' onnxruntime onnxscript
  OMP_NUM_THREADS=1 "$deps/torch/bin/python" -B test/onnx/node_cases.py --slice 0.1 --least 170
  OMP_NUM_THREADS=1 "$deps/torch/bin/python" -B -m unittest discover -s test/onnx
  step "Testing the benchmark's checks"
  OMP_NUM_THREADS=1 "$deps/torch/bin/python" -B -m unittest discover -s test/bench
  step "Testing the Python package"
  test_python_package
fi
