// Sizes are symbolic, so buffers share slots, each as large as the largest that it ever holds.
#include "Workspace.h"

#include <algorithm>

namespace fusec {
namespace {

/// The launches between which a buffer is alive. Launches are numbered in the order of the plan's
/// text, so buffers of different variants are apart too.
struct Lifetime {
  int first = -1;
  int last = -1;
};

class LifetimeFinder {
public:
  explicit LifetimeFinder(const Plan &plan)
      : lifetimes(plan.buffers.size()), buffers(plan.buffers) {
    visit(plan.steps);
  }

  std::vector<Lifetime> lifetimes;

private:
  void visit(const Steps &steps) {
    for (const Step &step : steps) {
      if (const auto *launch = std::get_if<Launch>(&step)) {
        use(*launch);
      } else if (const auto *call = std::get_if<MatrixProduct>(&step)) {
        use(*call);
      } else if (const auto *hostCall = std::get_if<HostCall>(&step)) {
        use(*hostCall);
      } else if (const auto *choice = std::get_if<Choice>(&step)) {
        for (const Variant &variant : choice->variants)
          visit(variant.steps);
      } else if (const auto *loop = std::get_if<While>(&step)) {
        visitRounds(loop->steps);
        use(loop->flag);
      } else {
        visitRounds(std::get<Repeat>(step).steps);
      }
    }
  }

  /// Twice, as what the last launch of one round writes, the first of the next may read.
  void visitRounds(const Steps &steps) {
    visit(steps);
    visit(steps);
  }

  void use(const Launch &launch) {
    for (const LaunchArgument &argument : launch.arguments)
      if (const BufferRef *buffer = bufferOf(argument))
        use(*buffer);
    ++now;
  }

  void use(const MatrixProduct &call) {
    for (const Matrix *matrix : call.matrices())
      use(matrix->buffer);
    use(call.scratch);
    ++now;
  }

  void use(const HostCall &call) {
    for (const auto *operands : {&call.inputs, &call.outputs})
      for (const HostCall::Operand &operand : *operands)
        use(operand.buffer);
    ++now;
  }

  void use(BufferRef buffer) {
    while (buffers[buffer.index].kind == Buffer::Kind::Subview)
      buffer.index = buffers[buffer.index].index;
    Lifetime &lifetime = lifetimes[buffer.index];
    lifetime = {lifetime.first < 0 ? now : lifetime.first, now};
  }

  const std::vector<Buffer> &buffers;
  int now = 0;
};

struct Slot {
  Expr bytes;
  int busyUntil = -1;
  std::vector<int> buffers;
};

} // namespace

void planWorkspace(Plan &plan) {
  constexpr int alignment = 256;
  std::vector<Lifetime> lifetimes = LifetimeFinder(plan).lifetimes;
  std::vector<int> byBirth;
  for (int buffer = 0; buffer < static_cast<int>(plan.buffers.size()); ++buffer) {
    if (plan.buffers[buffer].kind != Buffer::Kind::Workspace)
      continue;
    if (lifetimes[buffer].first >= 0)
      byBirth.push_back(buffer);
    else
      plan.buffers[buffer].bytes = 0;
  }
  std::ranges::stable_sort(byBirth, {}, [&](int buffer) { return lifetimes[buffer].first; });

  std::vector<Slot> slots;
  for (int buffer : byBirth) {
    Expr bytes = upperBound(plan.buffers[buffer].bytes);
    auto misfit = [&](const Slot &slot) {
      return std::tuple(slot.busyUntil >= lifetimes[buffer].first, slot.bytes != bytes,
                        std::abs(atHints(slot.bytes) - atHints(bytes)));
    };
    auto slot = std::ranges::min_element(slots, {}, misfit);
    if (slot == slots.end() || slot->busyUntil >= lifetimes[buffer].first)
      slot = slots.insert(slots.end(), Slot{bytes});
    slot->bytes = max(slot->bytes, bytes);
    slot->busyUntil = lifetimes[buffer].last;
    slot->buffers.push_back(buffer);
  }
  for (const Slot &slot : slots) {
    for (int buffer : slot.buffers)
      plan.buffers[buffer].offset = plan.workspaceBytes;
    plan.workspaceBytes = plan.workspaceBytes + ceilDiv(slot.bytes, alignment) * alignment;
  }
}

} // namespace fusec
