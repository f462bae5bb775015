// What becomes of a Python object's arguments when the layers of a manifest name several objects.
#pragma once

#include "runner/job/settings.h"
#include "runner/manifest/entries/assignment.h"

namespace packrun::manifest {

/// An object that replaces a weaker one, of Python or not, discards the keys that were written in
/// one mapping with that one's name. A value and a mapping in one place replace each other too.
void choose_objects(Stack& stack);

/// Sets kKeyOrder for those mappings among the arguments that need it.
void note_key_orders(const Stack& stack, Settings& settings);

}  // namespace packrun::manifest
