// Gathers the families into the table.
#include "Families.h"

namespace fusec {

const OpTable &opTable() {
  static const OpTable table = [] {
    OpTable ops;
    return ops;
  }();
  return table;
}

} // namespace fusec
