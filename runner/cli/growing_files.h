// Following files that other processes, on any host, append to.
#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

namespace packrun::cli {

class GrowingFiles {
 public:
  /// What has been added since the last call. An unfinished line is kept back, unless `is_last`.
  std::string news_of(const std::filesystem::path& file, bool is_last) {
    std::streamoff& taken = taken_[file];
    // Opening the file afresh is what makes NFS look at it again.
    std::ifstream stream(file, std::ios::binary);
    std::string text(std::istreambuf_iterator<char>(stream.seekg(taken)), {});
    text.resize(is_last ? text.size() : text.rfind('\n') + 1);
    taken += std::ssize(text);
    return text;
  }

 private:
  std::map<std::filesystem::path, std::streamoff> taken_;
};

}  // namespace packrun::cli
