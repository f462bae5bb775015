#include "runner/cli/run_options.h"

#include <fmt/format.h>

#include <sstream>

#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"

namespace packrun::cli {

std::vector<Option> RunOptions::options() {
  return {
      manifest_argument(&manifest),
      overrides_argument(&overrides),
      {"--output DIR", &output, "The run directory; runs/NAME by default"},
      {"--device auto|cpu|cuda|any", &device, "Where every job runs"},
      policy_option(&policy),
      {"--share I/N", &share, "Run only share I of N, counted from 0, beside the others"},
      {"--max-rounds N", &max_rounds, "How often a Slurm job may start; 100 by default",
       Option::Range{1, 1e6}},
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

std::optional<Share> RunOptions::parsed_share() const {
  if (!share) {
    return std::nullopt;
  }
  Share parsed{.token = text_variable(kSplitVariable)};
  std::istringstream text(*share);
  char slash = 0;
  if (!(text >> parsed.index >> slash >> parsed.count) || !text.eof() || slash != '/' ||
      parsed.index < 0 || parsed.index >= parsed.count || parsed.count > kMostShares) {
    throw SetupError(printable(
        fmt::format("--share takes I/N, with I from 0 to N - 1 and N at most {}, not '{}'",
                    kMostShares, *share)));
  }
  return parsed;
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
    } else if (const auto* number = std::get_if<std::optional<int64_t>*>(&option.target)) {
      if (const std::optional<int64_t> given = **number) {
        words.push_back(fmt::format("{}={}", option.name(), *given));
      }
    } else if (const auto& value = *std::get<std::optional<std::string>*>(option.target)) {
      words.push_back(option.name() + '=' + *value);
    }
  }
  return words;
}

}  // namespace packrun::cli
