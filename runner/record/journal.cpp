#include "runner/record/journal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <optional>

#include "runner/record/events.h"
#include "runner/support/errors.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

constexpr int kVersion = 1;
constexpr size_t kPrefixBytes = 9;  // the checksum and a space
constexpr size_t kReadBytes = size_t{1} << 18;

std::string prefix_for(std::string_view json) {
  return fmt::format("{:08x} ",
                     crc32_z(0, reinterpret_cast<const Bytef*>(json.data()), json.size()));
}

std::string header() {
  return fmt::format(R"({{"format":"packrun-journal","version":{}}})", kVersion);
}

/// The line's record, if its checksum is right.
std::optional<std::string_view> record_in(std::string_view line) {
  if (line.ends_with('\r')) {
    line.remove_suffix(1);
  }
  if (line.size() < kPrefixBytes || !line.starts_with(prefix_for(line.substr(kPrefixBytes)))) {
    return std::nullopt;
  }
  return line.substr(kPrefixBytes);
}

void check_header(const fs::path& path, std::string_view line) {
  // A power cut can leave zeros in place of data that was never synced.
  const std::string_view written = line.substr(0, line.find_last_not_of('\0') + 1);
  if ((prefix_for(header()) + header()).starts_with(written)) {
    return;
  }
  const std::optional<int> version = decode_header(record_in(line).value_or(""));
  if (!version) {
    throw SetupError(fmt::format(
        "{} is not a packrun journal, or its first line is damaged. Nothing was changed. Choose "
        "another --output or, if it is a journal, keep a copy and make its first line {}{}",
        path.string(), prefix_for(header()), header()));
  }
  if (*version > kVersion) {
    throw SetupError(fmt::format(
        "{} has format version {}, which needs a newer packrun. Nothing was changed. Use the "
        "packrun that wrote it, or choose another --output",
        path.string(), *version));
  }
}

void visit_line(const fs::path& path, std::string_view line, JournalPosition start,
                const RecordVisitor& visit) {
  try {
    const auto json = record_in(line);
    if (!json) {
      throw std::invalid_argument("its checksum is wrong");
    }
    if (start.lines > 0) {
      visit(*json);
    }
  } catch (const std::exception& error) {
    throw SetupError(fmt::format(
        "{}:{}: this record is damaged: {}. Nothing was changed, and `packrun results` still reads "
        "the results.h5 beside it if given that file. To go on, keep a copy of the run directory "
        "and type `truncate -s {} journal` in it: jobs that ended after that line will run again",
        path.string(), start.lines + 1, error.what(), start.bytes));
  }
}

/// Fills the buffer, unless the file ends first.
std::string_view read_at(const FileDescriptor& file, int64_t offset, std::string& buffer,
                         const fs::path& path) {
  size_t size = 0;
  for (ssize_t count = -1; count != 0 && size < buffer.size();) {
    count = ::pread(file.get(), buffer.data() + size, buffer.size() - size,
                    offset + static_cast<int64_t>(size));
    if (count > 0) {
      size += static_cast<size_t>(count);
    } else if (count < 0 && errno != EINTR) {
      throw_errno("cannot read " + path.string());
    }
  }
  return {buffer.data(), size};
}

}  // namespace

JournalPosition read_journal(const fs::path& path, const RecordVisitor& visit, JournalPosition from,
                             Tail tail) {
  const FileDescriptor file = open_file(path, O_RDONLY);
  std::string buffer(kReadBytes, '\0');
  JournalPosition position = from;
  // Each read starts at a line's start, since a new writer may replace an unfinished line.
  while (true) {
    std::string_view bytes = read_at(file, position.bytes, buffer, path);
    if (tail == Tail::growing) {
      bytes = bytes.substr(0, bytes.find('\0'));
    }
    if (position.bytes == 0) {
      check_header(path, bytes.substr(0, bytes.find('\n')));
    }
    if (bytes.find('\n') == std::string_view::npos) {
      if (bytes.size() < buffer.size()) {
        return position;
      }
      buffer.resize(2 * buffer.size());
      continue;
    }
    for (size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;) {
      visit_line(path, bytes.substr(0, end), position, visit);
      position = {position.bytes + static_cast<int64_t>(end) + 1, position.lines + 1};
      bytes.remove_prefix(end + 1);
    }
  }
}

int64_t journal_header_bytes() {
  return static_cast<int64_t>(kPrefixBytes + header().size() + 1);
}

JournalWriter::JournalWriter(fs::path path, const RecordVisitor& visit)
    : path_(std::move(path)),
      file_(open_file(path_, O_WRONLY | O_CREAT | O_APPEND)),
      synced_bytes_(read_journal(path_, visit).bytes) {
  if (synced_bytes_ == 0) {
    append(header());
  }
}

void JournalWriter::append(std::string_view json) {
  buffer_ += prefix_for(json);
  buffer_ += json;
  buffer_ += '\n';
}

void JournalWriter::sync() {
  if (buffer_.empty()) {
    return;
  }
  if (may_have_torn_tail_ && ::ftruncate(file_.get(), synced_bytes_) != 0) {
    throw_errno("cannot write " + path_.string());
  }
  may_have_torn_tail_ = true;
  write_all(file_, buffer_, path_);
  if (::fdatasync(file_.get()) != 0) {
    throw_errno("cannot write " + path_.string());
  }
  may_have_torn_tail_ = false;
  synced_bytes_ += static_cast<int64_t>(buffer_.size());
  buffer_.clear();
}

void JournalWriter::sync_through_copy() {
  replace_file(path_, [&](const fs::path& temporary) {
    fs::copy_file(path_, temporary);
    fs::resize_file(temporary, static_cast<uintmax_t>(synced_bytes_));
    write_all(open_file(temporary, O_WRONLY | O_APPEND), buffer_, path_);
  });
  file_ = open_file(path_, O_WRONLY | O_APPEND);
  synced_bytes_ += static_cast<int64_t>(buffer_.size());
  buffer_.clear();
}

}  // namespace packrun::record
