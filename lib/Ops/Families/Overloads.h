// The sets of overloads that many elementwise ops have in common.
#pragma once

#include "fusec/Ops/OpTable.h"

namespace fusec {

inline Signatures operator+(Signatures a, const Signatures &b) {
  a.texts.insert(a.texts.end(), b.texts.begin(), b.texts.end());
  return a;
}

inline Signatures unary(const std::string &name) { return name + "(Tensor self)"; }
inline Signatures binary(const std::string &name) { return name + "(Tensor self, Tensor other)"; }

/// The ATen op and the prim of the same name.
inline Signatures unaryWithPrim(const std::string &name) {
  return unary(name) + unary("prims." + name);
}
inline Signatures binaryWithPrim(const std::string &name) {
  return binary(name) + binary("prims." + name);
}

inline Signatures tensorOrScalar(const std::string &name, const std::string &overload = "Scalar") {
  return binary(name + ".Tensor") +
         Signatures(name + "." + overload + "(Tensor self, Scalar other)");
}
inline Signatures scalarOnEitherSide(const std::string &name,
                                     const std::string &overload = "Scalar") {
  return tensorOrScalar(name, overload) +
         Signatures(name + ".Scalar_Tensor(Scalar self, Tensor other)");
}

} // namespace fusec
