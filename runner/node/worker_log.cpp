#include "runner/node/worker_log.h"

#include <fcntl.h>

#include <system_error>

#include "runner/protocol/job_output.h"

namespace packrun {
namespace {

constexpr size_t kRecentBytes = 16384;

}  // namespace

void WorkerLog::write_to(std::filesystem::path path) {
  path_ = std::move(path);
  write(recent_);
}

void WorkerLog::append(std::string_view text) {
  recent_ += text;
  if (recent_.size() > kRecentBytes) {
    recent_.erase(0, recent_.size() - kRecentBytes);
  }
  write(text);
}

std::string WorkerLog::last_words() const {
  return packrun::last_words(without_job_tags(recent_));
}

void WorkerLog::write(std::string_view text) {
  if (path_.empty() || text.empty()) {
    return;
  }
  try {
    if (!file_.is_open()) {
      std::filesystem::create_directories(path_.parent_path());
      file_ = open_file(path_, O_WRONLY | O_CREAT | O_APPEND);
      file_bytes_ = std::filesystem::file_size(path_);
    }
    if (file_bytes_ >= kMostFileBytes) {
      return;
    }
    text = text.substr(0, kMostFileBytes - file_bytes_);
    write_all(file_, text, path_);
    file_bytes_ += text.size();
    if (file_bytes_ == kMostFileBytes) {
      write_all(file_, "\n[the log is full; later output is dropped]\n", path_);
    }
  } catch (const std::system_error&) {
    path_.clear();
  }
}

}  // namespace packrun
