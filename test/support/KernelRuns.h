// Runs a plan of one kernel, and checks its result or its fault.
#pragma once

#include "Catch.h"
#include "fusec/CodeGen/GpuModule.h"
#include "fusec/Run/Runner.h"

#include <cstring>

namespace fusec::test {

using Literals = std::vector<Literal>;

inline TensorBytes toBytes(const Literals &values) {
  const size_t size = byteSize(values[0].type);
  TensorBytes bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i)
    std::memcpy(&bytes[i * size], &values[i].bits, size);
  return bytes;
}

inline Literal element(const TensorBytes &bytes, DType type, size_t index) {
  Literal value{type};
  std::memcpy(&value.bits, &bytes.at(index * byteSize(type)), byteSize(type));
  return value;
}

inline Literals numbers(DType type, int count, const std::function<int(int)> &number) {
  Literals values;
  for (int i = 0; i < count; ++i)
    values.push_back(Literal::ofInt(type, number(i)));
  return values;
}

/// A GPU runs the code for its own architecture, and that for `oldest`.
inline void onEachDevice(const Plan &plan, const std::vector<Literals> &inputs,
                         const std::function<void(const RunResult &, bool isGpu)> &check,
                         int oldest = 75) {
  Invocation invocation;
  for (const Literals &input : inputs)
    invocation.inputs.push_back(toBytes(input));
  check(makeEmulator({{plan}})->run(invocation), false);
  static const std::optional<GpuInfo> gpu = findGpu();
  if (!gpu || gpu->sm < oldest)
    return;
  for (int sm : {oldest, gpu->sm}) {
    INFO("on the GPU, compiled for sm_" << sm);
    GpuModule module(plan.kernels, {sm});
    module.optimize(Toolkit());
    check(makeGpuRunner({{plan}}, "", module.emitPtx())->run(invocation), true);
  }
}

inline void checkOutput(const Plan &plan, const std::vector<Literals> &inputs,
                        const Literals &expected, int oldest = 75) {
  onEachDevice(
      plan, inputs,
      [&](const RunResult &result, bool) { CHECK((result.outputs[0] == toBytes(expected))); },
      oldest);
}

/// In the emulator, on inputs of zeros.
template <typename Failure> std::string failureOf(const Plan &plan, uint64_t seed = 0) {
  Invocation invocation;
  for (const Parameter &input : plan.interface.inputs)
    invocation.inputs.emplace_back(input.shape[0].constantTerm() * byteSize(input.type));
  try {
    makeEmulator({{plan}}, {.seed = seed})->run(invocation);
  } catch (const Failure &failure) {
    return failure.what();
  }
  return "no failure";
}

/// Tries several orders of the threads.
inline void checkFault(const Plan &plan, std::string_view expected) {
  for (uint64_t seed = 1; seed <= 4; ++seed) {
    const std::string message = failureOf<InternalError>(plan, seed);
    INFO(message << "\nshould say: " << expected);
    CHECK(message.find(expected) != std::string::npos);
  }
}

} // namespace fusec::test
