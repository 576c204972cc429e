// A tensor map in the emulator.
#include "TensorMap.h"

#include "Fault.h"
#include "SharedMemory.h"
#include "fusec/Kernel/Async.h"
#include "fusec/Support/DType.h"
#include "fusec/Support/Error.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace fusec::emulator {
namespace {

static_assert(sizeof(EncodedTensorMap) <= RtTensorMapBytes);

const char *findBrokenWindowLimit(const EncodedTensorMap &map) {
  if (map.rank < 3)
    return "it has no spatial dimension";
  const int limit = 1 << (im2colBits(map.rank - 2) - 1);
  for (int i = 0; i < map.rank - 2; ++i) {
    if (std::min(map.lowerCorner[i], map.upperCorner[i]) < -limit ||
        std::max(map.lowerCorner[i], map.upperCorner[i]) >= limit)
      return "a corner has too many bits";
    if (map.lowerCorner[i] >= map.extents[1 + i] + map.upperCorner[i])
      return "no window lies between its corners";
  }
  return nullptr;
}

/// The first of the driver's limits that the map breaks, or null.
const char *findBrokenLimit(const EncodedTensorMap &map, uintptr_t address) {
  if (map.rank < 1 || map.rank > EncodedTensorMap::maxRank)
    return "its rank is not from 1 to 5";
  if (address % chunkBytes != 0)
    return "its address is not a multiple of 16";
  if (map.strideBytes[0] != map.elementBytes)
    return "its first stride is not 1";
  for (int i = 0; i < map.rank; ++i) {
    const int64_t stride = map.strideBytes[i];
    if (map.extents[i] < 1 || map.extents[i] > int64_t{1} << 32)
      return "an extent is not from 1 to 2^32";
    if (i > 0 && (stride < 0 || stride >= int64_t{1} << 40 || stride % chunkBytes != 0))
      return "a stride is not a multiple of 16 bytes from 0 to below 2^40";
    if (i < map.boxRank() && (map.box[i] < 1 || map.box[i] > 256))
      return "a side of its box is not from 1 to 256";
  }
  const int rowBytes = map.box[0] * map.elementBytes;
  if (rowBytes % chunkBytes != 0)
    return "a row of its box is not a multiple of 16 bytes";
  if (map.swizzleBytes != 0 &&
      (map.swizzleBytes != rowBytes || (rowBytes != 32 && rowBytes != 64 && rowBytes != 128)))
    return "a swizzled row does not have 32, 64 or 128 bytes";
  return map.isIm2col() ? findBrokenWindowLimit(map) : nullptr;
}

bool fits(const EncodedTensorMap &map, int64_t bufferBytes) {
  int64_t room = bufferBytes - map.startBytes - map.elementBytes;
  if (map.startBytes < 0 || room < 0)
    return false;
  for (int i = 0; i < map.rank; ++i) {
    if (map.strideBytes[i] != 0 && map.extents[i] - 1 > room / map.strideBytes[i])
      return false;
    room -= (map.extents[i] - 1) * map.strideBytes[i];
  }
  return true;
}

} // namespace

EncodedTensorMap EncodedTensorMap::encode(RtCall *call, const RtTensorMap &map) {
  EncodedTensorMap encoded{.startBytes = rtValue(call, map.startBytes),
                           .buffer = map.buffer,
                           .rank = static_cast<uint8_t>(map.extents.count),
                           .elementBytes = static_cast<uint8_t>(byteSize(DType(map.type))),
                           .swizzleBytes = static_cast<uint8_t>(map.swizzleBytes)};
  // Saturated, a value that is too large still breaks its limit.
  auto fill = [&]<typename T, size_t size>(std::array<T, size> &items, RtList list) {
    for (int i = 0; i < std::min<int>(list.count, size); ++i)
      items[i] = static_cast<T>(
          std::clamp<int64_t>(rtValue(call, RT_ITEMS(RtValueId, call->words, list)[i]),
                              std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  };
  fill(encoded.extents, map.extents);
  fill(encoded.strideBytes, map.strideBytes);
  fill(encoded.box, map.box);
  fill(encoded.lowerCorner, map.lowerCorner);
  fill(encoded.upperCorner, map.upperCorner);
  fill(encoded.pixelSteps, map.pixelSteps);
  return encoded;
}

TensorMap::TensorMap(const EncodedTensorMap &map, std::string name, std::span<std::byte> buffer,
                     bool isWritable)
    : map(map), name(std::move(name)), buffer(buffer), isWritable(isWritable) {
  if (const char *broken =
          findBrokenLimit(map, reinterpret_cast<uintptr_t>(buffer.data()) + map.startBytes))
    bug("the driver would refuse the tensor map of {}: {}", this->name, broken);
  if (!fits(map, std::ssize(buffer)))
    bug("a tensor map is out of bounds: {} has {} bytes", this->name, buffer.size());
}

int TensorMap::boxBytes() const {
  return std::accumulate(map.box.begin(), map.box.begin() + map.boxRank(), int{map.elementBytes},
                         std::multiplies());
}

void TensorMap::checkWindow(const int32_t *corner) const {
  for (int i = 0; i < map.rank - 2; ++i) {
    const int position = corner[1 + i], tap = corner[map.rank + i];
    if (position < map.lowerCorner[i] || position >= map.extents[1 + i] + map.upperCorner[i] ||
        (position - map.lowerCorner[i]) % map.pixelSteps[i] != 0)
      throw Fault{fmt::format("no window of {} starts at {}", name, position)};
    if (tap < 0 || tap >= 1 << im2colBits(map.rank - 2))
      throw Fault{fmt::format("the tap {} is out of range", tap)};
  }
}

TensorMap::Place TensorMap::placeOfRow(const int32_t *corner, int64_t row) const {
  Place place{};
  for (int i = 1; i < map.rank; ++i) {
    if (!map.isIm2col()) {
      place[i] = corner[i] + row % map.box[i];
      row /= map.box[i];
    } else if (i + 1 == map.rank) {
      place[i] = corner[i] + row;
    } else {
      const int64_t lower = map.lowerCorner[i - 1], step = map.pixelSteps[i - 1];
      const int64_t windows = (map.extents[i] + map.upperCorner[i - 1] - lower - 1) / step + 1;
      row += (corner[i] - lower) / step;
      place[i] = lower + row % windows * step + corner[map.rank + i - 1];
      row /= windows;
    }
  }
  return place;
}

template <typename Visit> void TensorMap::forEachRow(const int32_t *corner, Visit visit) const {
  if (map.isIm2col())
    checkWindow(corner);
  const int64_t start = corner[0], size = map.elementBytes;
  if (start * size % chunkBytes != 0)
    throw Fault{fmt::format("the first coordinate, {}, does not fall on 16 bytes", start)};
  const int64_t first = std::max<int64_t>(start, 0);
  const int64_t end = std::min(start + map.box[0], map.extents[0]);
  const int64_t rowBytes = map.box[0] * size, rows = boxBytes() / rowBytes;
  for (int64_t row = 0; row < rows && first < end; ++row) {
    const Place place = placeOfRow(corner, row);
    int64_t offset = map.startBytes + first * size;
    bool isInside = true;
    for (int i = 1; i < map.rank && isInside; ++i) {
      isInside = place[i] >= 0 && place[i] < map.extents[i];
      offset += isInside ? place[i] * map.strideBytes[i] : 0;
    }
    if (isInside)
      visit(row * rowBytes + (first - start) * size, buffer.subspan(offset, (end - first) * size));
  }
}

void TensorMap::load(const int32_t *corner, std::span<std::byte> box) const {
  std::ranges::fill(box, std::byte{0});
  forEachRow(corner, [&](int64_t offset, std::span<std::byte> row) {
    std::memcpy(&box[offset], row.data(), row.size());
  });
}

void TensorMap::store(const int32_t *corner, std::span<const std::byte> box) const {
  if (!isWritable)
    throw Fault{fmt::format("{} is read-only", name)};
  if (std::any_of(corner, corner + map.rank, [](int32_t coordinate) { return coordinate < 0; }))
    throw Fault{"a tensor store has a negative coordinate"};
  // The H100 clips a row only at whole chunks, and so would overwrite what follows it.
  if (corner[0] + map.box[0] > map.extents[0] &&
      map.extents[0] * map.elementBytes % chunkBytes != 0)
    throw Fault{"a tensor store reaches the end of a row, which does not fall on 16 bytes"};
  forEachRow(corner, [&](int64_t offset, std::span<std::byte> row) {
    std::memcpy(row.data(), &box[offset], row.size());
  });
}

} // namespace fusec::emulator
