/* Converts elements on a little-endian host. */
#include "Convert.h"

#include <string.h>

static const struct {
  const char *name;
  size_t bytes;
} storedTypes[RtTypeCount] = {
    {"BOOL", 1}, {"U8", 1},  {"U16", 2},     {"U32", 4},     {"I8", 1},      {"I16", 2},
    {"I32", 4},  {"I64", 8}, {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1}, {"F16", 2},
    {"BF16", 2}, {"F32", 4}, {"F64", 8},     {"C64", 8},     {"C128", 16}};

RT_API int rtTypeNamed(const char *name) {
  for (int type = 0; type < RtTypeCount; ++type)
    if (strcmp(storedTypes[type].name, name) == 0)
      return type;
  return -1;
}

RT_API const char *rtTypeName(int type) { return storedTypes[type].name; }
RT_API size_t rtTypeBytes(int type) { return storedTypes[type].bytes; }

static int isWideFloat(int type) { return type >= RtF16 && type <= RtF64; }
static int isIntegral(int type) { return type >= RtBool && type <= RtI64; }

RT_API int rtCanConvert(int from, int to) {
  return from == to || (isWideFloat(from) && isWideFloat(to)) ||
         (isIntegral(from) && isIntegral(to));
}

static uint32_t bitsOfFloat(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float floatOfBits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static float widenHalf(uint32_t half) {
  const uint32_t sign = (half & 0x8000) << 16, rest = half & 0x7fff;
  if (rest < 0x400)
    return floatOfBits(sign | bitsOfFloat((float)rest / 16777216.0f));
  return floatOfBits(sign | ((rest << 13) + (rest >= 0x7c00 ? 0x70000000 : 0x38000000)));
}

/* Drops the low `count` bits, to the nearest and with ties to even. */
static uint32_t roundOff(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static uint32_t narrowToHalf(uint32_t bits) {
  const uint32_t sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
  if (rest >= 0x47800000)
    return sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00);
  if (rest >= 0x38800000)
    return sign | roundOff(rest - 0x38000000, 13);
  const int dropped = 126 - (int)(rest >> 23); /* It becomes subnormal. */
  return dropped > 25 ? sign : sign | roundOff((rest & 0x7fffff) | 0x800000, dropped);
}

static uint32_t narrowToBrainFloat(uint32_t bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : roundOff(bits, 16);
}

/* As in PyTorch, every conversion between different floats goes through f32. */
static float loadFloat(const unsigned char *in, int type) {
  double wide;
  float single;
  if (type == RtF64) {
    memcpy(&wide, in, sizeof wide);
    return (float)wide;
  }
  if (type == RtF32) {
    memcpy(&single, in, sizeof single);
    return single;
  }
  const uint32_t bits = in[0] | (uint32_t)in[1] << 8;
  return type == RtF16 ? widenHalf(bits) : floatOfBits(bits << 16);
}

static void storeFloat(unsigned char *out, int type, float value) {
  const double wide = value;
  const uint32_t bits = bitsOfFloat(value);
  if (type == RtF64) {
    memcpy(out, &wide, sizeof wide);
  } else if (type == RtF32) {
    memcpy(out, &bits, sizeof bits);
  } else {
    const uint16_t narrow =
        (uint16_t)(type == RtF16 ? narrowToHalf(bits) : narrowToBrainFloat(bits));
    memcpy(out, &narrow, sizeof narrow);
  }
}

static int64_t loadInteger(const unsigned char *in, int type) {
  const size_t bytes = rtTypeBytes(type);
  int64_t value = type > RtU32 && in[bytes - 1] >> 7 ? -1 : 0;
  memcpy(&value, in, bytes);
  return type == RtBool ? value != 0 : value;
}

RT_API int rtConvert(unsigned char *out, int to, const unsigned char *in, int from, size_t count) {
  const size_t inBytes = rtTypeBytes(from), outBytes = rtTypeBytes(to);
  for (size_t i = 0; i < count; ++i, in += inBytes, out += outBytes) {
    if (isWideFloat(to)) {
      storeFloat(out, to, loadFloat(in, from));
      continue;
    }
    const int64_t value = loadInteger(in, from);
    memcpy(out, &value, outBytes);
    if (loadInteger(out, to) != value)
      return 0;
  }
  return 1;
}
