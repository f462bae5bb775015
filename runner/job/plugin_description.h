#pragma once

#include <limits>
#include <string>
#include <vector>

#include "runner/job/value.h"

namespace packrun {

enum class PluginKind { model, dataset };

inline const char* name_of(PluginKind kind) {
  return kind == PluginKind::model ? "model" : "dataset";
}

enum class ValueType { boolean, integer, real, text, path };

/// The declaration of one setting, by a plugin or by packrun itself.
struct Parameter {
  std::string name;  ///< dots nest: "train.x" is written {train: {x: ...}}
  std::string help;
  ValueType type = ValueType::text;  ///< of each item, for a list
  bool is_list = false;
  bool required = false;
  Value default_value;                                        ///< none if there is no default
  std::vector<std::string> choices;                           ///< empty allows any text
  double minimum = -std::numeric_limits<double>::infinity();  ///< both ends are allowed
  double maximum = std::numeric_limits<double>::infinity();
  std::string text_if_set;  ///< the full name of a parameter which, when set, makes this path text
};

struct PluginDescription {
  PluginKind kind = PluginKind::model;
  std::string help;
  std::vector<Parameter> parameters;
  std::string error;  ///< why the file cannot be used; if set, the rest means nothing
};

}  // namespace packrun
