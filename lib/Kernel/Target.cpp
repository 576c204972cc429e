// The table of devices. The rates of sm_90 are measured, and the others follow from data sheets.
#include "fusec/Kernel/Target.h"

#include <algorithm>
#include <span>

namespace fusec {
namespace {

using enum DeviceDescription::Feature;
constexpr int ampere = AsyncCopy | Fragments, hopper = ampere | Clusters;
constexpr int kib = 1024;

// clang-format off
constexpr DeviceDescription devices[] = {
  // sm  features                           shared     SMs  tensor  memory
  { 75,  0,                                  64 * kib,  72,  512,    5},
  { 80,  ampere | FastDoubles,              163 * kib, 108, 1024,   12},
  { 86,  ampere,                             99 * kib,  84,  512,    6},
  { 87,  ampere,                            163 * kib,  16, 1024,    9},
  { 88,  ampere,                             99 * kib,  84,  512,    6},
  { 89,  ampere,                             99 * kib, 142,  512,    3},
  { 90,  hopper | FastDoubles | Warpgroups, 227 * kib, 132, 2048,   14},
  {100,  hopper | FastDoubles,              227 * kib, 148, 1024,   26},
  {101,  hopper,                            227 * kib, 148, 1024,   26},
  {120,  hopper,                             99 * kib, 188,  512,    4},
};
// clang-format on

} // namespace

const DeviceDescription &Target::device() const {
  const auto *newer = std::ranges::upper_bound(devices, sm, {}, &DeviceDescription::sm);
  return newer == devices ? devices[0] : newer[-1];
}

int Target::portableSharedBytes() const {
  return std::ranges::min(std::span(&device(), std::end(devices)), {},
                          &DeviceDescription::sharedBytesPerBlock)
      .sharedBytesPerBlock;
}

} // namespace fusec
