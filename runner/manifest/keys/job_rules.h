// Rules that take more than one key, or more than a type, to state.
#pragma once

#include <string>
#include <vector>

#include "runner/job/settings.h"
#include "runner/manifest/keys/applicable_keys.h"

namespace packrun::manifest {

struct BrokenRule {
  std::vector<std::string> keys;  ///< those it depends on; it is shown at the first
  std::string message;
  std::string suggestion;
};

std::vector<BrokenRule> broken_rules(const Settings& settings, const ApplicableKeys& schema);

}  // namespace packrun::manifest
