// What a job's result depends on, beside the settings in its id.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/record/events.h"
#include "runner/record/file_versions.h"

namespace packrun::record {

/// Among the keys of InputsDefined::rules, that of the digest of the parent's inputs.
inline constexpr const char* kParentRule = "parent";

/// Starts the key of a file that is an input only because a command's words name it.
inline constexpr const char* kNamedFilePrefix = "command:";

/// The resolved path of each file in the settings, by key; for one in a list, "KEY[INDEX]".
std::map<std::string, std::string> input_files(const Settings& settings);

class InputScanner {
 public:
  /// To be called before a worker opens the files.
  void watch(const Settings& settings);

  /// Takes the further files and the corrections among what a worker has found of the job.
  void learn(const std::string& job_id, const std::vector<SettingIssue>& issues);

  /// As learn() was told.
  bool is_trained_on_test(const std::string& job_id) const;

  /// Takes a command's files, by key.
  void learn_files(const std::string& job_id, std::map<std::string, std::string> files);

  /// `left_out` are keys of learn_files(). A job that starts from its parent's weights depends on
  /// what that one read, too.
  InputsDefined scan(const Job& job, const std::string& parents_inputs,
                     const std::set<std::string>& left_out = {});

  FileVersions& files() { return files_; }

 private:
  FileVersions files_;
  std::unordered_map<std::string, std::vector<SettingIssue>> issues_;
  std::unordered_map<std::string, std::map<std::string, std::string>> commands_files_;
};

}  // namespace packrun::record
