// The manifest's format for editors, made from the tables that validation reads.
#pragma once

#include <map>
#include <string>

#include "runner/job/plugin_description.h"

namespace packrun {

/// A JSON Schema (draft 7) that knows the parameters of `plugins`, which are by name, and lets any
/// other plugin have any. It judges each key alone: rules across keys are left to validation.
std::string manifest_json_schema(const std::map<std::string, PluginDescription>& plugins);

}  // namespace packrun
