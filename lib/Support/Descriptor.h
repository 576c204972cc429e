// An open file descriptor.
#pragma once

#include <array>
#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace fusec {

inline std::string describeErrno(int code = errno) { return std::generic_category().message(code); }

/// Methods return false on failure, with the cause in `errno`.
class Descriptor {
public:
  explicit Descriptor(int number) : number(number) {}
  ~Descriptor() { close(); }
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;

  explicit operator bool() const { return number >= 0; }
  int get() const { return number; }
  bool close() { return number < 0 || ::close(std::exchange(number, -1)) == 0; }

  /// Stops at the end of the file, or once `bytes` has grown past `limit`.
  bool readAll(std::string &bytes, size_t limit = std::string::npos) const {
    std::array<char, 1 << 16> block;
    while (bytes.size() <= limit) {
      ssize_t count = ::read(number, block.data(), block.size());
      if (count > 0)
        bytes.append(block.data(), count);
      else if (count == 0 || errno != EINTR)
        return count == 0;
    }
    return true;
  }

  bool writeAll(std::string_view bytes) const {
    while (!bytes.empty()) {
      ssize_t count = ::write(number, bytes.data(), bytes.size());
      if (count >= 0)
        bytes.remove_prefix(count);
      else if (errno != EINTR)
        return false;
    }
    return true;
  }

private:
  int number;
};

} // namespace fusec
