// The variants are, in order: reductions for a few rows; the library or warpgroup kernels; a kernel
// that later GPUs can run too; and one for any size and alignment.
#include "Offer.h"

#include "Choose.h"
#include "Epilogue.h"
#include "FactorSums.h"
#include "FewRows.h"
#include "Kernels.h"
#include "Library.h"
#include "OperandLoader.h"
#include "Rewrites.h"
#include "Tilings.h"

#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/Slides.h"

#include <algorithm>
#include <deque>

namespace fusec {
namespace {

constexpr size_t mostTilings = 4;

class MatmulPlanner {
public:
  MatmulPlanner(const Matmul &matmul, Planner &planner, Purpose purpose)
      : matmul(matmul), planner(planner), buffers(planner.buffers), target(planner.target),
        options(planner.options), purpose(purpose), offers(planner),
        convolves(std::ranges::any_of(operandsOf(matmul, Engine::Threads), &Operand::isWindowed)) {}

  Steps run() && {
    if (!purpose.isFallback) {
      offerReductions();
      if (!offers.isComplete() && (!prefersLibrary() || !offerLibrary()))
        offerTilings();
    }
    const Engine engine = portableEngine();
    offer({.matmul = matmul}, tilingForAnySize(operandsOf(matmul, engine), engine), 1);
    return std::move(offers).finish();
  }

  /// The route on which the operand that `sums` adds up is the left, if there is one.
  std::optional<bool> swapsToSum(const Nest &sums) const {
    if (convolves || prefersLibrary() || !tensorCoresTake(Engine::Warpgroups) ||
        matmul.products.size() > 1 || !matmul.reductions.empty())
      return std::nullopt;
    const std::vector<Operand> operands = operandsOf(matmul, Engine::Warpgroups);
    for (bool isSwapped : {false, true})
      if (const Operand &operand = operands[isSwapped ? 1 : 0];
          sumsOperand(sums, matmul, operand) && tileOperand(matmul, operand, warpgroupRows) &&
          tileOperand(matmul, operands[isSwapped ? 0 : 1], warpgroupRows))
        return isSwapped;
    return std::nullopt;
  }

  Steps runWithFactorSums(const Nest &sums) && {
    const bool isSwapped = swapsToSum(sums).value();
    const Route route = warpgroupRoute(isSwapped).value();
    std::vector<MatmulCandidate> candidates;
    addWarpgroupTilings(candidates, route, isSwapped);
    // The producer's warpgroup has a spare warp for each of two panels.
    std::erase_if(candidates, [](const MatmulCandidate &candidate) {
      return candidate.tiling.rows > 2 * warpgroupRows;
    });
    factorSums = &sums;
    offerBest(candidates, mostTilings);
    offers.add("the sums apart", {}, 1, [&] {
      Steps steps = planMatmul(matmul, planner, {.hasManyRows = true, .isRare = true});
      std::ranges::move(planner.plan(sums), std::back_inserter(steps));
      return steps;
    });
    return std::move(offers).finish();
  }

  Steps runWithReader(const Nest &next) && {
    MatmulChain trial{.matmul = matmul};
    splitK(trial, 2, 2 * matmul.nest.size(matmul.resultAxes()), buffers);
    reader = mergeReader(trial, next, buffers) ? &next : nullptr;
    Steps steps = std::move(*this).run();
    std::vector<Variant> &variants = std::get<Choice>(steps.at(0)).variants;
    const Steps apart = planner.plan(next);
    if (variantsWithReader.empty())
      steps.insert(steps.end(), apart.begin(), apart.end());
    else
      for (size_t i = 0; i < variants.size(); ++i)
        if (!variantsWithReader.contains(i))
          variants[i].steps.insert(variants[i].steps.end(), apart.begin(), apart.end());
    return steps;
  }

private:
  std::vector<Operand> operandsOf(const Matmul &product, Engine engine) const {
    return operandsFor(product, engine, buffers.tensors());
  }

  bool tensorCoresTake(Engine engine) const {
    const DType type = operandsOf(matmul, engine)[0].type;
    const MmaType *mma = findMmaType(type);
    if (!mma || mma->sum != matmul.nest.type(matmul.products[0]))
      return false;
    if (engine == Engine::Warpgroups)
      return target.hasWarpgroups() && type != DType::F32;
    return target.hasFragments() && (type != DType::F32 || options.tf32);
  }

  Engine portableEngine() const {
    return tensorCoresTake(Engine::Warps) ? Engine::Warps : Engine::Threads;
  }

  bool prefersLibrary() const {
    return isFloat(matmul.type) && !convolves && options.libraries != Libraries::Never &&
           (options.libraries == Libraries::Always || !tensorCoresTake(Engine::Warpgroups));
  }

  /// Up to so many rows, a reduction is the shortest way to memory. Its arithmetic grows with the
  /// rows and it needs K contiguous, so TMA takes over sooner.
  int reducedRows() const {
    const std::vector<Operand> operands = operandsOf(matmul, Engine::Warpgroups);
    if (prefersLibrary() || purpose.isRare || !tensorCoresTake(Engine::Warpgroups) ||
        !std::ranges::all_of(operands,
                             [](const Operand &operand) { return operand.access.has_value(); }))
      return options.fewRows;
    return std::ranges::all_of(operands, &Operand::isKMajor) ? (options.fewRows + 1) / 2 : 1;
  }

  void offerReductions() {
    const Nest plain = withoutContractions(matmul.nest);
    const int most = reducedRows();
    if (convolves || purpose.hasManyRows || !matmul.reductions.empty() ||
        !std::holds_alternative<Form>(formOf(plain, buffers.tensors())))
      return;
    hasReductions = true;
    if (const auto axis = purpose.maySplit
                              ? symbolicRowAxis(plain, buffers.tensors(), options.fewRows)
                              : std::nullopt)
      coveredRows = offerFewRows(plain, *axis, most, offers);
    if (coveredRows < most && std::min(fewest(matmul.m), fewest(matmul.n)) <= most)
      offers.add("a reduction", {}, le(min(matmul.size(matmul.m), matmul.size(matmul.n)), most),
                 [&] { return planner.plan(plain, purpose); });
    if (options.libraries != Libraries::Always && options.tiling.empty())
      offerBlocksOfSums(matmul, offers);
  }

  /// The least count of rows, other than none.
  int64_t fewest(const AxisRun &run) const {
    Expr count = 1;
    for (int axis : run)
      count = count * max(matmul.nest.extents[axis], 1);
    return count.range().min;
  }

  bool offerLibrary() {
    if (const auto call = asLibraryProduct(matmul.nest, buffers.tensors())) {
      offers.add(callLibrary(matmul.nest, *call, planner));
      return true;
    }
    // The library would take each head of a rotation for a product of its own.
    const std::vector<Operand> operands = operandsOf(matmul, Engine::Threads);
    if (matmul.rights.size() > 1 && operands[1].access &&
        !operands[1].access->strideAlong(matmul.n, matmul.nest.extents))
      return false;
    const std::vector<Nest> nests = separateEpilogue(matmul, buffers);
    if (!asLibraryProduct(nests[0], buffers.tensors()))
      return false;
    offers.add("the epilogue apart", {}, 1, [&] {
      Steps steps;
      for (const Nest &nest : nests) {
        std::ranges::move(
            planner.plan(nest, {.shortestRow = purpose.shortestRow, .hasManyRows = hasReductions}),
            std::back_inserter(steps));
      }
      return steps;
    });
    return true;
  }

  Route routeOf(MatmulChain chain, Engine engine) const {
    Route route(std::move(chain), engine, buffers.tensors());
    route.traits.readerAddsParts = reader != nullptr;
    return route;
  }

  Route portableRoute(MatmulChain chain) const {
    const Engine engine = portableEngine();
    alignBesideWindows(chain, engine, buffers);
    for (const Operand &operand : operandsOf(chain.matmul, engine))
      if (operand.access || (operand.isWindowed && operand.window))
        assumeWholeVectors(chain, operand.lineAxes(chain.matmul),
                           lanesPerLoad(chain.matmul, operand), buffers);
    return routeOf(std::move(chain), engine);
  }

  std::optional<Route> warpgroupRoute(bool isSwapped) const {
    MatmulChain chain{.matmul = matmul};
    if (convolves)
      copyWindows(chain, ImageReader::Tma, buffers);
    if (isSwapped)
      swapFactors(chain.matmul);
    if (!prepareForTma(chain, buffers))
      return std::nullopt;
    assumeWholeVectors(chain, isSwapped ? chain.matmul.m : chain.matmul.n, 8, buffers);
    return routeOf(std::move(chain), Engine::Warpgroups);
  }

  std::optional<Route> haloRoute() const {
    MatmulChain chain{.matmul = matmul};
    if (!convolves || purpose.isRare || !prepareForHalo(chain, portableEngine(), buffers))
      return std::nullopt;
    assumeWholeVectors(chain, chain.matmul.n, mostVectorBytes / byteSize(matmul.type), buffers);
    return routeOf(std::move(chain), portableEngine());
  }

  void offerTilings() {
    std::deque<Route> routes;
    routes.push_back(portableRoute({.matmul = matmul}));
    if (MatmulChain copied{.matmul = matmul};
        convolves && copyWindows(copied, ImageReader::Threads, buffers))
      routes.push_back(portableRoute(std::move(copied)));
    std::vector<MatmulCandidate> others, candidates;
    for (const Route &route : routes)
      add(others, route, warpTilings(route.chain.matmul, route.operands, portableEngine(), target));

    for (bool isSwapped : {false, true}) {
      if (!tensorCoresTake(Engine::Warpgroups) || purpose.isRare ||
          (isSwapped && (matmul.products.size() > 1 || !matmul.reductions.empty())))
        break;
      if (std::optional<Route> route = warpgroupRoute(isSwapped))
        addWarpgroupTilings(candidates, routes.emplace_back(std::move(*route)), isSwapped);
    }
    bool needsOthers = !candidates.empty();
    // Where TMA needs a copy or short panels, a kernel that needs neither may be faster.
    if (candidates.empty() || !candidates[0].route->chain.before.empty() ||
        candidates[0].route->traits.panelBytes < stepBytes)
      candidates.insert(candidates.end(), others.begin(), others.end());
    if (std::optional<Route> made = haloRoute()) {
      const Route &route = routes.emplace_back(std::move(*made));
      add(candidates, route,
          haloTilings(route.chain.matmul, route.operands, portableEngine(), target));
      needsOthers = true;
    }
    offerBest(candidates, purpose.isRare ? 1 : mostTilings);
    if (needsOthers)
      offerBest(others, 1);
  }

  void add(std::vector<MatmulCandidate> &candidates, const Route &route,
           std::vector<MatmulTiling> tilings) const {
    for (const MatmulTiling &tiling :
         forcedTilings(std::move(tilings), options.tiling, route.operands, target))
      candidates.push_back({&route, tiling});
  }

  void addWarpgroupTilings(std::vector<MatmulCandidate> &candidates, const Route &route,
                           bool isSwapped) const {
    std::vector<MatmulTiling> tilings =
        warpgroupTilings(route.chain.matmul, route.operands, target, options.savesRegisters);
    for (MatmulTiling &tiling : tilings)
      tiling.isSwapped = isSwapped;
    add(candidates, route, std::move(tilings));
  }

  /// A launch takes the first that is estimated to be no slower than any after it.
  void offerBest(std::span<const MatmulCandidate> candidates, size_t most) {
    const std::vector<MatmulCandidate> chosen =
        chooseTilings(candidates, coveredRows, options.tiling.empty() ? most : 1, target.device());
    std::vector<Expr> cycles(chosen.size());
    for (size_t i = 0; chosen.size() > 1 && i < chosen.size(); ++i)
      cycles[i] = estimateCycles(chosen[i].route->sizes, smCount(), chosen[i].route->traits,
                                 chosen[i].tiling, target.device());
    for (size_t i = 0; i < chosen.size(); ++i) {
      Expr best = cycles.back();
      for (size_t later = i + 1; later < chosen.size(); ++later)
        best = min(best, cycles[later]);
      offer(chosen[i].route->chain, chosen[i].tiling, le(cycles[i], best));
    }
  }

  void offer(MatmulChain chain, MatmulTiling tiling, const Expr &preferred) {
    tiling.interleavesBatch =
        !tiling.fitsAnySize && shouldInterleaveBatch(chain.matmul, buffers.tensors());
    const TileOrder order(sizesOf(chain.matmul), tiling, smCount());
    if (tiling.splitWaves > 0)
      splitK(chain, order.splits, mostSums(chain.matmul, tiling), buffers);
    else if (!chain.matmul.reductions.empty())
      splitReductions(chain, reductionParts(chain.matmul, tiling), buffers);
    const bool hasReader = reader && tiling.splitWaves > 0 && mergeReader(chain, *reader, buffers);
    const std::string label = toString(tiling) + (hasReader ? ", added up by the reader" : "");
    const size_t number = offers.count();
    offers.add(label, chain.required, preferred, [&] {
      Steps steps;
      for (const Nest &copy : chain.before)
        std::ranges::move(planner.plan(copy), std::back_inserter(steps));
      std::optional<int> parts;
      if (factorSums) {
        parts = buffers.addTemporary("partial", DType::F32,
                                     factorSumParts(order) * factorSumLength(order));
        chain.after.push_back(withPartsOfFactorSums(*factorSums, *parts, order));
      }
      steps.emplace_back(Choice{{planner.launch("", draft(chain.matmul, order, parts))}});
      for (const Nest &nest : chain.after)
        std::ranges::move(planner.plan(nest, {.maySplit = hasReader}), std::back_inserter(steps));
      return steps;
    });
    if (hasReader && offers.count() > number)
      variantsWithReader.insert(number);
  }

  /// Of one product, in all parts of K. Unless there is only one, they fit the waves.
  static Expr mostSums(const Matmul &product, const MatmulTiling &tiling) {
    return max(product.nest.size(product.resultAxes()),
               smCount() * (tiling.splitWaves * tiling.blocksPerSm * tiling.rows * tiling.columns));
  }

  Draft draft(const Matmul &product, const TileOrder &order, std::optional<int> sumParts) {
    const MatmulTiling &tiling = order.tiling;
    const std::vector<Operand> operands = operandsOf(product, tiling.engine);
    return draftWithLeastIndices(product.nest, tiling.fitsAnySize, [&](DType indexType) {
      KernelBuilder b = planner.newKernel(indexType, tiling.threads());
      const MatmulContext context{b, buffers, product, operands, tiling, sumParts};
      (tiling.engine == Engine::Warpgroups ? emitWarpgroupKernel : emitWarpKernel)(context, order);
      Draft made =
          finishDraft(std::move(b), order.clusters() * tiling.clusterSize(), tiling.blocksPerSm);
      made.kernel.clusterSize = tiling.clusterSize();
      return made;
    });
  }

  const Matmul &matmul;
  Planner &planner;
  Buffers &buffers;
  const Target &target;
  const Options &options;
  Purpose purpose;
  Offers offers;
  const bool convolves;
  const Nest *factorSums = nullptr;
  const Nest *reader = nullptr; ///< It can add up the parts of a split.
  std::set<size_t> variantsWithReader;
  bool hasReductions = false;
  int64_t coveredRows = 0; ///< Up to so many have a reduction of their own.
};

} // namespace

Steps planMatmul(const Matmul &matmul, Planner &planner, Purpose purpose) {
  return MatmulPlanner(matmul, planner, purpose).run();
}

bool canSumFactor(const Nest &product, const Nest &sums, Planner &planner) {
  const auto found = asMatmul(product, planner.buffers.tensors());
  const auto *matmul = std::get_if<Matmul>(&found);
  return matmul && MatmulPlanner(*matmul, planner, {}).swapsToSum(sums).has_value();
}

Steps planWithFactorSums(const Nest &product, const Nest &sums, Planner &planner) {
  const Matmul matmul = std::get<Matmul>(asMatmul(product, planner.buffers.tensors()));
  return MatmulPlanner(matmul, planner, {}).runWithFactorSums(sums);
}

bool mayAddParts(const Nest &product, const Nest &reader, const Planner &planner) {
  const std::vector<NestTensor> &tensors = planner.buffers.tensors();
  if (!hasContraction(product) || hasContraction(reader) || reader.combinedAxes() == 0 ||
      findSlidingWindow(reader) || !tensorsRead(reader, tensors).contains(product.sinks[0].tensor))
    return false;
  const auto found = asMatmul(product, tensors);
  const auto *matmul = std::get_if<Matmul>(&found);
  return matmul && matmul->reductions.empty() && matmul->hasFewResults();
}

Steps planWithReader(const Nest &product, const Nest &reader, Planner &planner) {
  const std::vector<NestTensor> &tensors = planner.buffers.tensors();
  const Matmul matmul = withPlainWindows(std::get<Matmul>(asMatmul(product, tensors)), tensors);
  return MatmulPlanner(matmul, planner, {}).runWithReader(reader);
}

} // namespace fusec
