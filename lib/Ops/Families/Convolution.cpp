// Convolutions and their gradients, as products whose one factor is read through a window.
#include "../Strides.h"
#include "Families.h"
#include "Phases.h"
#include "Product.h"

#include <algorithm>

namespace fusec {
namespace {

struct Settings {
  Shape stride, padding, dilation;
  bool isTransposed = false;
  Shape outputPadding = {0};
  Expr groups = 1;
  Shape extraPadding = {0}; ///< At the end of each axis only.
};

Shape spatialSizes(const Val &x) { return {x.shape().begin() + 2, x.shape().end()}; }

/// Relates an image `[N, G * C, S...]` to its features `[N, G * O, P...]` through weights
/// `[G * O, C, T...]`. A transposed convolution goes from the features to the image.
class Convolution {
public:
  Convolution(const Val &x, const Val &weight, Settings given)
      : trace(x.trace()), settings(std::move(given)), count(weight.rank() - 2) {
    expectRank(expectTypeOf(expectNotBool(x), weight), 3, 5);
    expectRank(x, weight.rank(), weight.rank());
    checkSettings();
    const Expr &groups = settings.groups;
    expect(weight, eq(mod(weight.size(0), groups), 0), "a first axis that 'groups' divides");
    batch = x.size(0);
    outputs = floorDiv(weight.size(0), groups);
    channels = weight.size(1);
    taps = spatialSizes(weight);
    expectAxis(x, 1, settings.isTransposed ? weight.size(0) : channels * groups);
    for (int k = 0; k < count; ++k) {
      expect(weight, gt(taps[k], 0), "a kernel that is not empty");
      addSpatialAxis(x, k);
    }
  }

  Shape imageShape() const { return chain({{batch, settings.groups * channels}, imageSizes}); }
  Shape featureShape() const { return chain({{batch, settings.groups * outputs}, featureSizes}); }

  Val toFeatures(const Val &image, const Val &weight, const std::optional<Val> &bias = {}) const {
    Labels pixels = chain({{Batch}, positionLabels(), {Group, Output}});
    Val sums = contractInOrder(windows(image), grouped(weight), pixels);
    return channelsFirst(narrowTo(withBias(sums, bias), image.type()), featureSizes);
  }

  Val toWeight(const Val &image, const Val &features) const {
    Labels order = chain({{Group, Output}, tapLabels(), {Channel}});
    Val weight = contractInOrder(groupedFeatures(features), windows(image), order, image.type());
    return reshape(Factor{weight, order}.ordered(weightLabels()),
                   chain({{settings.groups * outputs, channels}, taps}));
  }

  /// An ordinary convolution for each phase of the stride. The phases are the product's batch.
  Val toImage(const Val &features, const Val &weight, const std::optional<Val> &bias = {}) const {
    for (int k = 0; k < count; ++k)
      if (leavesGaps(k))
        return toImageWithGaps(features, weight, bias);
    std::vector<Phases> phases;
    Labels pixels{Batch};
    for (int k = 0; k < count; ++k) {
      phases.emplace_back(taps[k], settings.stride[k], settings.dilation[k], settings.padding[k]);
      pixels.insert(pixels.end(), {positionLabels()[k], phaseLabels()[k]});
    }
    auto [window, weights] = phaseFactors(features, weight, phases);
    Val sums = contractInOrder(window, weights, chain({pixels, {Group, Channel}}));
    Val all = narrowTo(withBias(sums, bias), features.type());

    Grid i(trace, chain({{batch}, imageSizes, {settings.groups, channels}}));
    Coordinates source{i[0]};
    for (int k = 0; k < count; ++k)
      source.insert(source.end(),
                    {floorDiv(i[1 + k], phases[k].count), mod(i[1 + k], phases[k].count)});
    return channelsFirst(i.read(all, chain({source, {i[-2], i[-1]}})), imageSizes);
  }

private:
  enum Label : int { Batch, Group, Channel, Output, FirstTap };
  Labels tapLabels() const { return labelRange(FirstTap, count); }
  Labels positionLabels() const { return labelRange(FirstTap + count, count); }
  Labels phaseLabels() const { return labelRange(FirstTap + 2 * count, count); }
  Labels weightLabels() const { return chain({{Group, Output, Channel}, tapLabels()}); }
  Labels featureLabels() const { return chain({{Batch, Group, Output}, positionLabels()}); }

  /// Whether the stride steps over pixels that no tap reaches, as in a residual's shortcut.
  bool leavesGaps(int k) const {
    return taps[k].isConstant() && settings.stride[k].isConstant() &&
           always(lt(taps[k], settings.stride[k])) && (settings.dilation[k] == 1 || taps[k] == 1);
  }

  /// The product makes only the pixels that are reached, and the others are the bias.
  Val toImageWithGaps(const Val &features, const Val &weight,
                      const std::optional<Val> &bias) const {
    Convolution dense = *this;
    Grid i(trace, imageShape());
    Coordinates source = i.coordinates();
    Expr isReached = 1;
    for (int k = 0; k < count; ++k) {
      if (!leavesGaps(k))
        continue;
      dense.settings.stride[k] = taps[k];
      dense.settings.padding[k] = 0;
      dense.imageSizes[k] = featureSizes[k] * taps[k];
      const Expr place = i[2 + k] + settings.padding[k], tap = mod(place, settings.stride[k]);
      source[2 + k] = floorDiv(place, settings.stride[k]) * taps[k] + min(tap, taps[k] - 1);
      isReached = isReached && lt(tap, taps[k]);
    }
    const Val reached = dense.toImage(features, weight, bias);
    const Val elsewhere =
        bias ? cast(i.read(withShape(*bias, {reached.size(1)}), {i[1]}), features.type())
             : full(trace, {}, 0, features.type());
    return where(i.holds(isReached && contains(reached.shape(), source)),
                 i.readPartial(reached, source), elsewhere);
  }

  /// For sums `[..., G, C]`, before they are rounded.
  Val withBias(const Val &sums, const std::optional<Val> &bias) const {
    if (!bias)
      return sums;
    Grid i(trace, sums.shape());
    return sums + i.read(withShape(*bias, {sums.size(-2) * sums.size(-1)}),
                         {i[-2] * sums.size(-1) + i[-1]});
  }

  /// From `[N, sizes..., G, C]`.
  Val channelsFirst(const Val &x, const Shape &sizes) const {
    return moveAxis(reshape(x, chain({{batch}, sizes, {x.size(-2) * x.size(-1)}})), count + 1, 1);
  }

  void checkSettings() {
    trace.require(gt(settings.groups, 0), "groups", "expected at least one group");
    settings.stride = perAxis(trace, settings.stride, count, "stride", 1);
    settings.padding = perAxis(trace, settings.padding, count, "padding", 0);
    settings.dilation = perAxis(trace, settings.dilation, count, "dilation", 1);
    settings.extraPadding = perAxis(trace, settings.extraPadding, count, "padding", 0);
    if (settings.isTransposed)
      settings.outputPadding = perAxis(trace, settings.outputPadding, count, "output_padding", 0);
  }

  void addSpatialAxis(const Val &x, int k) {
    const Expr &size = x.size(2 + k), &stride = settings.stride[k];
    Expr overhang = (taps[k] - 1) * settings.dilation[k] + 1 - 2 * settings.padding[k] -
                    settings.extraPadding[k];
    if (!settings.isTransposed) {
      expect(x, ge(size, overhang), "padded spatial axes no shorter than the kernel");
      imageSizes.push_back(size);
      featureSizes.push_back(floorDiv(size - overhang, stride) + 1);
      return;
    }
    trace.require(lt(settings.outputPadding[k], max(stride, settings.dilation[k])),
                  "output_padding", "expected 'output_padding' below the stride or the dilation");
    featureSizes.push_back(size);
    imageSizes.push_back((size - 1) * stride + overhang + settings.outputPadding[k]);
    expect(x, gt(imageSizes[k], 0), "spatial axes that leave a result after the padding is cut");
  }

  Factor grouped(const Val &weight) const {
    Grid i(trace, chain({{settings.groups, outputs, channels}, taps}));
    Coordinates rest(i.coordinates().begin() + 2, i.coordinates().end());
    return {i.read(weight, chain({{i[0] * outputs + i[1]}, rest})), weightLabels()};
  }

  Factor groupedFeatures(const Val &features) const {
    Grid i(trace, chain({{batch, settings.groups, outputs}, featureSizes}));
    Coordinates rest(i.coordinates().begin() + 3, i.coordinates().end());
    return {i.read(features, chain({{i[0], i[1] * outputs + i[2]}, rest})), featureLabels()};
  }

  /// For each position of the features, the pixels under the taps.
  Factor windows(const Val &image) const {
    Grid i(trace, chain({{settings.groups, batch}, featureSizes, taps, {channels}}));
    Coordinates source{i[1], i[0] * channels + i[-1]};
    for (int k = 0; k < count; ++k)
      source.push_back(i[2 + k] * settings.stride[k] + i[2 + count + k] * settings.dilation[k] -
                       settings.padding[k]);
    return {i.readOr(image, source, 0),
            chain({{Group, Batch}, positionLabels(), tapLabels(), {Channel}})};
  }

  /// The windows over the features, and the weights that each phase multiplies them by.
  std::pair<Factor, Factor> phaseFactors(const Val &features, const Val &weight,
                                         std::span<const Phases> phases) const {
    Shape phaseCounts, positions, terms;
    for (int k = 0; k < count; ++k) {
      phaseCounts.push_back(phases[k].count);
      positions.push_back(ceilDiv(imageSizes[k], phases[k].count));
      terms.push_back(phases[k].mostTaps);
    }
    // With all taps on one axis, those that a phase has come first, so its product can stop early.
    const bool joinsTaps = atHints(channels) > trace.options.fewRows &&
                           std::ranges::any_of(phases, &Phases::areUneven);
    if (joinsTaps)
      terms = {product(terms)};
    const Labels termLabels = chain({labelRange(FirstTap, int(terms.size())), {Output}});
    auto tapsIn = [&](const Grid &i) {
      const Coordinates &axes = i.coordinates();
      return tapsOfPhases(phases, std::span(axes).first(count),
                          std::span(axes).last(terms.size() + 1).first(terms.size()));
    };

    Grid i(trace, chain({phaseCounts, {settings.groups, batch}, positions, terms, {outputs}}));
    const PhaseTaps moved = tapsIn(i);
    Coordinates source{i[count + 1], i[count] * outputs + i[-1]};
    Expr isHit = moved.exist;
    for (int k = 0; k < count; ++k) {
      const Expr reach = i[count + 2 + k] + moved.shifts[k];
      source.push_back(floorDiv(reach, phases[k].spacing));
      isHit = isHit && eq(mod(reach, phases[k].spacing), 0);
    }

    Grid j(trace, chain({phaseCounts, {settings.groups, channels}, terms, {outputs}}));
    const PhaseTaps used = tapsIn(j);
    const Coordinates element = chain({{j[count] * outputs + j[-1], j[count + 1]}, used.taps});
    return {{readWhere(i, isHit, features, source),
             chain({phaseLabels(), {Group, Batch}, positionLabels(), termLabels})},
            {readWhere(j, used.exist, weight, element),
             chain({phaseLabels(), {Group, Channel}, termLabels})}};
  }

  /// Zero outside `x`, and wherever `condition` is false.
  static Val readWhere(const Grid &i, const Expr &condition, const Val &x, const Coordinates &at) {
    if (always(condition))
      return i.readOr(x, at, 0);
    return where(i.holds(condition && contains(x.shape(), at)), i.readPartial(x, at),
                 full(x.trace(), {}, 0, x.type()));
  }

  Trace &trace;
  Settings settings;
  int count; ///< Of spatial axes.
  Expr batch, outputs, channels;
  Shape taps, imageSizes, featureSizes;
};

/// Eager's results are channels-last if either operand is.
Val laidOut(const Val &result, const Val &x, const Val &weight) {
  MemoryFormat format = std::max(suggestedFormat(x), suggestedFormat(weight));
  return withStrides(result, formatStrides(x.trace(), result.shape(), format));
}

Val convolve(const Val &x, const Val &weight, const std::optional<Val> &bias,
             const Settings &settings) {
  Convolution convolution(x, weight, settings);
  if (bias)
    expectTypeOf(x, *bias);
  return laidOut(settings.isTransposed ? convolution.toImage(x, weight, bias)
                                       : convolution.toFeatures(x, weight, bias),
                 x, weight);
}

/// As `convolve`, for `count` spatial axes and an optional batch axis.
Val convolveImages(int count, const Val &x, const Val &weight, const std::optional<Val> &bias,
                   const Settings &settings) {
  expectRank(x, count + 1, count + 2);
  expectRank(weight, count + 2, count + 2);
  if (x.rank() == weight.rank())
    return convolve(x, weight, bias, settings);
  return selectAt(convolve(unsqueeze(x, 0), weight, bias, settings), 0, 0);
}

Settings withNamedPadding(Settings settings, const std::string &name, const Val &weight,
                          int count) {
  Trace &trace = weight.trace();
  if (name == "valid")
    return settings;
  if (name != "same")
    trace.fail("padding", "expected sizes, \"valid\" or \"same\"");
  expectRank(weight, count + 2, count + 2);
  for (const Expr &stride : settings.stride)
    trace.require(eq(stride, 1), "stride", "expected a stride of 1 with \"same\" padding");
  Shape dilation = perAxis(trace, settings.dilation, count, "dilation", 1);
  settings.padding = settings.extraPadding = {};
  for (int k = 0; k < count; ++k) {
    Expr total = (weight.size(2 + k) - 1) * dilation[k];
    settings.padding.push_back(floorDiv(total, 2));
    settings.extraPadding.push_back(mod(total, 2));
  }
  return settings;
}

Vals gradients(const Val &gradient, const Val &x, const Val &weight, const Settings &settings,
               const std::vector<bool> &isWanted) {
  if (isWanted.size() != 3)
    x.trace().fail("output_mask", "expected 3 values");
  Convolution convolution(expectFloat(x), weight, settings);
  bool isTransposed = settings.isTransposed;
  Val dy = withShape(expectTypeOf(x, gradient),
                     isTransposed ? convolution.imageShape() : convolution.featureShape());
  Vals results(3);
  if (isWanted[0])
    results[0] =
        laidOut(isTransposed ? convolution.toFeatures(dy, weight) : convolution.toImage(dy, weight),
                x, weight);
  if (isWanted[1])
    results[1] = laidOut(isTransposed ? convolution.toWeight(dy, x) : convolution.toWeight(x, dy),
                         x, weight);
  if (isWanted[2])
    results[2] = narrowTo(sum(dy, chain({{0}, labelRange(2, dy.rank() - 2)})), x.type());
  return results;
}

void addImageConvolutions(OpTable &ops, int n) {
  constexpr const char *operands = "Tensor input, Tensor weight, Tensor? bias=None";
  ops.add(fmt::format("conv{0}d.padding({1}, SymInt[{0}] stride=1, str padding=\"valid\", "
                      "SymInt[{0}] dilation=1, SymInt groups=1)",
                      n, operands),
          Promote::None, Autocast::Lower,
          [n](Val x, Val weight, std::optional<Val> bias, Shape stride, std::string padding,
              Shape dilation, Expr groups) {
            Settings settings{stride, {0}, dilation, false, {}, groups};
            return convolveImages(n, x, weight, bias,
                                  withNamedPadding(settings, padding, weight, n));
          });
  ops.add(fmt::format("conv{0}d({1}, SymInt[{0}] stride=1, SymInt[{0}] padding=0, "
                      "SymInt[{0}] dilation=1, SymInt groups=1)",
                      n, operands),
          Promote::None, Autocast::Lower,
          [n](Val x, Val weight, std::optional<Val> bias, Shape stride, Shape padding,
              Shape dilation, Expr groups) {
            return convolveImages(n, x, weight, bias,
                                  {stride, padding, dilation, false, {}, groups});
          });
  ops.add(fmt::format("conv_transpose{0}d{2}({1}, SymInt[{0}] stride=1, SymInt[{0}] padding=0, "
                      "SymInt[{0}] output_padding=0, SymInt groups=1, SymInt[{0}] dilation=1)",
                      n, operands, n > 1 ? ".input" : ""),
          Promote::None, Autocast::Lower,
          [n](Val x, Val weight, std::optional<Val> bias, Shape stride, Shape padding,
              Shape outputPadding, Expr groups, Shape dilation) {
            return convolveImages(n, x, weight, bias,
                                  {stride, padding, dilation, true, outputPadding, groups});
          });
}

} // namespace

void addConvolutionOps(OpTable &ops) {
  for (int spatialAxes : {1, 2, 3})
    addImageConvolutions(ops, spatialAxes);
  std::string geometry = "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
                         "SymInt[] output_padding, SymInt groups";
  std::string general = "(Tensor input, Tensor weight, Tensor? bias, " + geometry;
  std::string switches = ", bool benchmark, bool deterministic, bool cudnn_enabled";
  ops.add({"convolution" + general + ")",
           "_convolution" + general + switches + ", bool allow_tf32)",
           "_convolution.deprecated" + general + switches + ")"},
          Promote::None, Autocast::Lower,
          [](Val x, Val weight, std::optional<Val> bias, Shape stride, Shape padding,
             Shape dilation, bool isTransposed, Shape outputPadding, Expr groups) {
            return convolve(x, weight, bias,
                            {stride, padding, dilation, isTransposed, outputPadding, groups});
          });
  ops.add("convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
          "SymInt[]? bias_sizes, " +
              geometry + ", bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
          [](Val gradient, Val x, Val weight, Arg, Shape stride, Shape padding, Shape dilation,
             bool isTransposed, Shape outputPadding, Expr groups, std::vector<bool> isWanted) {
            return gradients(gradient, x, weight,
                             {stride, padding, dilation, isTransposed, outputPadding, groups},
                             isWanted);
          });
  ops.add("conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0)", Promote::None,
          Autocast::Lower, [](Val x, Val weight, Val bias, Expr padding) {
            expectRank(x, 3, 3);
            expectRank(weight, 3, 3);
            Val image = permute(x, {1, 2, 0});
            Val y = convolve(image, permute(weight, {2, 1, 0}), bias, {{1}, {padding}, {1}});
            return laidOutLike(permute(y, {2, 0, 1}), x, MemoryFormat::Contiguous);
          });
}

} // namespace fusec
