// The lines of JSON that a command appends to $PACKRUN_METRICS, as points of its history.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/job.h"

namespace packrun::keeper {

/// Each attempt starts with no file. What the attempts before it logged stays in the history, up to
/// the step or epoch from which it goes on.
class MetricsFile {
 public:
  /// Is given "FILE:LINE: WHAT IS WRONG".
  using OnFault = std::function<void(const std::string&)>;

  /// Moves an earlier attempt's lines from `file` to `earlier`. `folder` is the job's own.
  MetricsFile(std::filesystem::path file, const std::filesystem::path& earlier,
              const std::filesystem::path& folder, OnFault on_fault);

  /// Reads some more of the file. Once the command `has_ended`, it reads all.
  void read(bool has_ended);

  /// The next point that has been read. `step` and `epoch` are among its metrics if it has them.
  std::optional<HistoryPoint> take();

  /// Whether the file has grown since the last call.
  bool has_grown();

 private:
  void add_line(std::string_view line, bool reports);
  void release_earlier(const Metrics* first_placed);

  std::filesystem::path file_;
  OnFault on_fault_;
  int64_t offset_ = 0;
  int64_t lines_ = 0;
  bool has_grown_ = false;
  std::string partial_line_;
  std::set<std::string> names_;
  std::deque<Metrics> rows_;
  size_t earlier_rows_ = 0;  ///< the first of `rows_`, which wait for a row that has a place
  int64_t rows_taken_ = 0;
  std::optional<int64_t> step_;
  int64_t epoch_ = 0;
};

}  // namespace packrun::keeper
