#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runner/support/files.h"

namespace packrun::keeper {

/// What a command prints. The file is made only once there is output, and one that cannot be
/// written stops nothing.
class CommandLog {
 public:
  explicit CommandLog(std::filesystem::path path);

  /// For the command to write to.
  const FileDescriptor& inlet() const { return inlet_; }
  const FileDescriptor& outlet() const { return outlet_; }

  /// Moves what has been printed to the file. Returns whether there was anything.
  bool drain();

  void add_note(const std::string& note) { write("packrun: " + note + '\n'); }

  const std::string& recent() const { return recent_; }

 private:
  void write(std::string_view text);

  std::filesystem::path path_;
  FileDescriptor inlet_;
  FileDescriptor outlet_;
  FileDescriptor file_;
  std::string recent_;
};

}  // namespace packrun::keeper
