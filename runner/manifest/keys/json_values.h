// The JSON Schema of what one key takes. An editor's YAML parser has given the text a type before
// the schema sees it, so each also allows the other types as which a good value may arrive.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "runner/job/job_keys.h"

namespace packrun::manifest {

using Json = nlohmann::json;

/// Without repeats.
Json any_of(const std::vector<Json>& ways);
Json one_or_list(const Json& item);

Json text_schema();
/// `type` is integer or real.
Json number_schema(ValueType type);
Json value_schema(const JobKey& key);

/// What an editor shows for the key that has these rows. Empty if there are none.
std::string help_on(const std::vector<JobKey>& rows);

}  // namespace packrun::manifest
