// Elements in registers: how they change type, and how they enter and leave words of memory.
#include "Elements.h"

namespace fusec::codegen {
namespace {

Element extract(Builder &b, DType type, Value *word, int lane) {
  const uint64_t width = 8ULL * byteSize(type);
  // Any byte but 0 is true, but a store must write 0 or 1, so a bool does not keep its word.
  if (type == DType::Bool)
    return {b.CreateIsNotNull(b.CreateAnd(word, 0xffULL << (width * lane)))};
  Value *low = lane == 0 ? word : b.CreateLShr(word, width * lane);
  return {b.fromBits(b.CreateTrunc(low, b.getIntNTy(width)), type), word, lane};
}

/// Decodes two quantized weights with one instruction for each step, to the same bits.
Value *decodePair(Machine &machine, DType type, const Element &low, const Element &high) {
  if (low.biased && high.biased)
    return asPair(machine, *low.biased, *high.biased, type);
  if (!low.scaled || !high.scaled || low.scaled->scale.type != type ||
      high.scaled->scale.type != type)
    return nullptr;
  Value *codes = asPair(machine, low.scaled->code, high.scaled->code, type);
  if (!codes)
    return nullptr;
  constexpr uint32_t minusZeros = 0x80008000;
  return machine.fmaPairs(type, codes,
                          machine.join(low.scaled->scale.place, high.scaled->scale.place, 2),
                          machine.builder.getInt32(minusZeros));
}

/// Puts 1, 2 or 4 elements side by side, unless they already are.
WordPart gather(Machine &machine, DType type, llvm::ArrayRef<Element> elements) {
  Builder &b = machine.builder;
  const Element &front = elements.front();
  if (elements.size() == 1 && front.word)
    return {front.word, front.lane * byteSize(type)};
  if (elements.size() == 1)
    return {b.CreateZExt(b.toBits(front.value), b.getInt32Ty())};
  if (elements.size() == 2 && isNarrowFloat(type) && byteSize(type) == 2)
    if (Value *pair = decodePair(machine, type, front, elements.back()))
      return {pair};
  if (elements.size() == 2 && front.unrounded && elements.back().unrounded)
    return {machine.roundPair(type, front.unrounded, elements.back().unrounded)};

  const size_t half = elements.size() / 2;
  const int bytes = static_cast<int>(half) * byteSize(type);
  const WordPart low = gather(machine, type, elements.take_front(half));
  const WordPart high = gather(machine, type, elements.drop_front(half));
  if (low.word == high.word && low.first + bytes == high.first)
    return low;
  return {machine.join(low, high, bytes)};
}

Value *packWord(Machine &machine, DType type, llvm::ArrayRef<Element> elements) {
  const WordPart part = gather(machine, type, elements);
  return part.first == 0 ? part.word : machine.builder.CreateLShr(part.word, 8ULL * part.first);
}

/// GPUs round a pair faster than one value. With zero below it, a bf16 is also its own f32.
Element roundToNarrow(Machine &machine, Value *value, DType type) {
  Value *word = machine.roundPair(type, machine.builder.f32(0), value);
  Element element = extract(machine.builder, type, word, 1);
  element.unrounded = value;
  return element;
}

Element exactlyNarrow(Machine &machine, const Element &wide, DType type) {
  Element element = roundToNarrow(machine, wide.value, type);
  element.isExact = true;
  element.biased = wide.biased;
  return element;
}

Value *widenNarrow(Machine &machine, const Element &element, DType type) {
  Builder &b = machine.builder;
  if (element.isExact)
    return element.unrounded;
  if (type == DType::BF16 && element.unrounded)
    return b.fromBits(element.word, DType::F32);
  Value *word = element.word ? element.word : b.CreateZExt(element.value, b.getInt32Ty());
  return machine.widen(type, word, element.lane);
}

/// Converts the two 16-bit halves apart, each exactly. This avoids a bug of ptxas 13.0, which
/// converts a u32 as signed if it is a sign-extended byte.
Value *unsignedToFloat(Builder &b, Value *value, llvm::Type *type) {
  return b.CreateIntrinsic(llvm::Intrinsic::fma, {type},
                           {b.CreateUIToFP(b.CreateLShr(value, 16), type),
                            llvm::ConstantFP::get(type, 0x1p16),
                            b.CreateUIToFP(b.CreateAnd(value, 0xffff), type)});
}

/// Between types other than the narrow floats.
Value *convertWide(Machine &machine, Value *value, DType from, DType to) {
  Builder &b = machine.builder;
  llvm::Type *type = b.typeOf(to);
  if (!isFloat(from)) {
    const bool isSigned = !isUnsigned(from);
    if (to == DType::Bool)
      return b.CreateIsNotNull(value);
    if (!isFloat(to))
      return b.CreateIntCast(value, type, isSigned);
    if (from == DType::U32)
      return unsignedToFloat(b, value, type);
    return isSigned ? b.CreateSIToFP(value, type) : b.CreateUIToFP(value, type);
  }
  if (to == DType::Bool)
    return b.CreateFCmpUNE(value, llvm::Constant::getNullValue(value->getType()));
  if (isFloat(to))
    return b.CreateFPCast(value, type);
  // A u32 wraps from an i64, and narrow integers from an i32, as in PyTorch.
  const bool isLong = to == DType::I64 || to == DType::U32;
  return b.CreateTrunc(machine.floatToInt(value, b.getIntNTy(isLong ? 64 : 32)), type);
}

/// An integer of at most `digits` significant bits, whose last is set if any were dropped.
Value *shortenInteger(Builder &b, Value *value, unsigned digits) {
  const uint64_t dropped = (1ULL << (value->getType()->getIntegerBitWidth() - digits)) - 1;
  Value *mask = llvm::ConstantInt::get(value->getType(), dropped);
  Value *sticky = b.CreateOr(value, b.CreateAdd(b.CreateAnd(value, mask), mask));
  Value *shortened = b.CreateAnd(sticky, b.CreateNot(mask));
  Value *magnitude = b.CreateBinaryIntrinsic(llvm::Intrinsic::abs, value, b.getFalse());
  return b.CreateSelect(b.CreateIsNull(b.CreateLShr(magnitude, digits)), value, shortened);
}

/// The f32 nearer to zero, with its last bit set if it is inexact.
Value *shortenDouble(Builder &b, Value *value) {
  Value *nearest = b.CreateFPTrunc(value, b.getFloatTy());
  Value *got = b.CreateFPExt(nearest, b.getDoubleTy());
  Value *gotBits = b.toBits(got);
  Value *overshot = b.CreateICmpUGT(gotBits, b.toBits(value));
  Value *bits = b.toBits(nearest);
  Value *odd = b.CreateOr(b.CreateSub(bits, b.CreateZExt(overshot, b.getInt32Ty())), 1);
  return b.fromBits(b.CreateSelect(b.CreateFCmpONE(got, value), odd, bits), DType::F32);
}

/// An f32 that rounds to the narrow float `to` just as `value` itself would.
Value *towardsNarrow(Machine &machine, Value *value, DType from, DType to) {
  Builder &b = machine.builder;
  if (from == DType::F64)
    return shortenDouble(b, value);
  // The other narrow floats overflow before integers outgrow an f32's digits.
  if (to == DType::BF16 && from == DType::I64)
    return shortenDouble(b, b.CreateSIToFP(shortenInteger(b, value, 53), b.getDoubleTy()));
  if (to == DType::BF16 && from == DType::U32)
    return shortenDouble(b, unsignedToFloat(b, value, b.getDoubleTy()));
  if (to == DType::BF16 && from == DType::I32)
    value = shortenInteger(b, value, 24);
  return convertWide(machine, value, from, DType::F32);
}

} // namespace

Elements unpack(Builder &b, DType type, ValueList words, size_t count) {
  const size_t size = byteSize(type);
  Elements elements;
  for (size_t i = 0; i < count; ++i) {
    if (size <= 4) {
      elements.push_back(extract(b, type, words[i * size / 4], int(i % (4 / size))));
      continue;
    }
    Value *low = b.CreateZExt(words[2 * i], b.getInt64Ty());
    Value *high = b.CreateShl(b.CreateZExt(words[2 * i + 1], b.getInt64Ty()), 32);
    elements.push_back({b.fromBits(b.CreateOr(low, high), type)});
  }
  return elements;
}

Values pack(Machine &machine, DType type, llvm::ArrayRef<Element> elements) {
  Builder &b = machine.builder;
  Values words;
  if (byteSize(type) == 8) {
    for (const Element &element : elements) {
      Value *bits = b.toBits(element.value);
      words.push_back(b.CreateTrunc(bits, b.getInt32Ty()));
      words.push_back(b.CreateTrunc(b.CreateLShr(bits, 32), b.getInt32Ty()));
    }
    return words;
  }
  const size_t perWord = 4 / byteSize(type);
  for (size_t i = 0; i < elements.size(); i += perWord)
    words.push_back(packWord(machine, type, elements.drop_front(i).take_front(perWord)));
  return words;
}

Values shiftedWords(Builder &b, ValueList words, Value *shift, int elementBytes) {
  const size_t count = words.size() / 2;
  Values moved(words);
  for (size_t step = count / 2; 4 * step >= std::max<size_t>(elementBytes, 4); step /= 2) {
    Value *moves = b.CreateIsNotNull(b.CreateAnd(shift, 4 * step));
    for (size_t i = 0; i < count + step; ++i)
      moved[i] = b.CreateSelect(moves, moved[i + step], moved[i]);
  }
  for (size_t i = 0; i < count && elementBytes < 4; ++i)
    moved[i] = b.CreateIntrinsic(llvm::Intrinsic::fshr, b.getInt32Ty(),
                                 {moved[i + 1], moved[i], b.CreateShl(shift, 3)});
  moved.resize(count);
  return moved;
}

std::optional<Scaled> asScaled(const Element &a, const Element &b) {
  if (a.biased && b.half)
    return Scaled{*a.biased, *b.half};
  return b.biased && a.half ? std::optional(Scaled{*b.biased, *a.half}) : std::nullopt;
}

Element convert(Machine &machine, const Element &element, DType from, DType to) {
  if (from == to)
    return element;
  if (isNarrowFloat(from) && isNarrowFloat(to) && byteSize(from) < byteSize(to))
    return exactlyNarrow(machine, {widenNarrow(machine, element, from)}, to);
  if (isNarrowFloat(from)) {
    Element wide{.value = widenNarrow(machine, element, from), .biased = element.biased};
    if (byteSize(from) == 2 && !element.biased)
      wide.half = {from, gather(machine, from, element)};
    return convert(machine, wide, DType::F32, to);
  }
  if (!isFloat(from) && (to == DType::F32 || isNarrowFloat(to))) {
    if (auto biased = asBiasedFloat(machine, element.value, !isUnsigned(from))) {
      const Element wide{.value = biased->value(machine.builder), .biased = biased};
      // Both 16-bit floats hold every integer of 8 bits.
      return biased->field.width <= 8 && byteSize(to) == 2 ? exactlyNarrow(machine, wide, to)
                                                           : convert(machine, wide, DType::F32, to);
    }
  }
  if (isNarrowFloat(to)) {
    Element narrow = roundToNarrow(machine, towardsNarrow(machine, element.value, from, to), to);
    narrow.scaled = element.scaled;
    return narrow;
  }
  return {convertWide(machine, element.value, from, to)};
}

} // namespace fusec::codegen
