#pragma once

#include <string>

#include "runner/job/sharing_keys.h"
#include "runner/protocol/messages.h"
#include "runner/record/inputs.h"

namespace packrun {

/// A text that names a job's kind in every run, until its model's plugin or files change.
inline std::string kind_key(const Settings& settings, const Inspection& inspection,
                            record::InputScanner& scanner) {
  std::string key = computation_key(settings) + inspection.data_shape + ";files=";
  for (const auto& [name, path] : record::input_files(Settings(settings.flatten("model.")))) {
    key += scanner.files().present_hash(path);
  }
  return key;
}

}  // namespace packrun
