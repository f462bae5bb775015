#include "runner/keeper/command_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

namespace packrun::keeper {
namespace {

constexpr size_t kRecentOutputBytes = 16384;
// More than a pipe holds, and yet a command that prints without end can be stopped.
constexpr int kMostOutputReads = 32;

}  // namespace

CommandLog::CommandLog(std::filesystem::path path) : path_(std::move(path)) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw_errno("cannot make a pipe for a command");
  }
  outlet_ = FileDescriptor(ends[0]);
  inlet_ = FileDescriptor(ends[1]);
  ::fcntl(outlet_.get(), F_SETFL, O_NONBLOCK);
}

bool CommandLog::drain() {
  std::array<char, 1 << 16> buffer;
  int reads = 0;
  for (; reads < kMostOutputReads; ++reads) {
    const ssize_t count = ::read(outlet_.get(), buffer.data(), buffer.size());
    if (count <= 0) {
      break;
    }
    const std::string_view text(buffer.data(), static_cast<size_t>(count));
    write(text);
    recent_ += text;
    recent_.erase(0, recent_.size() - std::min(recent_.size(), kRecentOutputBytes));
  }
  return reads > 0;
}

void CommandLog::write(std::string_view text) try {
  if (!file_.is_open()) {
    create_directories(path_.parent_path());
    file_ = open_file(path_, O_WRONLY | O_CREAT | O_APPEND);
  }
  write_all(file_, text, path_);
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the command matters more
}

}  // namespace packrun::keeper
