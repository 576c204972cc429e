// Reading and writing whole files. Failures throw an `Error` that names the file and the cause.
#pragma once

#include <csignal>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fusec {

/// The path that stands for standard input or standard output.
constexpr const char *standardStream = "-";

/// Whether the path is an open descriptor, a device or a pipe, which cannot be replaced by
/// renaming.
bool isStream(const std::string &path);

std::string readFile(const std::string &path, size_t maxBytes = SIZE_MAX);

/// A file's contents, of which only the pages that are used are read. A pipe is read whole.
class MappedFile {
public:
  explicit MappedFile(const std::string &path);
  ~MappedFile();
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;

  std::string_view contents() const { return mapping.empty() ? copy : mapping; }

private:
  std::string_view mapping;
  std::string copy;
};

struct OutputFile {
  std::string path;
  std::string contents;
  std::vector<std::string_view> tail = {}; ///< More contents, which are too large to copy.
};

/// Writes all the files or none: a failure or an interrupt leaves earlier versions whole and no
/// temporaries. Refuses to overwrite any of `inputs`, under whatever name.
void writeFiles(const std::vector<OutputFile> &files, const std::vector<std::string> &inputs = {});

/// Holds back the signals that end a program, in this thread and those that it starts, until the
/// guard is destroyed.
class InterruptGuard {
public:
  InterruptGuard();
  ~InterruptGuard();
  InterruptGuard(const InterruptGuard &) = delete;
  InterruptGuard &operator=(const InterruptGuard &) = delete;

private:
  sigset_t previous{};
};

/// A fresh directory that is removed with its contents, even on an interrupt. For that to hold,
/// create it before any thread that runs during its life.
class TempDirectory {
public:
  TempDirectory();
  ~TempDirectory();
  TempDirectory(const TempDirectory &) = delete;
  TempDirectory &operator=(const TempDirectory &) = delete;

  const std::string &path() const { return directory; }
  std::string file(const std::string &name) const { return directory + "/" + name; }

private:
  InterruptGuard guard;
  std::string directory;
};

} // namespace fusec
