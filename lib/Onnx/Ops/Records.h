// The table of ONNX's ops. Each is one record, which says it in fusec's ops.
#pragma once

#include "../Site.h"

#include <limits>

namespace fusec::onnx {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Has one of the three.
struct Record {
  const char *sameAs = nullptr;
  Var (*oneResult)(Site &) = nullptr;
  Bindings (*results)(Site &) = nullptr;

  Bindings run(Site &node) const;
};

/// An op outside ONNX's own domain is named after its domain, as in `com.microsoft.Gelu`.
class Records {
public:
  void add(const char *name, Var (*body)(Site &));
  void add(const char *name, Bindings (*body)(Site &));
  /// For an op that has no attributes, and whose one or two inputs are those of fusec's `op`.
  void addSameAs(const char *name, const char *op);

  const Record *find(std::string_view name) const;

private:
  std::map<std::string_view, Record> byName;
};

const Records &records();
/// The reason to give for an op without a record.
const char *whyUnknown(std::string_view name);

void addAttention(Records &ops);
void addCasts(Records &ops);
void addControl(Records &ops);
void addConvolution(Records &ops);
void addCreation(Records &ops);
void addElementwise(Records &ops);
void addFourier(Records &ops);
void addIndexing(Records &ops);
void addMicrosoftAttention(Records &ops);
void addNorms(Records &ops);
void addPools(Records &ops);
void addProducts(Records &ops);
void addQuantization(Records &ops);
void addRecurrent(Records &ops);
void addReductions(Records &ops);
void addResampling(Records &ops);
void addSequences(Records &ops);
void addShapes(Records &ops);
void addSlices(Records &ops);

} // namespace fusec::onnx
