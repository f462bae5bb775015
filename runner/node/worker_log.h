#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runner/support/files.h"

namespace packrun {

/// What a worker prints. A log that cannot be written never stops a run.
class WorkerLog {
 public:
  static constexpr size_t kMostFileBytes = size_t{4} << 20;

  /// Starts the file with what was printed so far. It is made only once there is output.
  void write_to(std::filesystem::path path);

  void append(std::string_view text);

  /// The last few lines, which usually say why a worker died.
  std::string last_words() const;

 private:
  void write(std::string_view text);

  std::filesystem::path path_;
  FileDescriptor file_;
  size_t file_bytes_ = 0;
  std::string recent_;
};

}  // namespace packrun
