// The kernel IR's instructions for tensor cores.
#pragma once

#include "fusec/Kernel/Operands.h"

#include <vector>

namespace fusec {

constexpr int warpsPerGroup = 4, warpgroupSize = warpsPerGroup * warpSize;

/// Every instruction sums over this many bytes of each row of a factor.
constexpr int mmaKBytes = 32;

/// A type of factor that tensor cores take. Its terms are exact, and float sums may be truncated.
struct MmaType {
  DType factor;
  DType sum;
  const char *ptxName;
  int firstSm;      ///< For `MultiplyFragments`.
  int sumPrecision; ///< The bits that a `WarpgroupMultiply` keeps of its sums.
};

/// An f32 factor counts as TF32: its last 13 bits are ignored.
constexpr MmaType mmaTypes[] = {
    {DType::F16, DType::F32, "f16", 80, 24},    {DType::BF16, DType::F32, "bf16", 80, 24},
    {DType::F32, DType::F32, "tf32", 80, 24},   {DType::I8, DType::I32, "s8", 80, 32},
    {DType::U8, DType::I32, "u8", 80, 32},      {DType::F8E4M3, DType::F32, "e4m3", 0, 14},
    {DType::F8E5M2, DType::F32, "e5m2", 0, 14},
};

/// Null if tensor cores do not take the type. A `firstSm` of 0 means that only warpgroups do.
constexpr const MmaType *findMmaType(DType factor) {
  for (const MmaType &type : mmaTypes)
    if (type.factor == factor)
      return &type;
  return nullptr;
}

namespace instr {

/// A fragment is 8 rows of 16 bytes that a warp holds: lane `4 * r + c` has the four bytes from
/// `4 * c` on of row `r`. All 32 lanes take part in the instructions on fragments.
constexpr int fragmentSide = 8, fragmentRowBytes = 16;

/// Loads four fragments from shared memory. Lane `8 * f + r` gives the address of row `r` of
/// fragment `f` or, if it transposes, of that column. Only 16-bit types can be transposed.
struct LoadFragments {
  std::vector<Reg> results; ///< Four bytes for each fragment.
  Address address;
  bool transposes = false;
};

/// The reverse, from sm_90 on.
struct StoreFragments {
  std::vector<Reg> values;
  Address address;
  bool transposes = false;
};

/// `results = sums + left * right`, for a left of 16 rows and a right of 8 columns.
struct MultiplyFragments {
  /// Lane `4 * r + c` has the columns `2 * c` and `2 * c + 1` of row `r`, then of row `r + 8`.
  std::vector<Reg> results, sums;
  std::vector<Reg> left;  ///< Four fragments: upper left, lower left, then the right.
  std::vector<Reg> right; ///< Two, each transposed: the upper and the lower.
};

/// A factor in swizzled shared memory, whose groups of eight rows follow each other. `start` is the
/// unswizzled address of the first element, in a group's first row.
struct SharedMatrix {
  Address start;
  /// A row of memory runs along K, or else along M or N. Only 16-bit types can do the latter.
  bool isKMajor = true;
  int panelBytes = 0; ///< If not K-major: from one panel of 64 along M or N to the next.
  int rowBytes = 128; ///< If K-major, it can also be 64 or 32.
};

/// Starts `sums += left * right` for a left of 64 rows and a right of up to 256 columns. The 128
/// threads of a warpgroup take part. Until the `WarpgroupWait` for its group, nothing may write the
/// factors, and only further products of the same shape may touch the sums. A `WarpgroupFence`
/// must come between any other use of the sums and this.
struct WarpgroupMultiply {
  /// Variables. Warp `w` has the rows from `16 * w` on, and for each 8 columns four sums as in
  /// `MultiplyFragments`.
  std::vector<int> sums;
  SharedMatrix left, right; ///< Of one type, but the 8-bit floats may mix, as may the integers.
  Reg accumulates;          ///< Optional bool. False ignores what the sums held.
  /// If not empty, each warp holds its 16 rows of the left, which then has the right's type. These
  /// are i32 variables, with the fragments of `MultiplyFragments::left`.
  std::vector<int> leftFragments;
};

/// Waits until at most `pending` groups of this warp's products are left.
struct WarpgroupWait {
  int pending = 0;
  std::vector<int> sums; ///< The variables that are read next; code that does so stays below this.
};

/// Gives each thread of the warpgroup `count` registers, a multiple of 8 from 24 to 256. More come
/// from those that other warpgroups give up.
struct SetRegisters {
  int count = 0;
  bool increases = false;
};

} // namespace instr
} // namespace fusec
