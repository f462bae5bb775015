// Inspections of jobs with large inputs, kept so that starting again need not read every sample.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "runner/protocol/messages.h"
#include "runner/record/file_versions.h"

namespace packrun {

/// An inspection holds for the same settings, for as long as no file that it read, and no program
/// that took part, is touched. One that found an error is not kept.
class InspectionCache {
 public:
  Inspection find_or(const Inspect& question, const std::function<Inspection()>& inspect);

 private:
  const record::FileStamp& stamp(const std::string& path);
  /// Of the files that no setting names. Their sizes are added to `bytes`.
  std::string further_stamps(const Inspection& inspection, uintmax_t& bytes);
  std::optional<Inspection> load(const std::filesystem::path& file);

  std::map<std::string, record::FileStamp> stamps_;
};

}  // namespace packrun
