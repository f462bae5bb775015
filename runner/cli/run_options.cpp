#include "runner/cli/run_options.h"

namespace packrun::cli {

std::vector<Option> RunOptions::options() {
  return {
      manifest_argument(&manifest),
      overrides_argument(&overrides),
      {"--output DIR", &output, "The run directory; runs/NAME by default"},
      {"--device auto|cpu|cuda|any", &device, "Where every job runs"},
      policy_option(&policy),
      {"--rerun", &rerun, "Run finished jobs again"},
      {"--retry-failed", &retry_failed, "Run failed jobs again"},
  };
}

std::vector<std::string> RunOptions::all_overrides() const {
  std::vector<std::string> all = overrides;
  if (device) {
    all.push_back("device=" + *device);
  }
  return all;
}

std::vector<std::string> arguments_for(RunOptions options) {
  std::vector<std::string> words{(options.manifest.starts_with('-') ? "./" : "") +
                                 options.manifest};
  words.insert(words.end(), options.overrides.begin(), options.overrides.end());
  for (const Option& option : options.options()) {
    if (!option.is_named()) {
      continue;
    }
    if (option.value().empty()) {
      words.insert(words.end(), *std::get<bool*>(option.target) ? 1 : 0, option.name());
    } else if (const auto& value = *std::get<std::optional<std::string>*>(option.target)) {
      words.push_back(option.name() + '=' + *value);
    }
  }
  return words;
}

}  // namespace packrun::cli
