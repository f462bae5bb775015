#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace packrun {

/// Owns a file descriptor.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return descriptor_; }
  bool is_open() const { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

// These throw std::system_error, naming the file.

[[noreturn]] void throw_errno(const std::string& what);

/// Opens with O_CLOEXEC added to `flags`.
FileDescriptor open_file(const std::filesystem::path& path, int flags);

/// A file that lies in memory and has no name but path_of(). It is closed on exec.
FileDescriptor memory_file();

/// Opens the same file anew, for as long as `file` is open.
std::filesystem::path path_of(const FileDescriptor& file);

void write_all(const FileDescriptor& file, std::string_view bytes,
               const std::filesystem::path& path);

std::string read_file(const std::filesystem::path& path);

/// Has `write` make a temporary file, syncs it and renames it to `path`, so that after a crash
/// `path` is either the old file or the whole new one.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path& temporary)>& write);

void replace_file(const std::filesystem::path& path, std::string_view bytes);

/// A new name for a file that is to be renamed to `path`.
std::filesystem::path temporary_beside(const std::filesystem::path& path);

/// Removes the files of such names that killed processes left in the folder, if it exists.
void remove_temporaries(const std::filesystem::path& folder) noexcept;

std::filesystem::path this_program();

/// The folder above the one that holds this program or library.
std::filesystem::path installation_prefix();

std::string host_name();

/// The line of /proc/cpuinfo that names the processor, as "LABEL: NAME". Empty if there is none.
const std::string& processor_line();

}  // namespace packrun
