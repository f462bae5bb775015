#pragma once

#include <packrun/abi.h>

#include <filesystem>

namespace packrun::worker {

/// Reads a plugin's stamp from its file, without running any of it, and throws std::runtime_error
/// with the remedy unless a host with the stamp `host` can load it.
PackrunStamp check_stamp(const std::filesystem::path& plugin, const PackrunStamp& host);

}  // namespace packrun::worker
