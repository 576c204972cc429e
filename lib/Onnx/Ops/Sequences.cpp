// Sequences of tensors. They exist only while importing, so their lengths and positions are fixed.
#include "Records.h"

namespace fusec::onnx {
namespace {

constexpr size_t maxLength = 4096;

Bindings sequenceOf(Vars tensors) {
  if (tensors.size() > maxLength)
    fail({}, "a sequence holds at most {} tensors", maxLength);
  Bindings results(1);
  results[0].sequence = std::move(tensors);
  return results;
}

/// The position that an input gives, which must be at most `last`. That is also the default.
int64_t positionIn(Site &node, size_t input, int64_t last) {
  const int64_t given = node.optional(input) ? node.constant(input) : last;
  const int64_t position = given < 0 ? given + std::ssize(node.sequence(0)) : given;
  if (position < 0 || position > last)
    fail({}, "its sequence has no position {}", given);
  return position;
}

Bindings splitToSequence(Site &node) {
  const Var x = node[0], lengths = node.optional(1);
  const int axis = x.axis(node.integer("axis", 0));
  const bool keepsAxis = node.flag("keepdims", true);
  if (lengths && lengths.rank() > 0)
    return sequenceOf(callMany("split_with_sizes", {x, node.sizes(1), axis}));
  const Expr length = lengths ? node.size(1) : 1;
  const std::optional<int64_t> count = ceilDiv(x.size(axis), max(length, 1)).constant();
  if (!count || *count > int64_t(maxLength))
    fail({}, "its count of pieces must be constant, and at most {}", maxLength);
  return sequenceOf(lengths || keepsAxis ? callMany("split", {x, length, axis})
                                         : callMany("unbind", {x, axis}));
}

} // namespace

void addSequences(Records &ops) {
  ops.add("SequenceEmpty", [](Site &node) {
    node.ignore({"dtype"});
    return sequenceOf({});
  });
  ops.add("SequenceConstruct", [](Site &node) { return sequenceOf(node.allInputs()); });
  ops.add("SplitToSequence", splitToSequence);
  ops.add("SequenceInsert", [](Site &node) {
    Vars tensors = node.sequence(0);
    tensors.insert(tensors.begin() + positionIn(node, 2, std::ssize(tensors)), node[1]);
    return sequenceOf(std::move(tensors));
  });
  ops.add("SequenceErase", [](Site &node) {
    Vars tensors = node.sequence(0);
    tensors.erase(tensors.begin() + positionIn(node, 1, std::ssize(tensors) - 1));
    return sequenceOf(std::move(tensors));
  });
  ops.add("SequenceAt", [](Site &node) {
    const Vars tensors = node.sequence(0);
    return tensors[positionIn(node, 1, std::ssize(tensors) - 1)];
  });
  ops.add("SequenceLength",
          [](Site &node) { return node.emit.full({}, std::ssize(node.sequence(0)), DType::I64); });
  ops.add("ConcatFromSequence", [](Site &node) {
    return call(node.flag("new_axis") ? "stack" : "cat", {node.sequence(0), node.integer("axis")});
  });
}

} // namespace fusec::onnx
