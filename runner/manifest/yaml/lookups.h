#pragma once

#include <map>
#include <string>
#include <vector>

#include "runner/job/value.h"

namespace packrun {

/// What reading a manifest found outside it. An entry that is there already is not looked up again.
struct Lookups {
  std::map<std::string, std::string> variables;
  std::map<std::string, std::vector<Path>> matches;  ///< by the glob as it is written
};

}  // namespace packrun
