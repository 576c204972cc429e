// A launch costs more than a small nest's work, and an optimizer step has hundreds of them.
#include "Pack.h"

#include "Emit/EmitTile.h"
#include "Templates/Templates.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>

namespace fusec {
namespace {

using enum ScalarOp;

/// Kernels take 32,764 bytes of parameters; this leaves room for the sizes that each nest adds.
constexpr size_t mostParameterBytes = 30000;
/// Every body adds to the code, and the largest decides the registers of all.
constexpr size_t mostBodies = 6;
constexpr const char *lengthName = "$length";

size_t parameterBytes(const Nest &nest, const std::vector<NestTensor> &tensors) {
  return 8 * (tensorsRead(nest, tensors).size() + nest.sinks.size() + 2 * nest.extents.size() + 2);
}

/// Equal for nests that may come to share a body.
size_t bodyKey(const Nest &nest) {
  size_t key = nest.extents.size();
  for (const NestOp &op : nest.ops) {
    const auto *compute = op.as<nest::Compute>();
    const auto *constant = op.as<nest::Constant>();
    key = key * 31 + op.kind.index() + (compute ? 16 * static_cast<size_t>(compute->op) : 0) +
          (constant ? constant->value.bits : 0);
  }
  for (const Expr &extent : nest.extents.size() > 1 ? nest.extents : Shape())
    key = key * 31 + extent.hash();
  return key;
}

struct Group {
  std::vector<int> nests;
  bool isOpen = false;
  std::set<size_t> bodies;
  size_t bytes = 0;
};

/// Nests with one body, and what each passes to it.
struct SharedBody {
  Candidate candidate;
  std::vector<Draft> instances;
};

class Packer {
public:
  Packer(Planner &planner, bool isFallback) : planner(planner), isFallback(isFallback) {}

  void add(Nest nest, bool hidesLength) {
    Expr length = nest.size(nest.allAxes());
    hidesLength = hidesLength && nest.extents.size() == 1;
    if (hidesLength) {
      Shape extents{Expr::symbol({.name = lengthName, .hint = int64_t{1} << 24})};
      nest = withAxes(nest, extents, axisIndices(extents));
    }
    std::vector<Candidate> candidates =
        pointwiseCandidates(NestLayout(splitAtConcatenations(nest), planner.buffers.tensors()));
    Candidate &candidate = isFallback ? candidates.back() : candidates.front();
    Draft draft = planner.draft(candidate);
    if (draft.indexType == DType::I64)
      indexType = DType::I64;
    drafts.push_back({std::move(candidate), std::move(draft), length});
  }

  Variant finish() && {
    std::vector<SharedBody> bodies = shareBodies();
    KernelBuilder b = planner.newKernel(indexType, bodies[0].candidate.tiling.threads());
    Draft packed;
    std::vector<LaunchArgument> arguments;
    for (const SharedBody &body : bodies) {
      std::vector<Expr> starts;
      for (const Draft &instance : body.instances) {
        starts.push_back(packed.blocks);
        packed.blocks = packed.blocks + instance.blocks;
        gatherNeeds(packed.needs, instance.needs);
      }
      emitBody(b, body, starts, packed.blocks, arguments);
    }
    packed.kernel = std::move(b).finish().first;
    packed.needs.arguments = std::move(arguments);
    return planner.launch(
        fmt::format("{} nests packed, {}", drafts.size(), bodies[0].candidate.label),
        std::move(packed));
  }

private:
  struct Entry {
    Candidate candidate;
    Draft draft;
    Expr length;
  };

  static void revealLength(Draft &draft, const Expr &length) {
    auto reveal = [&](Expr &expr) {
      expr = substitute(expr, [&](const Atom &atom) {
        return atom.symbol.name == lengthName ? std::optional(length) : std::nullopt;
      });
    };
    reveal(draft.blocks);
    std::ranges::for_each(draft.needs.required, reveal);
    std::ranges::for_each(draft.needs.fitsIndexType, reveal);
    for (LaunchArgument &argument : draft.needs.arguments)
      if (auto *size = std::get_if<Expr>(&argument))
        reveal(*size);
  }

  std::vector<SharedBody> shareBodies() {
    std::vector<SharedBody> bodies;
    std::map<std::string, size_t> numbers;
    for (auto &[candidate, draft, length] : drafts) {
      if (draft.indexType != indexType)
        draft = planner.draft(candidate, indexType);
      size_t number = numbers.emplace(toString(draft.kernel), bodies.size()).first->second;
      if (number == bodies.size())
        bodies.push_back({candidate, {}});
      revealLength(draft, length);
      bodies[number].instances.push_back(std::move(draft));
    }
    return bodies;
  }

  static void gatherNeeds(LaunchNeeds &all, const LaunchNeeds &one) {
    for (auto [buffer, bytes] : one.alignments)
      all.alignments[buffer] = std::max(all.alignments[buffer], bytes);
    std::ranges::copy(one.required, std::back_inserter(all.required));
    std::ranges::copy(one.fitsIndexType, std::back_inserter(all.required));
  }

  /// The last instance that starts at or before `block`, by binary search.
  static Reg findInstance(KernelBuilder &b, Reg block, int starts, int count) {
    Reg found = b.integer(DType::I32, 0);
    for (int step = powerOfTwoAtLeast(count) / 2; step > 0; step /= 2) {
      Reg probe = b.apply(Min, {b.apply(Add, {found, b.integer(DType::I32, step)}),
                                b.integer(DType::I32, count - 1)});
      found = b.select(b.apply(Le, {b.readParameter(starts, probe), block}), probe, found);
    }
    return found;
  }

  void emitBody(KernelBuilder &b, const SharedBody &body, const std::vector<Expr> &starts,
                const Expr &end, std::vector<LaunchArgument> &arguments) {
    int count = static_cast<int>(starts.size());
    int startsParameter = b.addParameterArray("starts", DType::I32, count + 1);
    std::ranges::copy(starts, std::back_inserter(arguments));
    arguments.emplace_back(end);
    auto startOf = [&](int instance) {
      return b.readParameter(startsParameter, b.integer(DType::I32, instance));
    };
    Reg block = b.special(instr::Special::Kind::Block);
    b.when(b.both(b.apply(Le, {startOf(0), block}), b.apply(Lt, {block, startOf(count)})), [&] {
      Reg instance = findInstance(b, block, startsParameter, count);
      b.beginParameterArrays(instance, count);
      emitTile(b, planner.buffers, body.candidate.nest, body.candidate.tiling,
               b.apply(Sub, {block, b.readParameter(startsParameter, instance)}));
    });
    for (size_t parameter = 0; parameter < body.instances[0].needs.arguments.size(); ++parameter)
      for (const Draft &instance : body.instances)
        arguments.push_back(instance.needs.arguments[parameter]);
  }

  Planner &planner;
  bool isFallback;
  DType indexType = DType::I32;
  std::vector<Entry> drafts;
};

} // namespace

std::vector<std::vector<int>> groupIntoLaunches(const NestProgram &program) {
  std::vector<Group> groups;
  std::vector<int> writtenIn(program.tensors.size(), -1);
  std::vector<int> lastReadIn(program.tensors.size(), -1);
  for (int number = 0; number < static_cast<int>(program.nests.size()); ++number) {
    const Nest &nest = program.nests[number];
    std::set<int> read = tensorsRead(nest, program.tensors);
    int after = -1;
    for (int tensor : read)
      after = std::max(after, writtenIn[tensor]);
    for (const Sink &sink : nest.sinks) {
      if (!sink.isStore())
        continue;
      const NestTensor &tensor = program.tensors[sink.tensor];
      if (tensor.overwrites >= 0)
        after = std::max(after, lastReadIn[tensor.overwrites]);
      // Made early, a temporary would hold its memory for longer.
      if (tensor.role == NestTensor::Role::Temporary && tensor.overwrites < 0)
        after = std::max(after, static_cast<int>(groups.size()) - 2);
    }

    bool isPointwise = std::ranges::none_of(nest.ops, &NestOp::combinedAxes);
    size_t bytes = parameterBytes(nest, program.tensors);
    size_t key = bodyKey(nest);
    auto home = std::find_if(groups.begin() + after + 1, groups.end(), [&](const Group &group) {
      return isPointwise && group.isOpen && group.bytes + bytes <= mostParameterBytes &&
             (group.bodies.contains(key) || group.bodies.size() < mostBodies);
    });
    if (home == groups.end())
      home = groups.insert(home, {.isOpen = isPointwise});
    home->nests.push_back(number);
    home->bodies.insert(key);
    home->bytes += bytes;

    int place = static_cast<int>(home - groups.begin());
    for (int tensor : read)
      lastReadIn[tensor] = std::max(lastReadIn[tensor], place);
    for (const Sink &sink : nest.sinks)
      if (sink.isStore())
        writtenIn[sink.tensor] = place;
  }
  std::vector<std::vector<int>> launches;
  for (Group &group : groups)
    launches.push_back(std::move(group.nests));
  return launches;
}

Steps planPacked(std::span<const Nest> nests, Planner &planner) {
  std::map<size_t, int> alike;
  for (const Nest &nest : nests)
    ++alike[bodyKey(nest)];
  Offers offers(planner);
  for (bool isFallback : {false, true}) {
    Packer packer(planner, isFallback);
    for (const Nest &nest : nests)
      packer.add(nest, alike[bodyKey(nest)] > 1);
    offers.add(std::move(packer).finish());
  }
  return std::move(offers).finish();
}

} // namespace fusec
