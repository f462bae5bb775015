#pragma once

#include <iostream>

#include "runner/support/text/json.h"

namespace packrun::cli {

/// Text that is not UTF-8, as a plugin's or a file name may be, is repaired. An indent of -1 gives
/// one line.
inline void print_json(const Json& json, int indent = 2) {
  std::cout << json.dump(indent, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace packrun::cli
