// Reading files, and replacing a set of them all at once.
#include "fusec/Support/Files.h"

#include "Descriptor.h"
#include "fusec/Support/Error.h"

#include <algorithm>
#include <cstdlib>
#include <fcntl.h>
#include <filesystem>
#include <list>
#include <set>
#include <sys/mman.h>
#include <sys/stat.h>

namespace fs = std::filesystem;

namespace fusec {
namespace {

[[noreturn]] void failToWrite(const std::string &path, const std::string &cause = describeErrno()) {
  fail({}, "cannot write '{}': {}", path, cause);
}

[[noreturn]] void failToRead(const std::string &path, const std::string &cause = describeErrno()) {
  fail({}, "cannot read '{}': {}", path, cause);
}

int openToRead(const std::string &path) {
  return path == standardStream ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
}

/// The file that a write to `path` should replace: links are kept, and written through.
fs::path destinationOf(const std::string &path) {
  std::error_code error;
  fs::path destination = fs::weakly_canonical(fs::absolute(path, error), error);
  // That leaves a link to a file that does not exist yet.
  for (std::error_code ignored; !error && fs::is_symlink(destination, ignored);)
    destination =
        fs::weakly_canonical(destination.parent_path() / fs::read_symlink(destination), error);
  if (error)
    failToWrite(path, error.message());
  if (fs::is_directory(destination, error))
    failToWrite(path, "it is a directory");
  return destination;
}

/// Whether both paths lead to one regular file.
bool isSameFile(const std::string &output, const std::string &input) {
  std::error_code ignored;
  return output != standardStream && fs::is_regular_file(output, ignored) &&
         fs::equivalent(output, input == standardStream ? "/dev/stdin" : input, ignored);
}

void checkDestinations(const std::vector<OutputFile> &files,
                       const std::vector<std::string> &inputs) {
  std::set<fs::path> destinations;
  for (const OutputFile &file : files) {
    if (!isStream(file.path) && !destinations.insert(destinationOf(file.path)).second)
      failToWrite(file.path, "two outputs have this name");
    for (const std::string &input : inputs)
      if (isSameFile(file.path, input))
        failToWrite(file.path, "it is an input");
  }
}

bool writeContents(const Descriptor &descriptor, const OutputFile &file) {
  return descriptor.writeAll(file.contents) &&
         std::ranges::all_of(file.tail, [&](auto part) { return descriptor.writeAll(part); });
}

void writeStream(const OutputFile &file) {
  Descriptor stream(file.path == standardStream
                        ? ::dup(STDOUT_FILENO)
                        : ::open(file.path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!stream || !writeContents(stream, file))
    failToWrite(file.path);
}

/// A file's next contents, under a temporary name beside it until they are committed.
class StagedFile {
public:
  explicit StagedFile(const OutputFile &file) : file(file), destination(destinationOf(file.path)) {}
  ~StagedFile() {
    if (!temporary.empty())
      ::unlink(temporary.c_str());
  }
  StagedFile(const StagedFile &) = delete;
  StagedFile &operator=(const StagedFile &) = delete;

  void write() {
    Descriptor descriptor(create());
    if (!writeContents(descriptor, file) || !descriptor.close())
      failToWrite(file.path);
  }

  void commit() {
    if (::rename(temporary.c_str(), destination.c_str()) != 0)
      failToWrite(file.path);
    temporary.clear();
  }

private:
  /// Unlike `mkstemp`, this gives the file the permissions that the user's umask asks for.
  int create() {
    for (int attempt = 0;; ++attempt) {
      fs::path name = destination.parent_path() / fmt::format(".fusec-{}-{}", ::getpid(), attempt);
      int number = ::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (number >= 0) {
        temporary = name;
        return number;
      }
      if (errno != EEXIST)
        failToWrite(file.path);
    }
  }

  const OutputFile &file;
  fs::path destination;
  fs::path temporary;
};

} // namespace

bool isStream(const std::string &path) {
  // These are links to a regular file if the shell redirected them to one.
  const bool isDescriptor = path == "/dev/stdout" || path == "/dev/stderr" ||
                            path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/");
  std::error_code ignored;
  return path == standardStream || isDescriptor || fs::is_other(path, ignored);
}

std::string readFile(const std::string &path, size_t maxBytes) {
  const Descriptor file(openToRead(path));
  std::string bytes;
  if (!file || !file.readAll(bytes, maxBytes))
    failToRead(path);
  if (bytes.size() > maxBytes)
    failToRead(path, fmt::format("it is larger than the limit of {} bytes", maxBytes));
  return bytes;
}

MappedFile::MappedFile(const std::string &path) {
  const Descriptor file(openToRead(path));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0)
    failToRead(path);
  if (S_ISREG(status.st_mode) && status.st_size > 0) {
    const auto size = static_cast<size_t>(status.st_size);
    const void *start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (start == MAP_FAILED)
      failToRead(path);
    mapping = {static_cast<const char *>(start), size};
  } else if (!file.readAll(copy)) {
    failToRead(path);
  }
}

MappedFile::~MappedFile() {
  if (!mapping.empty())
    ::munmap(const_cast<char *>(mapping.data()), mapping.size());
}

void writeFiles(const std::vector<OutputFile> &files, const std::vector<std::string> &inputs) {
  checkDestinations(files, inputs);
  // A stream may block for ever, so it is written while interrupts still get through.
  for (const OutputFile &file : files)
    if (isStream(file.path))
      writeStream(file);

  InterruptGuard guard;
  std::list<StagedFile> staged;
  for (const OutputFile &file : files)
    if (!isStream(file.path))
      staged.emplace_back(file).write();
  for (StagedFile &file : staged)
    file.commit();
}

InterruptGuard::InterruptGuard() {
  sigset_t held;
  sigemptyset(&held);
  for (int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGXFSZ})
    sigaddset(&held, signal);
  pthread_sigmask(SIG_BLOCK, &held, &previous);
}

InterruptGuard::~InterruptGuard() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }

TempDirectory::TempDirectory() {
  std::error_code error;
  fs::path parent = fs::temp_directory_path(error);
  if (error)
    fail({}, "cannot use the directory for temporary files (TMPDIR): {}", error.message());
  directory = parent / "fusec-XXXXXX";
  if (!::mkdtemp(directory.data()))
    fail({}, "cannot create a directory in '{}': {}", parent.string(), describeErrno());
}

TempDirectory::~TempDirectory() {
  std::error_code ignored;
  fs::remove_all(directory, ignored);
}

} // namespace fusec
