// Hashes of every byte of files. They are stored, so they never change.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace packrun {

// These use several threads where there is much to read, and throw std::system_error.

std::string hash_file(const std::filesystem::path& file);

std::vector<std::string> hash_files(const std::vector<std::filesystem::path>& files);

}  // namespace packrun
