// Telling whether a job's stored results are of the inputs that it has now.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "runner/job/run_directory.h"
#include "runner/record/inputs.h"
#include "runner/record/record.h"

namespace packrun::record {

struct Identity {
  std::string inputs;
  std::string sampled_inputs;  ///< the record's older digest of the same contents, if it has one
  /// How these inputs differ from those of the job's finished result, each as a clause.
  std::set<std::string> changes;
  bool has_earlier_result = false;  ///< a superseded one, of these inputs
  const std::set<std::string>* paths = nullptr;
  bool trained_on_test = false;
};

/// Changes nothing in the record or the directory.
class Identifier {
 public:
  /// The record and the scanner must outlive it.
  Identifier(const Record& record, InputScanner& scanner, const RunDirectory& directory)
      : record_(&record),
        scanner_(&scanner),
        directory_(directory),
        checkpointed_(directory.checkpointed_jobs()) {}

  /// A job's parent must come before it. Returns what stands behind the job's Identity::inputs.
  InputsDefined identify(const Job& job);

  const Identity& of(const std::string& id) const { return identities_.at(id); }

 private:
  struct Sample {
    std::string fingerprint;
    bool is_whole = false;
    double modified = 0;
  };

  const std::set<std::string>& made_files();
  bool is_unchanged(const std::string& path, const std::string& fingerprint, double time);
  std::string find_sampled(const JobRecord& known, const InputsDefined& now,
                           const Identity& parent);
  std::set<std::string> changes_since(const InputsDefined& then, double time,
                                      const InputsDefined& now, const Identity& parent);
  std::set<std::string> changes_since(const Result& result, const InputsDefined& now,
                                      const Identity& parent);

  const Record* record_;
  InputScanner* scanner_;
  RunDirectory directory_;
  std::set<std::string> checkpointed_;
  std::optional<std::set<std::string>> made_files_;
  std::unordered_map<std::string, Sample> samples_;  ///< by path
  std::unordered_map<std::string, Identity> identities_;
  std::set<std::set<std::string>> path_sets_;
};

}  // namespace packrun::record
