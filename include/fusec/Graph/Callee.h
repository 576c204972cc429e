// Work that the stub hands to other code: a function of the caller's, or NCCL.
#pragma once

#include "fusec/Expr/Shape.h"

#include <array>
#include <string_view>
#include <variant>

namespace fusec {

/// A function that the caller passes with the arguments, and the numbers that it gets.
struct ExternFunction {
  std::string name;
  Shape integers;
  std::vector<double> floats;
  bool operator==(const ExternFunction &) const = default;
};

/// The runtime describes a call on its stack. The numbers include the tensors' extents.
constexpr int mostExternTensors = 64, mostExternNumbers = 512;

/// An exchange among the ranks of a communicator, with one operand and one result.
struct Collective {
  enum class Kind : uint8_t { AllReduce, AllGather, ReduceScatter };
  enum class Reduction : uint8_t { Sum, Product, Max, Min, Average };

  Kind kind = Kind::AllReduce;
  Reduction reduction = Reduction::Sum;
  int ranks = 0;     ///< How many the communicator must have; 0 for any number.
  std::string group; ///< Names the communicator.
  bool operator==(const Collective &) const = default;
};

constexpr std::array<std::string_view, 3> collectiveNames{"all_reduce", "all_gather",
                                                          "reduce_scatter"};
constexpr std::array<std::string_view, 5> rankReductionNames{"sum", "product", "max", "min", "avg"};

using Callee = std::variant<ExternFunction, Collective>;

std::string toString(const Callee &callee);

} // namespace fusec
