// Journals of packrun 0.1.0 name inputs by fingerprints that only sample large files.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runner/record/events.h"

namespace packrun::record {

/// Such a journal does not say which digest an unfinished job had, but its checkpoint does. Empty
/// if that cannot be read.
std::string inputs_of_checkpoint(const std::filesystem::path& file);

/// Reads each file's samples once.
class SampledInputs {
 public:
  /// Whether the file is surely the one that had that fingerprint at that time. Where samples left
  /// some of it out, it must also not have been modified since.
  bool is_unchanged(const std::string& path, const std::string& fingerprint, double time);

  /// Whether those inputs were made from that digest of the parent's, or from none.
  static bool descends_from(const InputsDefined& sampled, const std::string& parents_inputs);

 private:
  struct Sample {
    std::string fingerprint;
    bool is_whole = false;
    double modified = 0;
  };

  std::map<std::string, Sample> by_path_;
};

}  // namespace packrun::record
