// Finding a dataset, through links that may lead to other files.
#pragma once

#include <set>
#include <string>

#include "formats/hdf5/library.h"

namespace packrun::hdf5 {

inline constexpr size_t kChunkCacheBytes = size_t{64} << 20U;

/// The absolute path of the file that holds an object, which a link may have led to.
std::string file_of(const Handle& object);

/// The error for a dataset that is not there lists those that are. Adds the files on the way to
/// it, through any external links, to `files`.
Handle open_dataset(const Handle& file, const std::string& name, std::set<std::string>& files);

}  // namespace packrun::hdf5
