// A tensor map in the emulator.
#pragma once

#include "fusec/Runtime/Runtime.h"

#include <array>
#include <cstddef>
#include <span>
#include <string>

namespace fusec::emulator {

/// It fits the 128 bytes of a parameter. The dimensions are innermost first.
struct EncodedTensorMap {
  static constexpr int maxRank = RtMostTensorMapRank;

  static EncodedTensorMap encode(RtCall *call, const RtTensorMap &map);

  int64_t startBytes;
  std::array<int64_t, maxRank> extents, strideBytes;
  RtSlot buffer;
  std::array<int16_t, maxRank> box;
  std::array<int16_t, maxRank - 2> lowerCorner, upperCorner;
  std::array<uint8_t, maxRank - 2> pixelSteps; ///< All 0, unless it is for im2col mode.
  uint8_t rank, elementBytes, swizzleBytes;

  bool isIm2col() const { return pixelSteps[0] != 0; }
  int boxRank() const { return isIm2col() ? 2 : rank; }
};

class TensorMap {
public:
  /// Throws an `InternalError` if the driver would refuse the map, or the tensor leaves `buffer`.
  TensorMap(const EncodedTensorMap &map, std::string name, std::span<std::byte> buffer,
            bool isWritable);

  int boxBytes() const;
  int swizzleBytes() const { return map.swizzleBytes; }

  /// These two move the dense box at `corner`, and throw a `Fault` if no copy can start there.
  /// In im2col mode the taps follow the corner.
  void load(const int32_t *corner, std::span<std::byte> box) const;
  void store(const int32_t *corner, std::span<const std::byte> box) const;

private:
  using Place = std::array<int64_t, EncodedTensorMap::maxRank>;

  void checkWindow(const int32_t *corner) const;
  /// Where in the tensor a row of the box lies.
  Place placeOfRow(const int32_t *corner, int64_t row) const;
  /// Calls `visit(offset in the box, bytes of the tensor)` for each row's part within the tensor.
  template <typename Visit> void forEachRow(const int32_t *corner, Visit visit) const;

  EncodedTensorMap map;
  std::string name;
  std::span<std::byte> buffer;
  bool isWritable;
};

} // namespace fusec::emulator
