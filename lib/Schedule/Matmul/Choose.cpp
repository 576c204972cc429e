// Each symbol is tried over its range in turn, with the others at their hints.
#include "Choose.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusec {
namespace {

/// Each kernel costs compile time, so another must save this much at some size.
constexpr double worthwhileSpeedup = 1.3;
constexpr std::array<int64_t, 10> sampleValues{1, 4, 16, 48, 128, 320, 1024, 2560, 8192, 32768};

/// One symbol's value, where the others are at their hints.
struct Sample {
  std::string name;
  int64_t value = 0;

  int64_t at(const Expr &size) const {
    return atHints(substitute(size, [&](const Atom &atom) {
      const bool isVaried = atom.kind == AtomKind::Symbol && atom.symbol.name == name;
      return isVaried ? std::optional<Expr>(value) : std::nullopt;
    }));
  }
  MatmulSizes at(const MatmulSizes &sizes) const {
    return {at(sizes.batch), at(sizes.m), at(sizes.n), at(sizes.k)};
  }
};

/// The hints come first.
std::vector<Sample> samplesOf(const MatmulSizes &sizes, int64_t coveredRows) {
  std::map<std::string, Symbol> symbols;
  forEachAtom(sizes.batch + sizes.m + sizes.n + sizes.k, [&](const AtomRef &atom) {
    if (atom->kind == AtomKind::Symbol && !atom->symbol.name.starts_with('$'))
      symbols.emplace(atom->symbol.name, atom->symbol);
  });
  std::vector<Sample> samples(1);
  for (const auto &[name, symbol] : symbols)
    for (int64_t value : sampleValues)
      samples.push_back({name, std::clamp(value, symbol.range.min, symbol.range.max)});
  std::erase_if(samples, [&](const Sample &sample) {
    const std::array counts{sample.at(sizes.batch), sample.at(sizes.m), sample.at(sizes.n),
                            sample.at(sizes.k)};
    // No memory holds a product of more terms than this.
    constexpr double mostTerms = 0x1p50;
    const double terms = std::accumulate(counts.begin(), counts.end(), 1.0, std::multiplies());
    return terms <= 0 || terms >= mostTerms || std::min(counts[1], counts[2]) <= coveredRows;
  });
  return samples;
}

} // namespace

Route::Route(MatmulChain prepared, Engine engine, const std::vector<NestTensor> &tensors)
    : chain(std::move(prepared)), operands(operandsFor(chain.matmul, engine, tensors)),
      sizes(sizesOf(chain.matmul)), traits(chain.matmul, operands, tensors) {
  for (const Nest &copy : chain.before) {
    const auto *load = chain.matmul.nest[operands[0].value].as<nest::Load>();
    const bool isLeft = load && load->tensor == copy.sinks[0].tensor;
    // Any other copy that computes nothing is of unaligned rows, and so moves single elements.
    (isLeft ? traits.left : traits.right).copyPasses =
        copy.ops.size() == 1 && !operands[isLeft ? 0 : 1].isWindowed ? 5 : 2;
  }
}

std::vector<MatmulCandidate> chooseTilings(std::span<const MatmulCandidate> candidates,
                                           int64_t coveredRows, size_t most,
                                           const DeviceDescription &device) {
  if (candidates.empty())
    return {};
  std::vector<Sample> samples = samplesOf(candidates[0].route->sizes, coveredRows);
  samples.resize(std::min(samples.size(), most == 1 ? 1 : samples.size()));
  // For each sample, each candidate's time over the best one's.
  std::vector<std::vector<double>> slowdowns;
  for (const Sample &sample : samples) {
    std::map<const Route *, MatmulSizes> sizes;
    std::vector<double> &times = slowdowns.emplace_back();
    for (const auto &[route, tiling] : candidates) {
      if (!sizes.contains(route))
        sizes[route] = sample.at(route->sizes);
      times.push_back(static_cast<double>(
          estimateCycles(sizes[route], device.multiprocessors, route->traits, tiling, device)
              .constantTerm()));
    }
    const double best = std::ranges::min(times);
    for (double &time : times)
      time /= best;
  }
  if (slowdowns.empty())
    return {};

  std::vector<MatmulCandidate> chosen;
  std::vector<double> current(slowdowns.size(), INFINITY);
  auto take = [&](size_t number) {
    chosen.push_back(candidates[number]);
    for (size_t sample = 0; sample < current.size(); ++sample)
      current[sample] = std::min(current[sample], slowdowns[sample][number]);
  };
  take(std::ranges::min_element(slowdowns[0]) - slowdowns[0].begin());
  while (chosen.size() < most && std::ranges::max(current) > worthwhileSpeedup) {
    // High powers weigh the worst sizes most.
    std::vector<double> penalties(candidates.size());
    for (size_t sample = 0; sample < current.size(); ++sample)
      for (size_t number = 0; number < penalties.size(); ++number)
        penalties[number] += std::pow(std::min(current[sample], slowdowns[sample][number]), 4);
    take(std::ranges::min_element(penalties) - penalties.begin());
  }
  return chosen;
}

} // namespace fusec
