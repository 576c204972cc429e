/* A safetensors file is the length of its header in 8 bytes, that header in JSON, and the data. */
#include "fusec/Runtime/Checkpoint.h"

#include "Convert.h"
#include "Json.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
  LongestHeader = 100000000, /* As the format has it. */
  MostStoredAxes = 64,
  ListedFaults = 4,
  ChunkElements = 1 << 18,
  ChunkBytes = 16 * ChunkElements
};

/* One tensor of a header. */
typedef struct HeaderEntry {
  const char *type;
  int rank, offsetCount;
  uint64_t shape[MostStoredAxes], offsets[2];
} HeaderEntry;

static void appendDetail(char *detail, const char *format, va_list arguments) {
  const size_t used = strlen(detail);
  vsnprintf(detail + used, RtDetailBytes - used, format, arguments);
}

static void addDetail(char *detail, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  appendDetail(detail, format, arguments);
  va_end(arguments);
}

RT_API void rtAddFault(char *detail, int *faults, const char *format, ...) {
  va_list arguments;
  if (++*faults > ListedFaults)
    return;
  addDetail(detail, "%s", *faults > 1 ? "; " : "");
  va_start(arguments, format);
  appendDetail(detail, format, arguments);
  va_end(arguments);
}

RT_API int rtEndFaults(char *detail, int faults) {
  if (faults > ListedFaults)
    addDetail(detail, "; and %d more", faults - ListedFaults);
  return faults ? RtErrorWeights : RtSuccess;
}

static int refuseFile(RtCheckpoint *checkpoint, const char *path, const char *cause) {
  checkpoint->detail[0] = '\0';
  addDetail(checkpoint->detail, "cannot read '%s': %s", path, cause);
  return RtErrorFile;
}

static const RtWeight *weightAt(const int32_t *words, int number) {
  return RT_ITEMS(RtWeight, words, RT_TABLES(words)->weights) + number;
}

static const RtWeightName *weightNameAt(const int32_t *words, int place) {
  return RT_ITEMS(RtWeightName, words, RT_TABLES(words)->weightNames) + place;
}

static const char *spellingAt(const int32_t *words, int place) {
  return RT_AT(char, words, weightNameAt(words, place)->name);
}

RT_API const char *rtWeightName(const int32_t *words, int weight) {
  return spellingAt(words, *RT_ITEMS(int32_t, words, weightAt(words, weight)->names));
}

RT_API int rtFindWeightName(const int32_t *words, const char *name) {
  for (int low = 0, high = RT_TABLES(words)->weightNames.count; low < high;) {
    const int middle = low + (high - low) / 2, order = strcmp(name, spellingAt(words, middle));
    if (order == 0)
      return middle;
    if (order < 0)
      high = middle;
    else
      low = middle + 1;
  }
  return -1;
}

/* The first `length` letters of `start`, then `end`. Null if the host is out of memory. */
static char *joinPath(const char *start, size_t length, const char *end) {
  char *path = (char *)malloc(length + strlen(end) + 1);
  if (path) {
    memcpy(path, start, length);
    strcpy(path + length, end);
  }
  return path;
}

/* Takes over `path`. Gives the file's number, or 0 if the host is out of memory. */
static int addFile(RtCheckpoint *checkpoint, char *path) {
  if (!path)
    return 0;
  for (int i = 0; i < checkpoint->pathCount; ++i) {
    if (strcmp(checkpoint->paths[i], path) == 0) {
      free(path);
      return i + 1;
    }
  }
  char **paths =
      (char **)realloc(checkpoint->paths, (size_t)(checkpoint->pathCount + 1) * sizeof *paths);
  if (!paths) {
    free(path);
    return 0;
  }
  checkpoint->paths = paths;
  paths[checkpoint->pathCount] = path;
  return ++checkpoint->pathCount;
}

static int openStream(RtCheckpoint *checkpoint, const char *path, uint64_t *size) {
  if (checkpoint->stream)
    fclose(checkpoint->stream);
  checkpoint->streamFile = 0;
  FILE *stream = checkpoint->stream = fopen(path, "rb");
  if (!stream || (fgetc(stream) == EOF && ferror(stream)) || fseek(stream, 0, SEEK_END) != 0)
    return refuseFile(checkpoint, path, strerror(errno));
  *size = (uint64_t)ftell(stream);
  return RtSuccess;
}

static int readBytes(RtCheckpoint *checkpoint, const char *path, uint64_t start, void *to,
                     size_t bytes) {
  FILE *stream = checkpoint->stream;
  if (fseek(stream, (long)start, SEEK_SET) == 0 && fread(to, 1, bytes, stream) == bytes)
    return RtSuccess;
  return refuseFile(checkpoint, path, feof(stream) ? "it is cut short" : strerror(errno));
}

/* The caller frees `*text`, even after a failure. */
static int readText(RtCheckpoint *checkpoint, const char *path, uint64_t start, uint64_t bytes,
                    char **text) {
  if (bytes > LongestHeader)
    return refuseFile(checkpoint, path, "its JSON is too long");
  *text = (char *)calloc(bytes + 1, 1);
  return *text ? readBytes(checkpoint, path, start, *text, bytes) : RtErrorOutOfMemory;
}

static void readHeaderEntry(RtJson *json, HeaderEntry *entry) {
  const char *key;
  entry->type = NULL;
  entry->rank = entry->offsetCount = -1;
  for (int n = 0; (key = rtJsonKey(json, n)); ++n) {
    if (strcmp(key, "dtype") == 0) {
      entry->type = rtJsonString(json);
    } else if (strcmp(key, "shape") == 0) {
      for (entry->rank = 0; rtJsonHasItem(json, entry->rank); ++entry->rank)
        entry->shape[entry->rank % MostStoredAxes] = rtJsonCount(json);
    } else if (strcmp(key, "data_offsets") == 0) {
      for (entry->offsetCount = 0; rtJsonHasItem(json, entry->offsetCount); ++entry->offsetCount)
        entry->offsets[entry->offsetCount % 2] = rtJsonCount(json);
    } else {
      rtJsonSkip(json);
    }
  }
  json->isBad |= !entry->type || entry->rank < 0 || entry->rank > MostStoredAxes ||
                 entry->offsetCount != 2 || entry->offsets[0] > entry->offsets[1];
}

static void spellShape(char *text, const uint64_t *shape, int rank) {
  strcpy(text, "[");
  for (int axis = 0; axis < rank; ++axis)
    addDetail(text, axis ? ", %llu" : "%llu", (unsigned long long)shape[axis]);
  addDetail(text, "]");
}

static size_t elementsOf(const int32_t *words, const RtWeight *weight) {
  return (size_t)rtConstant(words, weight->bytes) / rtTypeBytes(weight->type);
}

/* Gives 0 if the entry's byte count does not match its shape. A shape or dtype that does not
 * suit the graph is added to the faults instead. */
static int keepEntry(RtCheckpoint *checkpoint, int place, const HeaderEntry *entry,
                     uint64_t dataStart) {
  const int32_t *words = checkpoint->words;
  const RtWeight *weight = weightAt(words, weightNameAt(words, place)->weight);
  const RtStored stored = {checkpoint->stored[place].file, 1, rtTypeNamed(entry->type),
                           dataStart + entry->offsets[0]};
  uint64_t shape[MostStoredAxes];
  char found[RtDetailBytes], wanted[RtDetailBytes];
  for (int axis = 0; axis < weight->shape.count; ++axis)
    shape[axis] = (uint64_t)rtConstant(words, RT_ITEMS(RtValueId, words, weight->shape)[axis]);
  checkpoint->stored[place] = stored;
  if (entry->rank == weight->shape.count &&
      memcmp(entry->shape, shape, (size_t)entry->rank * sizeof *shape) == 0 &&
      rtCanConvert(stored.type, weight->type))
    return entry->offsets[1] - entry->offsets[0] ==
           elementsOf(words, weight) * rtTypeBytes(stored.type);
  spellShape(found, entry->shape, entry->rank);
  spellShape(wanted, shape, weight->shape.count);
  rtAddFault(checkpoint->detail, &checkpoint->faults, "'%s' is %s%s, but must be %s%s",
             spellingAt(words, place), entry->type, found, rtTypeName(weight->type), wanted);
  return 1;
}

static int parseHeader(RtCheckpoint *checkpoint, int file, char *text, uint64_t dataStart,
                       uint64_t dataBytes) {
  const char *path = checkpoint->paths[file - 1], *name;
  RtJson json = {text, 0};
  for (int n = 0; (name = rtJsonKey(&json, n)); ++n) {
    HeaderEntry entry;
    if (strcmp(name, "__metadata__") == 0) {
      rtJsonSkip(&json);
      continue;
    }
    readHeaderEntry(&json, &entry);
    if (!json.isBad && entry.offsets[1] > dataBytes)
      return refuseFile(checkpoint, path, "it is cut short");
    const int place = json.isBad ? -1 : rtFindWeightName(checkpoint->words, name);
    if (place >= 0 && checkpoint->stored[place].file == file)
      json.isBad =
          checkpoint->stored[place].isFound || !keepEntry(checkpoint, place, &entry, dataStart);
  }
  return rtJsonEnds(&json) ? RtSuccess : refuseFile(checkpoint, path, "its header is damaged");
}

/* Guesses from a file's first bytes why the length of its header is impossible. */
static const char *causeOfBadStart(const char *start) {
  if (memcmp(start, "PK\3\4", 4) == 0)
    return "it is a zip file, as torch.save writes, and not safetensors";
  if (memcmp(start, "version h", 9) == 0)
    return "it is a Git LFS pointer; fetch the file with `git lfs pull`";
  return start[8] == '{' ? "it is cut short" : "it is not a safetensors file";
}

static int readHeader(RtCheckpoint *checkpoint, int file) {
  const char *path = checkpoint->paths[file - 1];
  char start[9], *text = NULL;
  uint64_t size = 0, length = 0;
  int status = openStream(checkpoint, path, &size);
  if (!status)
    status = readBytes(checkpoint, path, 0, start, sizeof start);
  if (status)
    return status;
  memcpy(&length, start, sizeof length);
  if (length > size - 8 || length > LongestHeader)
    return refuseFile(checkpoint, path, causeOfBadStart(start));
  status = readText(checkpoint, path, 8, length, &text);
  if (!status)
    status = parseHeader(checkpoint, file, text, 8 + length, size - 8 - length);
  free(text);
  return status;
}

static int parseWeightMap(RtCheckpoint *checkpoint, const char *path, RtJson *json) {
  const char *slash = strrchr(path, '/'), *name;
  for (int n = 0; (name = rtJsonKey(json, n)); ++n) {
    const char *shard = rtJsonString(json);
    const int place = rtFindWeightName(checkpoint->words, name);
    if (place < 0 || json->isBad)
      continue;
    if (shard[0] == '/' || strstr(shard, "../"))
      return refuseFile(checkpoint, path, "it names a shard outside its folder");
    checkpoint->stored[place].file =
        addFile(checkpoint, joinPath(path, slash ? (size_t)(slash - path) + 1 : 0, shard));
    if (!checkpoint->stored[place].file)
      return RtErrorOutOfMemory;
  }
  return RtSuccess;
}

static int parseIndex(RtCheckpoint *checkpoint, const char *path, char *text) {
  RtJson json = {text + (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0), 0};
  const char *key;
  int status = RtSuccess, hasMap = 0;
  for (int n = 0; !status && (key = rtJsonKey(&json, n)); ++n) {
    const int isMap = strcmp(key, "weight_map") == 0;
    hasMap |= isMap;
    if (isMap)
      status = parseWeightMap(checkpoint, path, &json);
    else
      rtJsonSkip(&json);
  }
  if (status || (rtJsonEnds(&json) && hasMap))
    return status;
  return refuseFile(checkpoint, path, "it is not an index of shards, with a weight_map");
}

/* Notes which file should have each name. */
static int findFiles(RtCheckpoint *checkpoint, const char *path) {
  const size_t length = strlen(path);
  if (length < 5 || strcmp(path + length - 5, ".json") != 0) {
    for (int i = 0; i < RT_TABLES(checkpoint->words)->weightNames.count; ++i)
      checkpoint->stored[i].file = 1;
    return addFile(checkpoint, joinPath(path, length, "")) ? RtSuccess : RtErrorOutOfMemory;
  }
  char *text = NULL;
  uint64_t size = 0;
  int status = openStream(checkpoint, path, &size);
  if (!status)
    status = readText(checkpoint, path, 0, size, &text);
  if (!status)
    status = parseIndex(checkpoint, path, text);
  free(text);
  return status;
}

static int findFilesInFolder(RtCheckpoint *checkpoint, const char *path) {
  static const char *const usualNames[] = {"/model.safetensors", "/model.safetensors.index.json"};
  for (int i = 0; i < 2 && *path; ++i) {
    char *inside = joinPath(path, strlen(path), usualNames[i]);
    if (!inside)
      return RtErrorOutOfMemory;
    FILE *stream = fopen(inside, "rb");
    const int status = stream ? findFiles(checkpoint, inside) : RtSuccess;
    free(inside);
    if (stream) {
      fclose(stream);
      return status;
    }
  }
  return findFiles(checkpoint, path);
}

RT_API int rtOpenCheckpoint(RtCheckpoint *checkpoint, const int32_t *words, const char *path,
                            char *detail) {
  const RtTables *tables = RT_TABLES(words);
  memset(checkpoint, 0, sizeof *checkpoint);
  checkpoint->words = words;
  checkpoint->detail = detail;
  detail[0] = '\0';
  checkpoint->stored = (RtStored *)calloc((size_t)tables->weightNames.count + 1, sizeof(RtStored));
  checkpoint->chunks = (unsigned char *)malloc(3 * (size_t)ChunkBytes);
  if (!checkpoint->stored || !checkpoint->chunks)
    return RtErrorOutOfMemory;
  int status = findFilesInFolder(checkpoint, path);
  for (int file = 1; file <= checkpoint->pathCount && !status; ++file)
    status = readHeader(checkpoint, file);
  for (int i = 0; i < tables->weights.count && !status; ++i) {
    const RtList names = weightAt(words, i)->names;
    int isFound = 0;
    for (int k = 0; k < names.count; ++k)
      isFound |= checkpoint->stored[RT_ITEMS(int32_t, words, names)[k]].isFound;
    if (!isFound)
      rtAddFault(detail, &checkpoint->faults, "'%s' is missing", rtWeightName(words, i));
  }
  return status ? status : rtEndFaults(detail, checkpoint->faults);
}

RT_API void rtCloseCheckpoint(RtCheckpoint *checkpoint) {
  if (checkpoint->stream)
    fclose(checkpoint->stream);
  for (int i = 0; i < checkpoint->pathCount; ++i)
    free(checkpoint->paths[i]);
  free(checkpoint->paths);
  free(checkpoint->stored);
  free(checkpoint->chunks);
}

/* Reads `count` elements from `first` on of what has the name at `place`, as `type`. */
static int readChunk(RtCheckpoint *checkpoint, int place, size_t first, size_t count, int type,
                     unsigned char *to) {
  const RtStored *stored = &checkpoint->stored[place];
  const char *path = checkpoint->paths[stored->file - 1];
  const size_t bytes = rtTypeBytes(stored->type);
  unsigned char *raw = stored->type == type ? to : checkpoint->chunks;
  uint64_t size;
  int status =
      checkpoint->streamFile == stored->file ? RtSuccess : openStream(checkpoint, path, &size);
  if (status)
    return status;
  checkpoint->streamFile = stored->file;
  status = readBytes(checkpoint, path, stored->start + first * bytes, raw, count * bytes);
  if (status || raw == to || rtConvert(to, type, raw, stored->type, count))
    return status;
  addDetail(checkpoint->detail, "'%s' has a value that does not fit in %s",
            spellingAt(checkpoint->words, place), rtTypeName(type));
  return RtErrorWeights;
}

/* A checkpoint that has a weight under two of its names must agree with itself. */
static int readAgreedChunk(RtCheckpoint *checkpoint, const RtWeight *weight, size_t first,
                           size_t count, unsigned char *to) {
  const int32_t *words = checkpoint->words, *names = RT_ITEMS(int32_t, words, weight->names);
  unsigned char *other = to + ChunkBytes;
  int taken = -1, status = RtSuccess;
  for (int k = 0; k < weight->names.count && !status; ++k) {
    if (!checkpoint->stored[names[k]].isFound)
      continue;
    status = readChunk(checkpoint, names[k], first, count, weight->type, taken < 0 ? to : other);
    if (taken < 0) {
      taken = names[k];
    } else if (!status && memcmp(to, other, count * rtTypeBytes(weight->type)) != 0) {
      addDetail(checkpoint->detail, "'%s' and '%s' differ, but the graph ties them",
                spellingAt(words, taken), spellingAt(words, names[k]));
      status = RtErrorWeights;
    }
  }
  return status;
}

RT_API int rtReadWeight(RtCheckpoint *checkpoint, int number, RtChunkTaker take, void *taker) {
  const RtWeight *weight = weightAt(checkpoint->words, number);
  const size_t elements = elementsOf(checkpoint->words, weight), bytes = rtTypeBytes(weight->type);
  unsigned char *chunk = checkpoint->chunks + ChunkBytes;
  int status = RtSuccess;
  for (size_t first = 0; first < elements && !status; first += ChunkElements) {
    const size_t count =
        elements - first < ChunkElements ? elements - first : (size_t)ChunkElements;
    status = readAgreedChunk(checkpoint, weight, first, count, chunk);
    if (!status)
      status = take(taker, first * bytes, chunk, count * bytes);
  }
  return status;
}
