// Whether all of a dataset is really there. The library reads what is absent as zeros.
#pragma once

#include <set>
#include <string>

#include "formats/hdf5/library.h"

namespace packrun::hdf5 {

struct StorageRules {
  size_t row_axis = 0;     ///< of the dataset in the file, for messages
  bool is_sparse = false;  ///< what was never written or mapped is meant to be the fill value
};

/// Throws FormatError for a virtual source or an external file that is missing or too short, and
/// for rows that were never written. Adds every file that holds a part to `files`.
void check_storage(const Handle& dataset, const StorageRules& rules, std::set<std::string>& files);

/// What to do about rows that were never written.
inline constexpr std::string_view kRemedyForUnwritten =
    "write them or shrink the dataset, or set 'sparse: true' if they are meant to hold its fill "
    "value";

}  // namespace packrun::hdf5
