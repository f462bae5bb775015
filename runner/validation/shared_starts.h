#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "runner/protocol/messages.h"

namespace packrun {

/// Finds seeds that start from the same weights, so that their spread would be too small.
class SharedStarts {
 public:
  /// An error if the job's first weights do not follow its seed, and an earlier job has them with
  /// another seed: one of its own entry, or of any entry that repeats the same experiment.
  std::optional<SettingIssue> add(const Job& job, const Inspection& inspection);

 private:
  std::unordered_map<std::string, int64_t> seed_by_start_;
};

/// Equal for jobs with the same `model`.
std::string spell_model(const Settings& settings);

}  // namespace packrun
