// Copies the image behind a window into a layout that a product can read in whole vectors.
#pragma once

#include "Rewrites.h"

namespace fusec {

/// For the left operand, or else for the right of a single product. Zeros fill up the channels, in
/// the other operands too. Gives false, and changes nothing, if no layout would help.
bool copyChannelsLast(MatmulChain &chain, bool isLeft, ImageReader reader, Buffers &buffers);

} // namespace fusec
