// Eager's storages and views, which give writes in place their meaning. The graph stays pure: a
// write makes a new version of a storage's value, and stale views are replayed from it when read.
#pragma once

#include "fusec/Ops/Tensors.h"

#include <deque>

namespace fusec {

/// Where eager would keep a tensor's elements within their storage.
struct Layout {
  Shape strides;
  Expr offset;
};

/// A view whose elements are those of its parent.
struct IndexMap {
  Shape shape;
  Coordinates source;
  std::optional<Coordinates> inverse; ///< If the view shows each of its parent's elements once.
};

/// A view that reads its parent's bytes in another way, such as a bit cast.
struct Reinterpretation {
  std::function<Val(const Val &parent)> read;
  std::function<Val(const Val &parent, const Val &view)> write;
};

/// A tensor's place in a tree of views, whose root is a storage.
struct Alias {
  int storage = -1; ///< None yet for an op's new result, of which only the strides are known.
  Layout layout;
  const Alias *parent = nullptr;
  std::variant<std::monostate, IndexMap, Reinterpretation> step;
  bool mayBeCopy = false; ///< At some sizes, eager copies the parent instead.

  mutable Val value;
  mutable int version = 0; ///< Of the storage, when `value` was made.
};

class Memory {
public:
  /// `x` in a storage of its own.
  Val allocate(const Val &x, Shape strides);
  /// `x`, apart from any storage, with the strides that it is to get.
  Val plan(const Val &x, Shape strides);
  /// `layout` counts from the start of the storage.
  Val view(const Val &x, IndexMap map, Layout layout, bool mayBeCopy = false);
  Val view(const Val &x, Reinterpretation step, Layout layout);
  /// The largest tensor that surely shares the storage and the dtype of `x`.
  Val base(const Val &x);

  /// What `x` holds after the writes so far. Throws an `Error` at `loc` if that depends on sizes.
  Val current(const Val &x, SourceLoc loc = {});
  /// `value` has the shape and dtype of `target`.
  void write(const Val &target, Val value);
  bool wasWritten(const Val &x) const;

private:
  Val attach(const Val &x, const Val &result, Alias alias);
  Val refresh(const Alias &alias, SourceLoc loc);

  std::deque<Alias> aliases;
  std::vector<int> versions; ///< For each storage, how often it was written.
};

/// The layout of an operand or of a view of one; otherwise a contiguous one.
Layout layoutOf(const Val &x);
bool hasStorage(const Val &x);

} // namespace fusec
