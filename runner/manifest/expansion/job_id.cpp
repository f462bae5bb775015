#include "runner/manifest/expansion/job_id.h"

#include "runner/support/hash.h"

namespace packrun::manifest {

std::string job_id(const Settings& settings, const ApplicableKeys& schema) {
  std::string json = "{";
  for (const auto& [name, value] : settings.own()) {
    const JobKey* key = schema.find(name);  // null for those that name a parent
    if (!value.is_none() &&
        (key == nullptr || (key->in_id && value != key->parameter.default_value))) {
      json.append(json.size() > 1 ? ",\"" : "\"").append(name).append("\":");
      json.append(canonical_json(value));
    }
  }
  return stable_hash(json + "}");
}

}  // namespace packrun::manifest
