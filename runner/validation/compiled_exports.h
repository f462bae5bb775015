#pragma once

#include "runner/validation/checked_manifest.h"

namespace packrun {

/// Makes the workers Python's if an export is to be compiled, though the manifest names no Python.
/// Where there is none, that is an error under `compile: always`, and otherwise a warning.
void find_python_for_exports(CheckedManifest& checked, ValidationClient& client);

}  // namespace packrun
