// Convolutions and their gradients, as products of the weights with the image's patches.
#include "../Strides.h"
#include "Families.h"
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

  Val toFeatures(const Val &image, const Val &weight) const {
    auto [left, right] = stripsPay() ? asStrips(image, weight)
                                     : std::pair(patches(image, byPosition()), grouped(weight));
    Val features = contract(left, right, featureLabels(), image.type());
    return reshape(features, featureShape());
  }

  Val toWeight(const Val &image, const Val &features) const {
    Factor groups = groupedFeatures(features);
    Val weight = contract(groups, patches(image, byChannel()), weightLabels(), image.type());
    return reshape(weight, chain({{settings.groups * outputs, channels}, taps}));
  }

  /// Makes every patch, and then each element of the image sums its places in them.
  Val toImage(const Val &features, const Val &weight) const {
    Factor weights = grouped(weight);
    Val all = inSlabs(contract(groupedFeatures(features), weights, byPosition()));
    Grid i(trace, chain({{batch, settings.groups, channels}, imageSizes, taps}));
    Coordinates tap, position;
    Expr isHit = 1;
    for (int k = 0; k < count; ++k) {
      tap.push_back(i[3 + count + k]);
      Expr start = i[3 + k] + settings.padding[k] - tap[k] * settings.dilation[k];
      position.push_back(floorDiv(start, settings.stride[k]));
      isHit = isHit && eq(mod(start, settings.stride[k]), 0);
    }
    Val terms = i.readOr(all, chain({{i[1], i[0]}, position, tap, {i[2]}}), 0);
    Val image = sum(where(i.holds(isHit), terms, 0), labelRange(3 + count, count));
    return reshape(narrowTo(image, features.type()), imageShape());
  }

private:
  enum Label : int { Batch, Group, Channel, Output, Strip, FirstTap };
  Labels tapLabels() const { return labelRange(FirstTap, count); }
  Labels positionLabels() const { return labelRange(FirstTap + count, count); }
  Labels weightLabels() const { return chain({{Group, Output, Channel}, tapLabels()}); }
  Labels featureLabels() const { return chain({{Batch, Group, Output}, positionLabels()}); }
  /// The two orders of patches. Each starts with axes that its product does not sum, as slabs must.
  Labels byPosition() const {
    return chain({{Group, Batch}, positionLabels(), tapLabels(), {Channel}});
  }
  Labels byChannel() const {
    return chain({{Group, Channel}, tapLabels(), {Batch}, positionLabels()});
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

  /// The place in the image, along spatial axis `k`.
  Expr reach(int k, const Expr &position, const Expr &tap) const {
    return position * settings.stride[k] + tap * settings.dilation[k] - settings.padding[k];
  }

  bool overlapsAlong(int k) const { return !always(le(taps[k], settings.stride[k])); }

  Factor patches(const Val &image, const Labels &order) const {
    Grid i(trace, chain({{settings.groups, batch}, featureSizes, taps, {channels}}));
    Coordinates source{i[1], i[0] * channels + i[-1]};
    for (int k = 0; k < count; ++k)
      source.push_back(reach(k, i[2 + k], i[2 + count + k]));
    Val all = Factor{i.readOr(image, source, 0), byPosition()}.ordered(order);
    bool overlap =
        std::ranges::any_of(labelRange(0, count), [&](int k) { return overlapsAlong(k); });
    return {overlap ? inSlabs(all) : all, order};
  }

  /// The channels and the taps of all spatial axes but the last.
  Shape stripShape() const { return chain({Shape(taps.begin(), taps.end() - 1), {channels}}); }

  bool stripsPay() const {
    constexpr int rowsOfOneTile = 64;
    Expr rows = batch * product(std::span(featureSizes).first(count - 1));
    return settings.groups == 1 && settings.dilation.back() == 1 && overlapsAlong(count - 1) &&
           product(stripShape()).constant().value_or(0) > 0 && atHints(rows) >= rowsOfOneTile &&
           atHints(outputs) > trace.options.fewRows;
  }

  /// Unfolds the image along all spatial axes but the last. A patch is then a run of neighbouring
  /// strips, which it shares with the next patch, and the product reads it in place.
  std::pair<Factor, Factor> asStrips(const Val &image, const Val &weight) const {
    int last = count - 1;
    Shape lines = chain({{batch}, Shape(featureSizes.begin(), featureSizes.end() - 1)});
    Expr width = (featureSizes[last] - 1) * settings.stride[last] + taps[last];
    Grid i(trace, chain({lines, {width}, stripShape()}));
    Coordinates source{i[0], i[-1]};
    for (int k = 0; k < last; ++k)
      source.push_back(reach(k, i[1 + k], i[1 + count + k]));
    source.push_back(i[count] - settings.padding[last]);
    Val strips = inSlabs(flattenStrips(i.readOr(image, source, 0)));

    Grid j(trace, chain({lines, {featureSizes[last], taps[last], strips.size(-1)}}));
    Coordinates line(j.coordinates().begin(), j.coordinates().begin() + count);
    Val all = j.read(strips, chain({line, {j[-3] * settings.stride[last] + j[-2], j[-1]}}));
    Val weights = flattenStrips(permute(weight, chain({{0, 2 + last}, labelRange(2, last), {1}})));
    return {{all, chain({{Batch}, positionLabels(), {FirstTap + last, Strip}})},
            {unsqueeze(weights, 0), {Group, Output, FirstTap + last, Strip}}};
  }

  /// Makes one axis of the last, which are a strip, with zeros up to whole vectors of 16 bytes.
  Val flattenStrips(const Val &x) const {
    Shape outer(x.shape().begin(), x.shape().end() - count);
    Expr length = product(stripShape());
    int grain = std::max(16 / byteSize(x.type()), 1);
    Grid i(trace, chain({outer, {ceilDiv(length, grain) * grain}}));
    return i.readOr(reshape(x, chain({outer, {length}})), i.coordinates(), 0);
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
  Val y =
      settings.isTransposed ? convolution.toImage(x, weight) : convolution.toFeatures(x, weight);
  if (bias) {
    Val offsets = withShape(expectTypeOf(x, *bias), {y.size(1)});
    y = narrowTo(y + broadcastInDim(offsets, y.shape(), {1}), x.type());
  }
  return laidOut(y, x, weight);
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
