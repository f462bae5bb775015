#include "runner/support/files.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <fstream>
#include <system_error>

namespace packrun {

namespace fs = std::filesystem;

namespace {

void sync_path(const fs::path& path) {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(open_file(path, O_RDONLY).get()) != 0 && errno != EINVAL) {
    throw_errno("cannot write " + path.string());
  }
}

/// ".NAME.HOST-PID-SERIAL.tmp"
bool is_temporary(const fs::path& file) {
  std::string stem = file.stem();
  for (int numbers = 0; numbers < 2; ++numbers) {
    const size_t dash = stem.find_last_not_of("0123456789");
    if (dash == std::string::npos || stem[dash] != '-' || dash + 1 == stem.size()) {
      return false;
    }
    stem.resize(dash);
  }
  return stem.starts_with('.') && file.extension() == ".tmp";
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (is_open()) {
    ::close(descriptor_);
  }
}

void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

FileDescriptor open_file(const fs::path& path, int flags) {
  FileDescriptor file(::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!file.is_open()) {
    throw_errno("cannot open " + path.string());
  }
  return file;
}

FileDescriptor memory_file() {
  // The C library of many clusters has neither memfd_create() nor MFD_CLOEXEC.
  constexpr unsigned kCloseOnExec = 1;
  FileDescriptor file(static_cast<int>(::syscall(SYS_memfd_create, "packrun", kCloseOnExec)));
  if (!file.is_open()) {
    throw_errno("cannot make a file in memory");
  }
  return file;
}

fs::path path_of(const FileDescriptor& file) {
  return fmt::format("/proc/self/fd/{}", file.get());
}

void write_all(const FileDescriptor& file, std::string_view bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<size_t>(written));
    } else if (errno != EINTR) {
      throw_errno("cannot write " + path.string());
    }
  }
}

std::string read_file(const fs::path& path) {
  const FileDescriptor file = open_file(path, O_RDONLY);
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = ::read(file.get(), buffer.data(), buffer.size())) {
    if (count > 0) {
      bytes.append(buffer.data(), static_cast<size_t>(count));
    } else if (errno != EINTR) {
      throw_errno("cannot read " + path.string());
    }
  }
  return bytes;
}

void replace_file(const fs::path& path, const std::function<void(const fs::path&)>& write) {
  const fs::path temporary = temporary_beside(path);
  try {
    write(temporary);
    sync_path(temporary);
    fs::rename(temporary, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(temporary, ignored);
    throw;
  }
  sync_path(temporary.parent_path());
}

void replace_file(const fs::path& path, std::string_view bytes) {
  replace_file(path, [&](const fs::path& temporary) {
    write_all(open_file(temporary, O_WRONLY | O_CREAT | O_TRUNC), bytes, path);
  });
}

fs::path temporary_beside(const fs::path& path) {
  static std::atomic<int> serial = 0;
  return fs::absolute(path).parent_path() / fmt::format(".{}.{}-{}-{}.tmp",
                                                        path.filename().string(), host_name(),
                                                        ::getpid(), serial++);
}

void remove_temporaries(const fs::path& folder) noexcept {
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    if (is_temporary(entry->path())) {
      fs::remove(entry->path(), ignored);
    }
  }
}

fs::path this_program() {
  return fs::read_symlink("/proc/self/exe");
}

fs::path installation_prefix() {
  static const fs::path prefix = [] {
    // A worker is a library, and its program may be the user's interpreter.
    Dl_info code{};
    ::dladdr(reinterpret_cast<const void*>(&this_program), &code);
    const fs::path file = code.dli_fname != nullptr ? code.dli_fname : "";
    return (file.extension() == ".so" ? fs::canonical(file) : this_program())
        .parent_path()
        .parent_path();
  }();
  return prefix;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

const std::string& processor_line() {
  static const std::string found = [] {
    std::ifstream file("/proc/cpuinfo");
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with("model name") || line.starts_with("CPU part")) {
        return line;
      }
    }
    return std::string();
  }();
  return found;
}

}  // namespace packrun
