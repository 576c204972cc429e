// What the emulator's checks throw.
#pragma once

#include <string>

namespace fusec::emulator {

/// Something that a kernel must not do. Whoever catches it adds the thread and the instruction.
struct Fault {
  std::string message;
};

} // namespace fusec::emulator
