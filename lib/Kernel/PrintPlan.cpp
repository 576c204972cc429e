// Prints launch plans.
#include "fusec/Kernel/Module.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace fusec {
namespace {

class PlanPrinter {
public:
  explicit PlanPrinter(const Plan &plan) : plan(plan) {}

  std::string run() {
    const Interface &interface = plan.interface;
    open(fmt::format("plan {} for sm_{}",
                     interface.entry.empty() ? interface.name : interface.entry, plan.target.sm));
    for (const Buffer &buffer : plan.buffers)
      line(fmt::format("buffer {}: {}", buffer.name, place(buffer)));
    if (plan.workspaceBytes != 0)
      line("workspace " + toString(plan.workspaceBytes));
    print(plan.steps);
    close();
    return std::move(text);
  }

  void operator()(const Launch &launch) {
    std::vector<std::string> arguments;
    for (const LaunchArgument &argument : launch.arguments)
      arguments.push_back(std::visit([&](const auto &value) { return spell(value); }, argument));
    line(fmt::format("launch {}({}) blocks={}{}", plan.kernels[launch.kernel].name,
                     fmt::join(arguments, ", "), toString(launch.blocks),
                     launch.sharedBytes == 0 ? "" : " shared=" + toString(launch.sharedBytes)));
  }

  void operator()(const MatrixProduct &call) {
    open(fmt::format("multiply {} to {}{}", toString(call.type), toString(call.resultType),
                     call.allowsTf32 ? " tf32" : ""));
    line(fmt::format("batch={} rows={} columns={} depth={}", toString(call.batch),
                     toString(call.rows), toString(call.columns), toString(call.depth)));
    line("left " + spell(call.left));
    line("right " + spell(call.right));
    line("result " + spell(call.result));
    if (call.bias)
      line(fmt::format("bias {} start={}", spell(call.bias->buffer), toString(call.bias->start)));
    close();
  }

  void operator()(const Choice &choice) {
    open("choice");
    for (const Variant &variant : choice.variants) {
      open(fmt::format("variant {:?}", variant.label));
      for (const Alignment &alignment : variant.alignments)
        line(fmt::format("align {} to {}", spell(alignment.buffer), alignment.bytes));
      for (const Expr &condition : variant.required)
        line("require " + toString(condition));
      if (!always(variant.preferred))
        line("prefer " + toString(variant.preferred));
      print(variant.steps);
      close();
    }
    close();
  }

  void operator()(const Repeat &repeat) {
    open(fmt::format("repeat {} below {}", repeat.counter, toString(repeat.count)));
    print(repeat.steps);
    close();
  }

  void operator()(const While &loop) {
    open("while " + plan.buffers[loop.flag.index].name);
    print(loop.steps);
    close();
  }

  void operator()(const HostCall &call) {
    open("call " + toString(call.callee));
    for (const auto *operands : {&call.inputs, &call.outputs})
      for (const HostCall::Operand &operand : *operands)
        line(fmt::format("{} {}: {}{}", operands == &call.inputs ? "input" : "output",
                         spell(operand.buffer), toString(operand.type), toString(operand.shape)));
    close();
  }

private:
  std::string place(const Buffer &buffer) const {
    switch (buffer.kind) {
    case Buffer::Kind::Input: return fmt::format("input {}", buffer.index);
    case Buffer::Kind::Output: return fmt::format("output {}", buffer.index);
    case Buffer::Kind::DeviceOffset: return "device_offset";
    case Buffer::Kind::DeviceStatus: return "device_status";
    case Buffer::Kind::Subview:
      return fmt::format("{} bytes at {} of {}", toString(buffer.bytes), toString(buffer.offset),
                         plan.buffers[buffer.index].name);
    case Buffer::Kind::Workspace:
    case Buffer::Kind::Constant: break;
    }
    return fmt::format("{} bytes at {} of the {}", toString(buffer.bytes), toString(buffer.offset),
                       buffer.kind == Buffer::Kind::Workspace ? "workspace" : "constants");
  }

  std::string spell(BufferRef buffer) const { return plan.buffers[buffer.index].name; }
  std::string spell(const Matrix &matrix) const {
    return fmt::format("{} start={} leading={} batch_stride={}{}", spell(matrix.buffer),
                       toString(matrix.start), toString(matrix.leading),
                       toString(matrix.batchStride), matrix.isTransposed ? " transposed" : "");
  }
  std::string spell(const TensorMap &map) const {
    std::string text = fmt::format("map({} start={} extents=[{}] strides=[{}]", spell(map.buffer),
                                   spell(map.start), spell(map.extents), spell(map.strides));
    if (!map.box.empty())
      text += fmt::format(" box=[{}]", spell(map.box));
    if (!map.lowerCorner.empty())
      text += fmt::format(" corners=[{}], [{}]", spell(map.lowerCorner), spell(map.upperCorner));
    return text + ")";
  }
  static std::string spell(const Expr &expr) { return toString(expr); }
  static std::string spell(const Shape &sizes) {
    std::string list;
    for (const Expr &size : sizes)
      list += (list.empty() ? "" : ", ") + toString(size);
    return list;
  }
  std::string spell(const HostValue &value) const {
    if (value.kind != HostValue::Kind::Scalar)
      return value.kind == HostValue::Kind::Seed ? "seed" : "offset";
    const Parameter &input = plan.interface.inputs[value.input];
    return isComplex(input.type) ? input.name + (value.part == 0 ? ".re" : ".im") : input.name;
  }

  void print(const Steps &steps) {
    for (const Step &step : steps)
      std::visit(*this, step);
  }

  void line(const std::string &content) { text.append(indent, ' ') += content + '\n'; }

  void open(const std::string &header) {
    line(header + " {");
    indent += 2;
  }

  void close() {
    indent -= 2;
    line("}");
  }

  const Plan &plan;
  std::string text;
  size_t indent = 0;
};

} // namespace

std::string toString(const Plan &plan) {
  std::string text = PlanPrinter(plan).run();
  for (const Kernel &kernel : plan.kernels)
    text += "\n" + toString(kernel);
  return text;
}

std::string toString(const Module &module) {
  std::string text = module.weights ? toString(*module.weights) : "";
  for (const Plan *plan : module.plans())
    text += (text.empty() ? "" : "\n") + PlanPrinter(*plan).run();
  for (const Kernel *kernel : module.kernels())
    text += "\n" + toString(*kernel);
  return text;
}

} // namespace fusec
