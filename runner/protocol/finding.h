#pragma once

#include <string>

namespace packrun {

/// Something wrong, or doubtful, about a job's model, data or weights.
struct Finding {
  bool is_error = true;
  std::string key;  ///< the setting to blame
  std::string message;
  std::string suggestion;
};

}  // namespace packrun
