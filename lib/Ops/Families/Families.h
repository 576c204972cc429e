// The families of ops: each file of this folder defines one of these, and Families.cpp calls all.
#pragma once

#include "fusec/Ops/OpTable.h"

namespace fusec {} // namespace fusec
