#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace packrun::worker {

/// A fault that lies with one of a job's settings. Validation shows it at that setting's line.
class SettingError : public std::runtime_error {
 public:
  SettingError(std::string key, const std::string& message, std::string suggestion = "")
      : std::runtime_error(message), key_(std::move(key)), suggestion_(std::move(suggestion)) {}

  const std::string& key() const { return key_; }
  const std::string& suggestion() const { return suggestion_; }

 private:
  std::string key_;
  std::string suggestion_;
};

}  // namespace packrun::worker
