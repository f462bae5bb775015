#include "runner/worker/device/errors.h"

#include <c10/util/Exception.h>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {

bool is_out_of_memory(const std::exception& error) {
  // By its text, because a plugin's exception loses its type at the C boundary.
  const std::string message = message_of(error);
  return message.find("out of memory") != std::string::npos ||
         message.find("_ALLOC_FAILED") != std::string::npos ||
         message.find("can't allocate memory") != std::string::npos ||
         message.find("std::bad_alloc") != std::string::npos;
}

std::string message_of(const std::exception& error) {
  if (const auto* torch_error = dynamic_cast<const c10::Error*>(&error)) {
    return torch_error->what_without_backtrace();
  }
  const auto* setting = dynamic_cast<const SettingError*>(&error);
  return setting != nullptr && !setting->suggestion().empty()
             ? c10::str(error.what(), "; ", setting->suggestion())
             : error.what();
}

}  // namespace packrun::worker
