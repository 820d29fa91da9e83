// Finds where the picture data of a Huffman-coded JPEG end before each marker. libjpeg only says
// that some bytes were left over, which is so both for padding and for damage.
#pragma once

#include <tuple>

#include "core/array.h"

namespace pyrobust::io {

// The bytes [begin, end) that no block uses, and whether the spare bits before them are all ones,
// as an encoder leaves them.
using UnreadBytes = std::tuple<int64_t, int64_t, bool>;

// Those of the uint8 `file`, up to the first place where it cannot be followed.
std::vector<UnreadBytes> unread_jpeg_bytes(const Array& file);

}  // namespace pyrobust::io
