#pragma once

#include <map>
#include <set>
#include <string>

#include "runner/job/job.h"

namespace packrun::views {

/// Names jobs by their entry and the settings that tell them apart, as in "fit seed=3".
class JobLabels {
 public:
  /// The job must outlive the later calls of add().
  void add(const Job& job);

  /// Not yet made printable.
  std::string operator()(const Job& job) const;

 private:
  struct Entry {
    const Settings* first;
    std::set<std::string> varying_keys;
    std::set<const Settings::Entries*> bases;  ///< already compared
  };

  std::map<std::string, Entry> entries_;
};

}  // namespace packrun::views
