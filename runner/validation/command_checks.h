#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/manifest/yaml/frozen.h"
#include "runner/protocol/messages.h"
#include "runner/record/inputs.h"

namespace packrun {

/// What can be found of a command without running it. No worker takes part.
class CommandChecks {
 public:
  struct Findings {
    const Inspection* inspection = nullptr;    ///< which stays where it is
    std::map<std::string, std::string> files;  ///< as InputsDefined::paths
  };

  CommandChecks(std::filesystem::path manifest, Lookups lookups, Purpose purpose);

  Findings check(const Job& job);

  /// As kind_key(). The jobs of an entry are one kind whatever they sweep, or each would first run
  /// alone.
  const std::string& kind_key(const Job& job, const Findings& findings,
                              record::InputScanner& scanner);

 private:
  void check_program(const Job& job, const std::vector<std::string>& words,
                     std::vector<SettingIssue>& issues);
  /// Its path, or empty if it is no file. The first answer stands, whatever jobs write later.
  const std::string& file_named(const std::string& word);

  std::filesystem::path manifest_;
  Lookups lookups_;
  Purpose purpose_;
  std::unordered_map<std::string, std::string> files_;
  std::map<std::string, bool> programs_;
  std::map<std::string, Inspection> inspections_;  ///< by their messages
  std::map<std::string, std::string> kind_keys_;   ///< by entry and command
};

}  // namespace packrun
