// NumPy's files. These throw FormatError.
#pragma once

#include "formats/archive/zip.h"
#include "formats/arrays/stored_array.h"

namespace packrun::formats {

bool is_npy(const Bytes& file);

/// A .npy file of version 1, 2 or 3, which may be gzip. It must hold numbers or text.
StoredArray parse_npy(const Bytes& file);

/// The keys of a .npz archive, for a message.
std::string list_npz_keys(const ZipArchive& archive);

/// One array of a .npz archive. An uncompressed one stays mapped, and its checksum is verified
/// unless it is larger than kMaxInflatedInMemory.
StoredArray parse_npz_member(const ZipArchive& archive, const std::string& key);

}  // namespace packrun::formats
