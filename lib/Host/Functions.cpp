// The checks of a launch, and its plan, as C.
#include "Functions.h"

#include "Library.h"

#include <fmt/format.h>

namespace fusec::host {
namespace {

void refuseUnless(CFunction &out, const std::vector<std::string> &tests,
                  const std::string &status) {
  if (!tests.empty())
    out.line("if (!({})) return {};", fmt::join(tests, " && "),
             out.call("refuse", {"call", status}));
}

/// Written out, since an expression would take the symbol's constraints for granted.
void checkSymbol(CFunction &out, const Symbol &symbol) {
  const std::string field = "args->" + out.abi.symbol(symbol.name).identifier;
  std::vector<std::string> tests;
  if (symbol.range.min > -Interval::infinity)
    tests.push_back(fmt::format("{} >= {}", field, symbol.range.min));
  if (symbol.range.max < Interval::infinity)
    tests.push_back(fmt::format("{} <= {}", field, symbol.range.max));
  if (symbol.multipleOf > 1)
    tests.push_back(fmt::format("{} % {} == 0", field, symbol.multipleOf));
  refuseUnless(out, tests, out.abi.expand("$NAME_ERROR_SIZE"));
}

void checkTensor(CFunction &out, const Parameter &tensor, const Field &field) {
  for (const Shape *sizes : {&tensor.shape, &tensor.strides})
    for (const Expr &size : *sizes)
      refuseUnless(out, out.tests(ge(size, 0)), out.abi.expand("$NAME_ERROR_SIZE"));
  const Expr elements = product(tensor.shape);
  const bool isContiguous = tensor.strides == contiguousStrides(tensor.shape);
  const Expr span = isContiguous ? elements : spannedElements(tensor.shape, tensor.strides);
  out.line("{};",
           out.call("check_tensor", {"call", "args->" + field.identifier, out.value(elements),
                                     out.value(span), std::to_string(byteSize(tensor.type)),
                                     std::to_string(byteSize(realType(tensor.type)))}));
}

class PlanWriter {
public:
  PlanWriter(const Plan &plan, CFunction &out) : plan(plan), abi(out.abi), out(out) {}

  void write(const Steps &steps) {
    for (const Step &step : steps) {
      if (const auto *launch = std::get_if<Launch>(&step))
        write(*launch, steps.size() > 1);
      else if (std::holds_alternative<MatrixProduct>(step))
        out.line("multiply(call, &product{0}, &algorithm{0});", products);
      else if (const auto *choice = std::get_if<Choice>(&step))
        write(*choice);
      else if (const auto *loop = std::get_if<While>(&step))
        write(*loop);
      else
        write(std::get<Repeat>(step));
    }
  }

private:
  void write(const Repeat &repeat) {
    out.openLoop(repeat.counter, repeat.count);
    write(repeat.steps);
    out.close();
  }

  void write(const While &loop) {
    const std::string flag = address(loop.flag);
    out.open(fmt::format("for (int first = 1; {}; first = 0)",
                         out.call("goes_on", {"call", flag, "first"})));
    write(loop.steps);
    out.close();
  }

  /// `break` keeps the variants flat, though each may need sizes of its own for its test.
  void write(const Choice &choice) {
    out.open("do");
    for (const Variant &variant : choice.variants) {
      out.line("{}", comment(variant.label));
      if (&variant == &choice.variants.back()) {
        write(variant.steps);
        break;
      }
      const std::vector<std::string> tests = guard(variant);
      out.open(tests.empty() ? "" : fmt::format("if ({})", fmt::join(tests, " && ")));
      write(variant.steps);
      out.line("break;");
      out.close();
    }
    out.close(" while (0);");
  }

  std::vector<std::string> guard(const Variant &variant) {
    std::map<int, std::vector<std::string>> addresses;
    for (const Alignment &alignment : variant.alignments)
      addresses[alignment.bytes].push_back(address(alignment.buffer));
    std::vector<std::string> tests;
    for (const auto &[bytes, group] : addresses)
      tests.push_back(fmt::format("({}) % {} == 0", fmt::join(group, " | "), bytes));
    std::vector<Expr> conditions = variant.required;
    conditions.push_back(variant.preferred);
    for (const Expr &condition : conditions)
      for (std::string &test : out.tests(condition))
        tests.push_back(std::move(test));
    std::set<int> kernels;
    collectKernels(variant.steps, kernels);
    for (int kernel : kernels)
      tests.push_back(fmt::format("call->module->functions[{}]", kernel));
    if (const MatrixProduct *call = variant.product())
      tests.push_back(declare(*call));
    return tests;
  }

  /// Gives the test that the library has an algorithm for the product.
  std::string declare(const MatrixProduct &call) {
    const char *single = call.allowsTf32 ? "32F_FAST_TF32" : "32F";
    const std::vector<std::string> sizes{out.value(call.batch), out.value(call.rows),
                                         out.value(call.columns), out.value(call.depth)};
    const std::vector<std::string> fields{fmt::format("CUBLAS_COMPUTE_{}, {}",
                                                      call.type == DType::F64 ? "64F" : single,
                                                      fmt::join(sizes, ", ")),
                                          initializer(call.left, call.type),
                                          initializer(call.right, call.type),
                                          initializer(call.result, call.resultType),
                                          call.bias ? address(*call.bias, call.resultType) : "0",
                                          address(call.scratch),
                                          out.value(plan.buffers[call.scratch.index].bytes)};
    out.open(fmt::format("const struct product product{} =", ++products));
    for (const std::string &field : fields)
      out.line("{},", field);
    out.close(";");
    out.line("struct algorithm algorithm{};", products);
    return fmt::format("find_algorithm(call, &product{0}, &algorithm{0})", products);
  }

  std::string initializer(const Matrix &matrix, DType type) {
    const std::string start = address(matrix, type), leading = out.value(matrix.leading);
    return fmt::format("{{{}, {}, {}, {}, {}, {:d}}}", start, libraryTypeName(type), byteSize(type),
                       leading, out.value(matrix.batchStride), matrix.isTransposed);
  }

  std::string address(const Matrix &matrix, DType type) {
    const std::string base = address(matrix.buffer);
    return matrix.start == 0
               ? base
               : fmt::format("{} + (uintptr_t){}", base, out.value(matrix.start * byteSize(type)));
  }

  static void collectKernels(const Steps &steps, std::set<int> &kernels) {
    for (const Step &step : steps) {
      if (const auto *launch = std::get_if<Launch>(&step))
        kernels.insert(launch->kernel);
      else if (const auto *repeat = std::get_if<Repeat>(&step))
        collectKernels(repeat->steps, kernels);
    }
  }

  void write(const Launch &launch, bool needsBlock) {
    const Kernel &kernel = plan.kernels[launch.kernel];
    const std::string blocks = out.value(launch.blocks), shared = out.value(launch.sharedBytes);
    std::vector<std::string> values;
    for (const LaunchArgument &argument : launch.arguments)
      values.push_back(value(argument));

    if (needsBlock)
      out.open("");
    std::vector<std::string> pointers;
    std::span<const std::string> rest = values;
    for (const KernelParam &param : kernel.params) {
      const std::string name = fmt::format("p{}", pointers.size());
      const size_t count = std::max(param.arrayLength, 1);
      declare(param, name, rest.first(count));
      pointers.push_back((param.arrayLength > 0 ? "" : "&") + name);
      rest = rest.subspan(count);
    }
    if (!pointers.empty())
      out.line("void *params[] = {{{}}};", fmt::join(pointers, ", "));
    out.line("{}; {}",
             out.call("enqueue", {"call", std::to_string(launch.kernel), blocks, shared,
                                  pointers.empty() ? "NULL" : "params"}),
             comment(kernel.name));
    if (needsBlock)
      out.close();
  }

  void declare(const KernelParam &param, const std::string &name,
               std::span<const std::string> values) {
    const char *type = param.type == DType::F64   ? "double"
                       : param.type == DType::I64 ? "int64_t"
                                                  : "int32_t";
    if (param.arrayLength == 0)
      return out.line("{0} {1} = ({0}){2}; {3}", type, name, values[0], comment(param.name));
    out.open(fmt::format("{} {}[] = {}", type, name, comment(param.name)));
    for (const std::string &element : values)
      out.line("({}){},", type, element);
    out.close(";");
  }

  std::string value(const LaunchArgument &argument) {
    if (const auto *buffer = std::get_if<BufferRef>(&argument))
      return address(*buffer);
    if (const auto *expr = std::get_if<Expr>(&argument))
      return out.value(*expr);
    const auto &host = std::get<HostValue>(argument);
    if (host.kind != HostValue::Kind::Scalar)
      return host.kind == HostValue::Kind::Seed ? "args->seed" : "args->offset";
    const Field &field = abi.input(host.input);
    return "args->" + field.identifier + (field.count > 1 ? fmt::format("[{}]", host.part) : "");
  }

  std::string address(BufferRef ref) {
    const Buffer &buffer = plan.buffers[ref.index];
    const auto within = [&](const char *base) {
      return fmt::format("({} + (uintptr_t){})", base, out.value(buffer.offset));
    };
    switch (buffer.kind) {
    case Buffer::Kind::Input: return "(uintptr_t)args->" + abi.input(buffer.index).identifier;
    case Buffer::Kind::Output: return "(uintptr_t)args->" + abi.output(buffer.index).identifier;
    case Buffer::Kind::Workspace: return within("call->workspace");
    case Buffer::Kind::Constant: return within("call->module->constants");
    case Buffer::Kind::DeviceOffset: return "(uintptr_t)args->device_offset";
    case Buffer::Kind::DeviceStatus: return "(uintptr_t)args->device_status";
    }
    bug("a buffer has an unknown kind");
  }

  const Plan &plan;
  const Abi &abi;
  CFunction &out;
  int products = 0; ///< Those declared so far; the last is that of the open variant.
};

} // namespace

std::string checkFunction(const Abi &abi, Helpers &helpers) {
  const Interface &interface = abi.interface;
  CFunction out(abi, helpers, "static int check_arguments(struct call *call)");
  for (const Symbol &symbol : interface.symbols)
    checkSymbol(out, symbol);
  for (size_t i = 0; i < interface.requirements.size(); ++i)
    refuseUnless(out, out.tests(interface.requirements[i].condition),
                 abi.requirement(i).identifier);
  for (int i = 0; i < std::ssize(interface.inputs); ++i)
    if (!interface.inputs[i].isHostScalar)
      checkTensor(out, interface.inputs[i], abi.input(i));
  for (int i = 0; i < std::ssize(interface.outputs); ++i)
    checkTensor(out, interface.outputs[i], abi.output(i));
  if (interface.usesRandom)
    out.line("{};", out.call("check_alignment", {"call", "args->device_offset", "8"}));
  if (interface.usesStatus)
    out.line("{};", out.call("check_alignment", {"call", "args->device_status", "4"}));
  out.line("return call->status;");
  return std::move(out).finish();
}

std::string workspaceFunction(const Plan &plan, const std::string &suffix, const Abi &abi,
                              Helpers &helpers) {
  CFunction out(abi, helpers,
                fmt::format("static int64_t workspace_{}(struct call *call)", suffix));
  out.line("return {};", out.value(plan.workspaceBytes));
  return std::move(out).finish();
}

std::string planFunction(const Plan &plan, const std::string &suffix, const Abi &abi,
                         Helpers &helpers) {
  CFunction out(abi, helpers, fmt::format("static void follow_{}(struct call *call)", suffix));
  PlanWriter(plan, out).write(plan.steps);
  return std::move(out).finish();
}

} // namespace fusec::host
