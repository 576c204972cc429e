// The families of ops: each file of this folder defines one of these, and Families.cpp calls all.
#pragma once

#include "fusec/Ops/OpTable.h"

namespace fusec {

void addUnaryOps(OpTable &ops);
void addBinaryOps(OpTable &ops);
void addTernaryOps(OpTable &ops);
void addLogicOps(OpTable &ops);
void addActivationOps(OpTable &ops);
void addReduceOps(OpTable &ops);
void addNormOps(OpTable &ops);
void addRandomOps(OpTable &ops);

} // namespace fusec
