#pragma once

#include <string>

#include "runner/manifest/entries/assignment.h"
#include "runner/manifest/keys/applicable_keys.h"

namespace packrun::manifest {

struct Rejection {
  ManifestError error;
  std::string subject;  ///< the part of the key that is wrong
  std::string meant;    ///< the key that it was probably meant to set; may be that same part
};

/// Says why `schema` has no place for an assignment.
Rejection reject(const Assignment& assignment, const ApplicableKeys& schema);

/// Whether some job could have keys nested in `group`.
bool is_group(std::string_view group, const ApplicableKeys& schema);

}  // namespace packrun::manifest
