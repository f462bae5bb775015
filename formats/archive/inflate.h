#pragma once

#include "formats/bytes.h"

namespace packrun::formats {

enum class Compression { deflate, gzip };

/// Inflated data larger than this goes to a nameless file in $TMPDIR, which is then mapped.
inline constexpr size_t kMaxInflatedInMemory = size_t{256} << 20U;

/// Inflates at most `limit` bytes. Memory grows only as data arrives, whatever a header claims.
/// gzip's checksums are verified if the data ends before the limit. Throws FormatError.
Bytes inflate_bytes(const Bytes& compressed, Compression compression, size_t limit,
                    size_t max_in_memory = kMaxInflatedInMemory);

/// The first `limit` bytes of a file's content, which is inflated if the file is gzip.
Bytes content_of(const Bytes& file, size_t limit);

}  // namespace packrun::formats
