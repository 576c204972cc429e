// Resize, one axis after another, and GridSample. Coordinates are f32, as in ONNX Runtime.
#include "Shared.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace fusec::onnx {
namespace {

constexpr DType real = DType::F32;

struct ResizedAxis {
  int axis = 0;
  Expr from, to;
  std::optional<double> scale; ///< Absent if it depends on symbols.
  double roiStart = 0, roiEnd = 1;
};

Expr scaledSize(const Expr &size, double scale) {
  if (!(scale > 0 && scale < 0x1p24))
    fail({}, "a scale must be positive");
  if (size.isConstant())
    return Literal::ofFloat(DType::I64, float(size.constantTerm()) * float(scale)).toInt();
  const std::optional<Element> exact = asFraction({Literal::ofFloat(real, scale)});
  if (!exact)
    fail({}, "the scale {} needs a constant size, not {}; fix that with -D", scale, toString(size));
  return floorDiv(size * exact->numerator, exact->denominator);
}

class Resize {
public:
  explicit Resize(Site &node)
      : node(node), emit(node.emit), isOld(node.opset < 11),
        mode(node.choice("mode", {"nearest", "linear", "cubic"})),
        transform(isOld ? "asymmetric"
                        : node.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_crop_and_resize"})),
        rounding(node.choice("nearest_mode",
                             {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubicCoefficient(node.real("cubic_coeff_a", -0.75)),
        extrapolation(node.real("extrapolation_value", 0)), antialiases(node.flag("antialias")),
        excludesOutside(node.flag("exclude_outside")) {}

  Var run() {
    const Var input = node[0];
    const bool interpolates = mode != "nearest";
    if (interpolates && !isFloat(input.type()))
      fail({}, "only floats can be interpolated");
    Var x = interpolates ? input.to(opmathType(input.type())) : input;
    Var isOutside;
    for (const ResizedAxis &a : axes()) {
      if (a.from == a.to && a.scale.value_or(1) == 1 && a.roiStart == 0 && a.roiEnd == 1)
        continue;
      const Var source = sourceCoordinates(a);
      x = interpolates ? interpolate(x, a, source) : pickNearest(x, a, source);
      if (transform != "tf_crop_and_resize")
        continue;
      const Var own = call("ne", {source, call("clamp", {source, 0, a.from - 1})});
      const Var spread = own.along(a.axis, x.rank());
      isOutside = isOutside ? call("logical_or", {isOutside, spread}) : spread;
    }
    return (isOutside ? call("where", {isOutside, extrapolation, x}) : x).to(input.type());
  }

private:
  std::vector<ResizedAxis> axes() {
    const Var x = node[0];
    const Integers listed = node.integers("axes", axisRange(0, x.rank()));
    const AttributeProto *oldest = node.attribute("scales");
    const std::vector<double> scales = oldest ? oldest->reals : node.constantReals(isOld ? 1 : 2);
    const Shape sizes = node.sizes(3);
    const bool crops = node.optional(1) && transform == "tf_crop_and_resize";
    const std::vector<double> roi = crops ? node.constantReals(1) : std::vector<double>();
    const size_t count = listed.size();
    if ((sizes.empty() ? scales.size() : sizes.size()) != count ||
        (!roi.empty() && roi.size() != 2 * count))
      fail({}, "it must have a scale or a size for each axis");

    std::vector<ResizedAxis> result;
    for (size_t i = 0; i < count; ++i) {
      ResizedAxis a{x.axis(listed[i]), x.size(listed[i])};
      a.to = sizes.empty() ? scaledSize(a.from, scales[i]) : sizes[i];
      if (sizes.empty())
        a.scale = scales[i];
      else if (a.from.constant() > 0 && a.to.constant() > 0)
        a.scale = float(a.to.constantTerm()) / float(a.from.constantTerm());
      else if (const auto factor = a.from == 0 ? std::nullopt : exactDiv(a.to, a.from))
        a.scale = factor->constant();
      if (!roi.empty())
        std::tie(a.roiStart, a.roiEnd) = std::pair(roi[i], roi[count + i]);
      result.push_back(a);
    }
    const std::string policy =
        node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy != "stretch" && !sizes.empty())
      keepAspectRatio(result, policy == "not_larger");
    return result;
  }

  static void keepAspectRatio(std::vector<ResizedAxis> &axes, bool takesLeast) {
    double scale = takesLeast ? infinity : 0;
    for (const ResizedAxis &a : axes) {
      if (!a.scale || !a.from.isConstant())
        fail({}, "keeping the aspect ratio needs constant sizes; fix them with -D");
      scale = takesLeast ? std::min(scale, *a.scale) : std::max(scale, *a.scale);
    }
    for (ResizedAxis &a : axes) {
      a.scale = scale;
      a.to = Literal::ofFloat(DType::I64, scale * double(a.from.constantTerm()) + 0.5).toInt();
    }
  }

  Var number(const Operand &value) const { return emit.full({}, value, real); }

  Var sourceCoordinates(const ResizedAxis &a) const {
    const Var i = emit.iota(a.to).to(real);
    const Var scale = a.scale ? number(*a.scale) : number(a.to) / number(a.from);
    const Var last = number(a.from - 1), steps = number(max(a.to - 1, 1));
    if (transform == "asymmetric")
      return i / scale;
    if (transform == "align_corners")
      return i * last / steps;
    const Var isSingle = emit.full({}, eq(a.to, 1), DType::Bool);
    if (transform == "tf_crop_and_resize")
      return call("where", {isSingle, last * ((a.roiStart + a.roiEnd) / 2),
                            i * (a.roiEnd - a.roiStart) * last / steps + last * a.roiStart});
    const Var centred = (i + 0.5) / scale - 0.5;
    if (transform == "half_pixel_symmetric")
      return centred + (number(a.from) - number(a.to) / scale) / 2;
    return transform == "half_pixel" ? centred : call("where", {isSingle, 0, centred});
  }

  static Var readAt(const Var &x, const ResizedAxis &a, const Var &position) {
    return call("index_select",
                {x, a.axis, call("clamp", {position.to(DType::I64), 0, a.from - 1})});
  }

  Var pickNearest(const Var &x, const ResizedAxis &a, const Var &source) const {
    // Before opset 11, shrinking rounds up and growing rounds down.
    const std::string rule = !isOld ? rounding : a.scale < 1 ? "ceil" : "floor";
    const bool repeats = transform == "asymmetric"
                             ? rule == "floor"
                             : transform.ends_with("half_pixel") && rule.starts_with("round");
    if (repeats && a.scale >= 1 && a.scale == std::trunc(*a.scale))
      return call("repeat_interleave", {x, int64_t(*a.scale), a.axis});
    if (rule == "floor" || rule == "ceil")
      return readAt(x, a, call(rule.c_str(), {source}));
    return readAt(x, a,
                  rule == "round_prefer_floor" ? call("ceil", {source - 0.5})
                                               : call("floor", {source + 0.5}));
  }

  /// The weight of an element at this distance.
  Var kernel(const Var &d) const {
    if (mode == "linear")
      return call("relu", {call("rsub", {d, 1})});
    const double a = cubicCoefficient;
    const Var near = (d * (a + 2) - (a + 3)) * d * d + 1, far = (((d - 5) * d + 8) * d - 4) * a;
    return call("where", {call("le", {d, 1}), near, call("where", {call("lt", {d, 2}), far, 0})});
  }

  Var interpolate(const Var &x, const ResizedAxis &a, const Var &source) const {
    constexpr double widestReach = 64;
    if (antialiases && !a.scale)
      fail({}, "antialiasing needs a constant scale; fix the sizes with -D");
    const double shrink = antialiases ? std::min(*a.scale, 1.0) : 1;
    const double reach = std::ceil((mode == "linear" ? 1 : 2) / shrink);
    if (!(reach <= widestReach))
      fail({}, "antialiasing reaches at most {} elements to each side", widestReach);
    const Var base = call("floor", {source});
    Var sum, total;
    for (int tap = 1 - int(reach); tap <= int(reach); ++tap) {
      const Var position = base + tap;
      Var weight = kernel(call("abs", {position - source}) * shrink);
      if (excludesOutside)
        weight = weight * call("eq", {position, call("clamp", {position, 0, a.from - 1})});
      weight = weight.along(a.axis, x.rank());
      const Var term = readAt(x, a, position) * weight;
      sum = sum ? sum + term : term;
      total = total ? total + weight : weight;
    }
    return antialiases || excludesOutside ? sum / total : sum;
  }

  Site &node;
  Emitter &emit;
  const bool isOld;
  const std::string mode, transform, rounding;
  const double cubicCoefficient, extrapolation;
  const bool antialiases, excludesOutside;
};

Var resize(Site &node) { return Resize(node).run(); }

Var gridSample(Site &node) {
  const std::string mode =
      node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  const int interpolation = mode.ends_with("linear") ? 0 : mode == "nearest" ? 1 : 2;
  const int outside = padding == "zeros" ? 0 : padding == "border" ? 1 : 2;
  return call("grid_sampler", {node[0], node[1].to(node[0].type()), interpolation, outside,
                               node.flag("align_corners")});
}

Var roiAlign(Site &node) {
  node.choice("mode", {"avg"});
  const bool isAligned =
      node.opset >= 16 && node.choice("coordinate_transformation_mode",
                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  // A narrow float could not hold every image's number.
  const DType type = node[0].type() == DType::F64 ? DType::F64 : DType::F32;
  const Var boxes = call("cat", {{node[2].unsqueeze(1).to(type), node[1].to(type)}, 1});
  return call("roi_align", {node[0].to(type), boxes, node.real("spatial_scale", 1),
                            node.integer("output_height", 1), node.integer("output_width", 1),
                            node.integer("sampling_ratio", 0), isAligned})
      .to(node[0].type());
}

} // namespace

void addResampling(Records &ops) {
  ops.add("RoiAlign", roiAlign);
  ops.add("Resize", resize);
  ops.add("Upsample", resize);
  ops.add("GridSample", gridSample);
}

} // namespace fusec::onnx
