// What the exporter's notes on a graph tell of the Python code that it came from.
#pragma once

#include "plugins/models/exported/json.h"
#include "plugins/models/exported/program.h"

namespace packrun::exported {

/// `model` is the archive's models/model.json.
Origin read_origin(const Json& model);

}  // namespace packrun::exported
