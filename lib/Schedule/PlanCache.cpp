// A pattern holds all that a template can see of its nests, so a copy is what planning would give.
#include "PlanCache.h"

#include "Alike.h"

#include <algorithm>

namespace fusec {
namespace {

/// Names and origins are only for people.
auto essenceOf(const NestTensor &tensor) {
  return std::tie(tensor.type, tensor.shape, tensor.strides, tensor.role, tensor.overwrites,
                  tensor.inSlabs);
}

auto essenceOf(const Sink &sink) {
  return std::tie(sink.value, sink.axes, sink.tensor, sink.offset, sink.scatters, sink.mask,
                  sink.combiner, sink.message, sink.setsStatus);
}

template <typename T> bool agree(const std::vector<T> &a, const std::vector<T> &b) {
  return std::ranges::equal(a, b,
                            [](const T &x, const T &y) { return essenceOf(x) == essenceOf(y); });
}

size_t hashOf(std::span<const Nest> nests) {
  size_t hash = 0;
  for (const Nest &nest : nests) {
    hash = hash * 31 + likenessOf(nest);
    forEachExpr(nest, [&](const Expr &expr) { hash = hash * 31 + expr.hash(); });
  }
  return hash;
}

void forEachBuffer(Steps &steps, const std::function<void(BufferRef &)> &visit) {
  for (Step &step : steps) {
    if (auto *launch = std::get_if<Launch>(&step)) {
      for (LaunchArgument &argument : launch->arguments)
        if (BufferRef *buffer = bufferOf(argument))
          visit(*buffer);
    } else if (auto *call = std::get_if<MatrixProduct>(&step)) {
      for (Matrix *matrix : {&call->left, &call->right, &call->result})
        visit(matrix->buffer);
      if (call->bias)
        visit(call->bias->buffer);
    } else if (auto *choice = std::get_if<Choice>(&step)) {
      for (Variant &variant : choice->variants) {
        for (Alignment &alignment : variant.alignments)
          visit(alignment.buffer);
        forEachBuffer(variant.steps, visit);
      }
    } else if (auto *hostCall = std::get_if<HostCall>(&step)) {
      for (auto *operands : {&hostCall->inputs, &hostCall->outputs})
        for (HostCall::Operand &operand : *operands)
          visit(operand.buffer);
    } else {
      forEachBuffer(std::get<Repeat>(step).steps, visit);
    }
  }
}

} // namespace

/// In ascending order, with the versions that they overwrite and those that own their buffers.
std::vector<int> PlanCache::tensorsOf(std::span<const Nest> nests) const {
  std::set<int> tensors;
  for (const Nest &nest : nests) {
    forEachAccess(nest, [&](int tensor, const Expr &, const Expr &) {
      tensors.insert({tensor, buffers.ownerOf(tensor)});
      if (int overwritten = buffers.tensors()[tensor].overwrites; overwritten >= 0)
        tensors.insert(overwritten);
    });
  }
  return {tensors.begin(), tensors.end()};
}

PlanCache::Pattern PlanCache::patternOf(int method, std::span<const Nest> nests,
                                        std::span<const int> tensors) const {
  auto rankOf = [&](int tensor) {
    return static_cast<int>(std::ranges::lower_bound(tensors, tensor) - tensors.begin());
  };
  Pattern pattern{method, {nests.begin(), nests.end()}};
  for (Nest &nest : pattern.nests)
    forEachAccess(nest, [&](int &tensor, const Expr &, const Expr &) { tensor = rankOf(tensor); });
  for (int tensor : tensors) {
    NestTensor &copy = pattern.tensors.emplace_back(buffers.tensors()[tensor]);
    copy.overwrites =
        std::ranges::binary_search(tensors, copy.overwrites) ? rankOf(copy.overwrites) : -1;
    pattern.owners.push_back(rankOf(buffers.ownerOf(tensor)));
    if (copy.role == NestTensor::Role::Input)
      pattern.alignments.push_back(buffers.interface().inputs[copy.index].alignment);
  }
  return pattern;
}

bool PlanCache::areEqual(const Pattern &a, const Pattern &b) {
  return a.method == b.method && a.owners == b.owners && a.alignments == b.alignments &&
         agree(a.tensors, b.tensors) &&
         std::ranges::equal(a.nests, b.nests, [](const Nest &x, const Nest &y) {
           return x.extents == y.extents && x.ops == y.ops && agree(x.sinks, y.sinks);
         });
}

Steps PlanCache::copyOf(const Entry &entry, std::vector<int> tensors) {
  const size_t shared = tensors.size();
  for (int added : std::span(entry.tensors).subspan(shared)) {
    NestTensor model = buffers.tensors()[added];
    // A temporary may be named after the tensor that it is part of.
    for (size_t i = 0; i < shared; ++i)
      if (const std::string &owner = entry.pattern.tensors[i].name;
          buffers.tensors()[added].name.starts_with(owner + "."))
        model.name =
            buffers.tensors()[tensors[i]].name + buffers.tensors()[added].name.substr(owner.size());
    tensors.push_back(buffers.addTemporary(model.name, model.type, model.shape[0]));
  }
  std::map<BufferRef, int> counterparts;
  for (size_t i = 0; i < tensors.size(); ++i)
    if (std::optional<BufferRef> buffer = buffers.find(entry.tensors[i]))
      counterparts[*buffer] = tensors[i];
  Steps steps = entry.steps;
  forEachBuffer(steps, [&](BufferRef &buffer) {
    if (auto counterpart = counterparts.find(buffer); counterpart != counterparts.end())
      buffer = buffers.of(counterpart->second);
  });
  return steps;
}

Steps PlanCache::get(int method, std::span<const Nest> nests, const std::function<Steps()> &plan) {
  std::vector<int> tensors = tensorsOf(nests);
  Pattern pattern = patternOf(method, nests, tensors);
  const size_t hash = hashOf(nests);
  for (auto [at, end] = entries.equal_range(hash); at != end; ++at)
    if (areEqual(at->second.pattern, pattern))
      return copyOf(at->second, std::move(tensors));

  const size_t firstAdded = buffers.tensors().size();
  Steps steps = plan();
  for (size_t added = firstAdded; added < buffers.tensors().size(); ++added)
    tensors.push_back(static_cast<int>(added));
  entries.emplace(hash, Entry{std::move(pattern), std::move(tensors), steps});
  return steps;
}

} // namespace fusec
