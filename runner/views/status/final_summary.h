#pragma once

#include <filesystem>
#include <string>

#include "runner/coordinator/live_status.h"

namespace packrun::views {

/// The summary with which a run ends: what it did, the best jobs, the failures, the time that
/// packing saved, and what to type next.
class FinalSummary {
 public:
  FinalSummary(std::string name, std::filesystem::path directory);

  /// Only once the record is synced, since a job that it names counts as reported.
  void sum_up(const LiveStatus& progress, const Backlog& backlog, const record::Record& record);

  std::string text(bool is_interrupted, double seconds) const;

 private:
  std::string name_;
  std::filesystem::path directory_;
  std::string counts_ = "stopped";
  std::string details_;
};

/// An estimate of how much longer the latest launch would have taken with one job at a time on each
/// GPU. While N jobs share a GPU, they count at the gain last measured or predicted for N there.
double seconds_saved_by_packing(const record::Record& record);

}  // namespace packrun::views
