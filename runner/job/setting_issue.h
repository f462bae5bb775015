#pragma once

#include <string>
#include <utility>

namespace packrun {

/// What a worker finds out about a job's model, data or weights.
struct SettingIssue {
  enum class Kind {
    remark,           ///< something wrong or doubtful, for the user to read
    file_read,        ///< `message` is the path of an input that no setting names
    correction,       ///< `message` names a fault that an earlier version had with this job
    trained_on_test,  ///< a remark that `test` is training data, which the job's row then says too
  };

  // These two are not shown, but become part of the identity of the job's result.
  static SettingIssue file_read(std::string key, std::string path) {
    return {false, std::move(key), std::move(path), "", Kind::file_read};
  }
  static SettingIssue correction(std::string key, std::string fault) {
    return {false, std::move(key), std::move(fault), "", Kind::correction};
  }

  bool is_error = true;
  std::string key;  ///< the setting to blame
  std::string message;
  std::string suggestion;
  Kind kind = Kind::remark;
};

}  // namespace packrun
