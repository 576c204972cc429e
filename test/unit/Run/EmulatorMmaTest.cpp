// What the instructions for tensor cores compute: in the emulator, and also on a GPU if there is
// one.
#include "KernelRuns.h"
#include "TestKernel.h"

using namespace fusec;
using namespace fusec::test;

namespace {

using Kind = instr::Sync::Kind;
using enum ScalarOp;
constexpr int rowBytes = 128;

/// Small enough that each type holds it, and that even 14 bits hold the sums. Integers also use
/// their top bit.
int factorAt(DType type, int salt, int line, int k) {
  const int small = (line * 37 + k * 11 + salt) * (line + 3 * k + 1) % 101 % 7;
  if (type == DType::U8)
    return 40 * small;
  return (small - 3) * (type == DType::I8 ? 40 : 1);
}

/// An f32 also gets bits that TF32 must ignore, and that rounding would not.
Literals factor(DType type, int count, const std::function<int(int)> &number) {
  Literals values = numbers(type, count, number);
  for (Literal &value : values)
    value.bits |= type == DType::F32 ? 0x1fff : 0;
  return values;
}

/// Of the sums that each thread holds, one thread after another.
Literals expectedSums(DType left, DType right, int threads, int count, int depth, int initial) {
  return numbers(findMmaType(left)->sum, threads * count, [&](int at) {
    const int thread = at / count, i = at % count;
    const int row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
    const int column = i / 4 * 8 + thread % 4 * 2 + i % 2;
    int sum = initial;
    for (int k = 0; k < depth; ++k)
      sum += factorAt(left, 0, row, k) * factorAt(right, 5, column, k);
    return sum;
  });
}

void storeSums(TestKernel &k, const std::vector<Reg> &sums) {
  const DType type = k.kernel.type(sums[0]);
  const int count = int(sums.size());
  const Reg out = k.output(type, int64_t{k.kernel.threads} * count);
  const Reg first = k.op(Mul, k.thread(), count);
  for (int i = 0; i < count; i += 4)
    k.store(k.global(type, out, first, i), {sums.begin() + i, sums.begin() + i + 4});
}

/// Each lane puts 16 bytes of a new input into shared memory, and gives that row to an ldmatrix.
std::vector<Reg> loadThroughShared(TestKernel &k, DType type, bool transposes) {
  const int count = 16 / byteSize(type);
  const Reg first = k.op(Mul, k.thread(), count);
  const Address row = k.shared(type, first, k.kernel.maxSharedBytes / byteSize(type));
  k.kernel.maxSharedBytes += 16 * warpSize;
  k.store(row, k.load(k.global(type, k.input(type, int64_t{warpSize} * count), first), count));
  k.sync(Kind::Warp);
  const std::vector<Reg> results = k.regs(type, count);
  k.add(instr::LoadFragments{results, row, transposes});
  return results;
}

struct Factor {
  DType type;
  bool isKMajor = true;
  int panelBytes = rowBytes; ///< Along K.
};

/// A factor of `lines` rows or columns, and 128 bytes of K, which TMA brings to shared memory.
struct SharedFactor : Factor {
  int lines, start;

  int depth() const { return rowBytes / byteSize(type); }
  int bytes() const { return (isKMajor ? lines : (lines + 63) / 64 * 64) * rowBytes; }

  Literals values(int salt) const {
    return factor(type, lines * depth(), [&](int i) {
      return isKMajor ? factorAt(type, salt, i / depth(), i % depth())
                      : factorAt(type, salt, i % lines, i / lines);
    });
  }

  void load(TestKernel &k, Reg mbarrier) const {
    k.input(type, int64_t{lines} * depth());
    const int inner = isKMajor ? depth() : lines, outer = isKMajor ? lines : depth();
    const int width = panelBytes / byteSize(type);
    const int map = k.tensorMap(type, {{width, outer}, panelBytes}, {inner, outer}, {1, inner});
    for (int first = 0; first < inner; first += width)
      k.add(instr::TensorCopy{map,
                              {k.i32(first), k.i32(0)},
                              {Space::Shared, type, k.i32(start + first * outer * byteSize(type))},
                              mbarrier});
  }

  instr::SharedMatrix step(TestKernel &k, int number) const {
    const int along = number * mmaKBytes;
    const int offset =
        isKMajor ? along / panelBytes * lines * panelBytes + along % panelBytes : number * 2048;
    return {{Space::Shared, type, k.i32(start + offset)},
            isKMajor,
            isKMajor ? 0 : depth() * rowBytes,
            panelBytes};
  }
};

/// Variables with each warp's fragments of one step of a K-major factor at offset 0.
std::vector<int> holdFragments(TestKernel &k, int step) {
  const Reg lane = k.op(And, k.thread(), warpSize - 1);
  const Reg row = k.op(Add, {k.op(Mul, k.op(Shr, k.thread(), 5), 16), k.op(And, lane, 15)});
  const Reg chunk = k.op(Xor, {k.op(Add, k.op(Shr, lane, 4), 2 * step), k.op(And, row, 7)});
  const Reg start = k.op(Add, {k.op(Mul, row, rowBytes), k.op(Mul, chunk, 16)});
  const std::vector<Reg> words = k.regs(DType::F32, 4);
  k.add(instr::LoadFragments{words, {Space::Shared, DType::F32, start}});
  const std::vector<int> variables = k.variables(DType::I32, 4);
  for (size_t i = 0; i < words.size(); ++i)
    k.add(instr::Write{variables[i], k.cast(Bitcast, words[i], DType::I32)});
  return variables;
}

/// The sums start as 100, which the first product may ignore.
void checkWarpgroupProduct(Factor leftFactor, Factor rightFactor, int columns, bool accumulates,
                           bool holdsLeft = false) {
  const SharedFactor left{leftFactor, 64, 0}, right{rightFactor, columns, left.bytes()};
  INFO(toString(left.type) << " x " << toString(right.type) << ", " << columns
                           << " columns, K-major: " << left.isKMajor << right.isKMajor);
  const DType sumType = findMmaType(left.type)->sum;
  const int bytes = left.bytes() + right.bytes();
  TestKernel k(warpgroupSize);
  k.kernel.maxSharedBytes = bytes + instr::mbarrierBytes;
  const Reg mbarrier = k.i32(bytes), leads = k.op(Eq, k.thread(), 0);
  k.when(leads, [&] {
    k.add(instr::InitMbarrier{mbarrier});
    k.sync(Kind::MbarrierFence);
  });
  k.sync(Kind::Block);
  k.when(leads, [&] {
    k.add(instr::Arrive{mbarrier, k.i32(bytes)});
    left.load(k, mbarrier);
    right.load(k, mbarrier);
  });
  const std::vector<int> sums = k.variables(sumType, columns / 2);
  for (int sum : sums)
    k.add(instr::Write{sum, k.constant(Literal::ofInt(sumType, 100))});
  k.add(instr::Wait{mbarrier, k.i32(0)});
  std::vector<std::vector<int>> fragments(rowBytes / mmaKBytes);
  for (int step = 0; holdsLeft && step < std::ssize(fragments); ++step)
    fragments[step] = holdFragments(k, step);
  k.sync(Kind::WarpgroupFence);
  for (int step = 0; step < std::ssize(fragments); ++step)
    k.add(instr::WarpgroupMultiply{sums, left.step(k, step), right.step(k, step),
                                   step == 0 ? k.constant({DType::Bool, accumulates}) : Reg(),
                                   fragments[step]});
  k.sync(Kind::CommitProducts);
  k.add(instr::WarpgroupWait{0, sums});
  std::vector<Reg> results(sums.size());
  std::ranges::transform(sums, results.begin(), [&](int sum) { return k.read(sum); });
  storeSums(k, results);
  checkOutput(k.finish(), {left.values(0), right.values(5)},
              expectedSums(left.type, right.type, warpgroupSize, columns / 2, left.depth(),
                           accumulates ? 100 : 0),
              90);
}

/// The number, among four dense fragments, of the element `at` among those that the lanes hold.
int placeOfHeld(int at, int perRow, bool transposes) {
  const int perWord = perRow / 4, lane = at / perRow, fragment = at % perRow / perWord;
  int row = lane / 4, column = lane % 4 * perWord + at % perWord;
  if (transposes)
    std::swap(row, column);
  return (8 * fragment + row) * perRow + column;
}

} // namespace

TEST_CASE("ldmatrix and stmatrix move fragments of each size", "[instructions]") {
  for (auto [type, transposes] : {std::pair{DType::F16, false},
                                  {DType::F16, true},
                                  {DType::U8, false},
                                  {DType::F32, false}}) {
    INFO(toString(type) << (transposes ? ", transposed" : ""));
    const int perRow = 16 / byteSize(type), count = warpSize * perRow;
    const Literals dense = numbers(type, count, [](int i) { return i % 251; });
    Literals held;
    for (int i = 0; i < count; ++i)
      held.push_back(dense[placeOfHeld(i, perRow, transposes)]);

    TestKernel loads;
    const std::vector<Reg> loaded = loadThroughShared(loads, type, transposes);
    loads.store(
        loads.global(type, loads.output(type, count), loads.op(Mul, loads.thread(), perRow)),
        loaded);
    checkOutput(loads.finish(), {dense}, held, 80);

    TestKernel k;
    k.kernel.maxSharedBytes = 16 * warpSize;
    const Reg first = k.op(Mul, k.thread(), perRow);
    const Address row = k.shared(type, first);
    k.add(instr::StoreFragments{k.load(k.global(type, k.input(type, count), first), perRow), row,
                                transposes});
    k.sync(Kind::Warp);
    k.store(k.global(type, k.output(type, count), first), k.load(row, perRow));
    checkOutput(k.finish(), {held}, dense, 90);
  }
}

TEST_CASE("mma.sync multiplies each type", "[instructions]") {
  for (const MmaType &mma : mmaTypes) {
    if (mma.firstSm == 0)
      continue;
    const DType type = mma.factor;
    INFO(toString(type));
    const int perRow = 16 / byteSize(type);
    TestKernel k;
    const std::vector<Reg> left = loadThroughShared(k, type, false);
    std::vector<Reg> right = loadThroughShared(k, type, false);
    right.resize(right.size() / 2);
    const std::vector<Reg> results = k.regs(mma.sum, 4);
    k.add(instr::MultiplyFragments{results, std::vector(4, k.constant(Literal::ofInt(mma.sum, 7))),
                                   left, right});
    storeSums(k, results);
    const auto values = [&](int salt, int lines) {
      return factor(type, warpSize * perRow, [&](int i) {
        return factorAt(type, salt, i / perRow % lines, i / perRow / lines * perRow + i % perRow);
      });
    };
    checkOutput(k.finish(), {values(0, 16), values(5, 8)},
                expectedSums(type, type, warpSize, 4, 2 * perRow, 7), mma.firstSm);
  }
}

TEST_CASE("wgmma multiplies each type", "[instructions]") {
  for (const MmaType &mma : mmaTypes)
    checkWarpgroupProduct({mma.factor}, {mma.factor}, 24, true);
  checkWarpgroupProduct({DType::F8E4M3}, {DType::F8E5M2}, 8, false);
  checkWarpgroupProduct({DType::U8}, {DType::I8}, 48, false);
  checkWarpgroupProduct({DType::BF16}, {DType::BF16}, 256, false);
}

TEST_CASE("wgmma reads factors that are not K-major", "[instructions]") {
  checkWarpgroupProduct({DType::F16, false}, {DType::F16}, 16, true);
  for (int columns : {32, 136, 256})
    checkWarpgroupProduct({DType::BF16, columns == 136}, {DType::BF16, false}, columns, false);
}

TEST_CASE("wgmma takes its left factor from registers", "[instructions]") {
  checkWarpgroupProduct({DType::F16}, {DType::F16}, 24, true, true);
  checkWarpgroupProduct({DType::BF16}, {DType::BF16, false}, 80, false, true);
}

TEST_CASE("wgmma reads rows of 64 and 32 bytes", "[instructions]") {
  checkWarpgroupProduct({DType::BF16, true, 64}, {DType::BF16, true, 64}, 48, false);
  checkWarpgroupProduct({DType::F16, true, 32}, {DType::F16, true, 32}, 16, true);
}
