// Keeping the weights, predictions and state of every finished result.
//
// A job's present result has its files under the job's id. Before anything may replace them, they
// get a second name in RunDirectory::superseded(). Where that exists it is the one to trust, so a
// crash at any point loses nothing.
#pragma once

#include "runner/job/run_directory.h"
#include "runner/record/file_versions.h"
#include "runner/record/record.h"

namespace packrun::record {

class SavedFiles {
 public:
  /// `versions` must outlive it.
  SavedFiles(RunDirectory directory, FileVersions& versions)
      : directory_(std::move(directory)),
        versions_(&versions),
        has_second_names_(std::filesystem::exists(directory_.superseded().root)) {}

  /// Whether the result comes without files that the job now asks for, or with
  /// damaged ones.
  bool lacks_something(const Job& job, const Result& result) const;

  /// Gives the result's sound files their second name.
  void keep(const std::string& id, const Result& result);

  /// For a result that a later one has repeated.
  void release(const std::string& id, const Result& result) const;

  /// Removes the files under the id, once the journal says that they are of other inputs.
  void clear(const std::string& id) const;

  /// Leaves under the job's id the files of its present result and, once it has had others, no
  /// more. The journal must have been synced if that result has just come back.
  void arrange(const JobRecord& job) const;

  /// Removes the folders of second names if they are empty.
  void tidy() const;

 private:
  bool is_sound(const std::filesystem::path& file, const std::string& checksum) const;

  RunDirectory directory_;
  FileVersions* versions_;
  bool has_second_names_;
};

}  // namespace packrun::record
