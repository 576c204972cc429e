/* A reader of JSON that allocates nothing. */
#include "Json.h"

#include <string.h>

static char jsonPeek(RtJson *json) {
  json->at += strspn(json->at, " \t\r\n");
  return json->isBad ? '\0' : *json->at;
}

static int jsonAccept(RtJson *json, char mark) {
  if (jsonPeek(json) != mark)
    return 0;
  ++json->at;
  return 1;
}

static void jsonExpect(RtJson *json, char mark) { json->isBad |= !jsonAccept(json, mark); }

static int jsonHasNext(RtJson *json, int number, char opening, char closing) {
  if (number == 0)
    jsonExpect(json, opening);
  if (jsonAccept(json, closing))
    return 0;
  if (number > 0)
    jsonExpect(json, ',');
  return !json->isBad;
}

RT_API int rtJsonHasItem(RtJson *json, int number) { return jsonHasNext(json, number, '[', ']'); }

RT_API const char *rtJsonKey(RtJson *json, int number) {
  if (!jsonHasNext(json, number, '{', '}'))
    return NULL;
  const char *key = rtJsonString(json);
  jsonExpect(json, ':');
  return json->isBad ? NULL : key;
}

static uint32_t jsonCodeUnit(RtJson *json) {
  uint32_t unit = 0;
  json->isBad |= strspn(json->at, "0123456789abcdefABCDEF") < 4;
  for (int i = 0; i < 4 && !json->isBad; ++i, ++json->at)
    unit = unit << 4 | (uint32_t)(*json->at <= '9' ? *json->at - '0' : (*json->at | 32) - 'a' + 10);
  return unit;
}

/* Writes what follows `\u` as UTF-8, which is never longer than its escape. */
static char *jsonCodePoint(RtJson *json, char *out) {
  uint32_t point = jsonCodeUnit(json);
  if (point >> 10 == 0x36 && strncmp(json->at, "\\u", 2) == 0) {
    json->at += 2;
    point = 0x10000 + ((point & 0x3ff) << 10 | (jsonCodeUnit(json) & 0x3ff));
  }
  if (point == 0) /* It would end the string, and so make it another name. */
    point = 0xfffd;
  int more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  *out++ = (char)(more == 0 ? point : (0xff80u >> more | point >> 6 * more) & 0xff);
  while (more-- > 0)
    *out++ = (char)(0x80 | (point >> 6 * more & 0x3f));
  return out;
}

RT_API const char *rtJsonString(RtJson *json) {
  static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  jsonExpect(json, '"');
  char *start = json->at, *out = start;
  while (!json->isBad && *json->at != '"') {
    const int isEscape = *json->at == '\\';
    const char letter = json->at[isEscape];
    const char *escape = isEscape ? strchr(escapes, letter) : NULL;
    json->isBad = !letter || (isEscape && !escape && letter != 'u');
    if (json->isBad)
      break;
    json->at += 1 + isEscape;
    if (isEscape && !escape)
      out = jsonCodePoint(json, out);
    else
      *out++ = escape ? meanings[escape - escapes] : letter;
  }
  if (json->isBad)
    return "";
  ++json->at;
  *out = '\0';
  return start;
}

RT_API uint64_t rtJsonCount(RtJson *json) {
  uint64_t count = 0;
  json->isBad |= jsonPeek(json) < '0' || *json->at > '9';
  for (; !json->isBad && *json->at >= '0' && *json->at <= '9'; ++json->at) {
    json->isBad = count >= INT64_MAX / 10;
    count = 10 * count + (uint64_t)(*json->at - '0');
  }
  return count;
}

static void jsonSkipWithin(RtJson *json, int depth) {
  enum { Deepest = 64 };
  const char first = jsonPeek(json);
  if (depth == Deepest) {
    json->isBad = 1;
  } else if (first == '{') {
    for (int n = 0; rtJsonKey(json, n); ++n)
      jsonSkipWithin(json, depth + 1);
  } else if (first == '[') {
    for (int n = 0; rtJsonHasItem(json, n); ++n)
      jsonSkipWithin(json, depth + 1);
  } else if (first == '"') {
    rtJsonString(json);
  } else {
    const size_t length = strspn(json->at, "0123456789+-.Eaeflnrstu");
    json->isBad |= length == 0;
    json->at += length;
  }
}

RT_API void rtJsonSkip(RtJson *json) { jsonSkipWithin(json, 0); }

RT_API int rtJsonEnds(RtJson *json) { return !jsonPeek(json) && !json->isBad; }
