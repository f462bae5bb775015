#include "runner/worker/device/errors.h"

#include <c10/util/Exception.h>

#include <string_view>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

constexpr std::string_view kNotDeterministic = " does not have a deterministic implementation";

}  // namespace

bool is_out_of_memory(const std::exception& error) {
  // By its text, because a plugin's exception loses its type at the C boundary.
  const std::string message = message_of(error);
  return message.find("out of memory") != std::string::npos ||
         message.find("_ALLOC_FAILED") != std::string::npos ||
         message.find("can't allocate memory") != std::string::npos ||
         message.find("std::bad_alloc") != std::string::npos;
}

bool lacks_deterministic_kernel(const std::exception& error) {
  return std::string_view(error.what()).find(kNotDeterministic) != std::string_view::npos;
}

std::string message_of(const std::exception& error) {
  if (lacks_deterministic_kernel(error)) {
    // LibTorch goes on to advise a call in Python.
    const std::string_view text = error.what();
    return c10::str(text.substr(0, text.find(kNotDeterministic)),
                    " has no kernel that repeats exactly: to allow it, set `deterministic: false`");
  }
  if (const auto* torch_error = dynamic_cast<const c10::Error*>(&error)) {
    return torch_error->what_without_backtrace();
  }
  const auto* setting = dynamic_cast<const SettingError*>(&error);
  return setting != nullptr && !setting->suggestion().empty()
             ? c10::str(error.what(), "; ", setting->suggestion())
             : error.what();
}

}  // namespace packrun::worker
