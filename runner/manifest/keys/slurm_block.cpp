#include "runner/manifest/keys/slurm_block.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <sstream>

#include "runner/manifest/keys/values.h"
#include "runner/support/text/spelling.h"

namespace packrun::manifest {
namespace {

enum class Takes { nothing, text_if_any, count, time, signal, file, text };

const std::map<std::string, Takes>& known_options() {
  static const auto options = [] {
    std::map<std::string, Takes> all;
    const auto add = [&](Takes takes, const char* names) {
      std::istringstream words(names);
      std::for_each(std::istream_iterator<std::string>(words), {},
                    [&](const std::string& name) { all[name] = takes; });
    };
    add(Takes::nothing,
        "contiguous hold ignore-pbs no-requeue overcommit oversubscribe reboot requeue spread-job "
        "stepmgr use-min-nodes");
    add(Takes::text_if_any, "exclusive get-user-env nice no-kill oom-kill-step propagate");
    add(Takes::count,
        "cpus-per-gpu cpus-per-task mincpus ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node "
        "ntasks-per-socket");
    add(Takes::time, "time time-min");
    add(Takes::signal, "signal");
    add(Takes::file, "error output");
    add(Takes::text,
        "account acctg-freq batch bb bbf begin cluster-constraint clusters comment constraint "
        "container container-id core-spec cores-per-socket cpu-freq deadline delay-boot dependency "
        "distribution exclude export export-file extra extra-node-info gid gpu-bind gpu-freq gpus "
        "gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name "
        "kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu "
        "mem-per-gpu network nodefile nodelist nodes open-mode partition power prefer priority "
        "profile qos reservation segment sockets-per-node switches thread-spec threads-per-core "
        "tmp tres-bind tres-per-task uid wait-all-nodes wckey");
    return all;
  }();
  return options;
}

bool matches(const char* pattern, const std::string& text) {
  return ::fnmatch(pattern, text.c_str(), FNM_EXTMATCH) == 0;
}

/// A list is joined with commas, as sbatch takes one.
std::string joined_text(const Node& node, const std::string& key) {
  std::string text;
  for (const NodePtr& item : node.items) {
    text += (text.empty() ? "" : ",") + read_text(*item, key);
  }
  text = text.empty() ? read_text(node, key) : text;
  // A block scalar ends with a line break that nobody means.
  return text.erase(text.find_last_not_of('\n') + 1);
}

std::string read_file_pattern(const Node& node, const std::string& key, const PathResolver& paths) {
  const std::string path = paths.resolve(read_text(node, key), node.place);
  // The user meant the % that they wrote, but none in the name of the manifest's folder.
  const std::string folder = (paths.resolve(".", node.place) / "").parent_path();
  return path.starts_with(folder + '/')
             ? sbatch_file_pattern(folder, path.substr(folder.size() + 1))
             : path;
}

/// None for an option that is switched off.
std::optional<std::string> read_option(const Node& node, const std::string& key, Takes takes,
                                       const PathResolver& paths) {
  if (node.kind == Kind::null) {
    return std::nullopt;
  }
  if (takes == Takes::nothing || takes == Takes::text_if_any) {
    if (const std::optional<bool> is_on =
            node.kind == Kind::missing ? true : parse_boolean(node.text)) {
      return *is_on ? std::optional<std::string>("") : std::nullopt;
    }
  }
  std::string text = joined_text(node, key);
  if (text.find("${") != std::string::npos && paths.purpose() != Purpose::submission) {
    return std::nullopt;  // where nothing is submitted, the variable need not be set
  }
  // These are of the shell that submits, and none is frozen for the job.
  Lookups unkept;
  text = PathResolver(".", unkept).expand_variables(text, node.place);
  const auto require = [&](bool holds, const char* expected, const char* advice) {
    if (!holds) {
      throw wrong_value(node, key, expected, advice);
    }
  };
  require(takes != Takes::nothing, "true or false", "");
  if (takes == Takes::time) {
    const std::optional<std::string> time = sbatch_time(text);
    require(time.has_value(), "a time", "write such as 4h, 1h 30m, 04:00:00 or DAYS-HOURS");
    return time;
  }
  require(takes != Takes::signal || is_warning_signal(text), "B:USR1@SECONDS",
          "USR1 is the signal on which a run saves its jobs and is requeued");
  if (takes == Takes::count) {
    const int64_t count = parse_integer(text).value_or(0);
    require(count > 0, "a whole number of at least 1", "");
    return std::to_string(count);
  }
  return takes == Takes::file ? read_file_pattern(node, key, paths) : text;
}

/// `is_literal` if it was written with its dashes, which says that it is no typing mistake.
Takes look_up(const std::string& name, bool is_literal, Place place) {
  const std::string key = in_quotes("slurm." + name);
  if (const char* reason = why_sbatch_option_is_refused(name)) {
    throw ManifestError{place, key + " cannot be used", reason};
  }
  if (const auto known = known_options().find(name); known != known_options().end()) {
    return known->second;
  }
  const bool is_name = matches("[a-z]+([-_a-z0-9])", name);
  if (is_literal && is_name) {
    return Takes::text_if_any;
  }
  const auto meant = nearest_word(name, sbatch_option_names());
  throw ManifestError{place, "unknown key " + key,
                      is_name ? (meant ? did_you_mean(*meant) + " Or, " : "") +
                                    "if your site adds this option to sbatch, write --" + name
                              : "use sbatch's long names, such as cpus-per-task"};
}

}  // namespace

const char* why_sbatch_option_is_refused(const std::string& name) {
  if (name == "array") {
    return "every task of an array would run the same jobs; `packrun submit --array N` splits them";
  }
  if (name == "chdir" || name == "wrap") {
    return "packrun writes the script, which starts in the folder that it was submitted from";
  }
  const Names own{"help", "parsable", "quiet", "test-only", "usage", "verbose", "version", "wait"};
  return std::ranges::count(own, name) > 0
             ? "it is about sbatch and not about the job; see packrun submit --help"
             : nullptr;
}

bool is_warning_signal(const std::string& text) {
  return matches("?(+([BR]):)?(SIG)USR1?(@+([0-9]))", text);
}

bool sbatch_option_needs_value(const std::string& name) {
  const auto known = known_options().find(name);
  return known != known_options().end() && known->second != Takes::nothing &&
         known->second != Takes::text_if_any;
}

std::optional<std::string> sbatch_time(const std::string& text) {
  if (sbatch_seconds(text)) {
    return text;
  }
  // Only with a unit, since a bare number is minutes to Slurm.
  constexpr double kLongest = 1e9;
  const double seconds = parse_real(text) ? 0 : parse_seconds(text).value_or(0);
  if (seconds <= 0 || seconds > kLongest) {
    return std::nullopt;
  }
  const auto whole = static_cast<int64_t>(std::ceil(seconds));
  return fmt::format("{:02}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

Names sbatch_option_names() {
  Names names;
  for (const auto& option : known_options()) {
    names.push_back(option.first);
  }
  return names;
}

SbatchOptions read_slurm_block(const Node& node, const PathResolver& paths, DiagnosticSink& sink) {
  if (node.kind != Kind::mapping) {
    throw wrong_value(node, "slurm", "a mapping of sbatch's options",
                      "write slurm: {partition: NAME, gpus: 1, time: 04:00:00}");
  }
  SbatchOptions options;
  std::map<std::string, Place> places;
  for (const Member& member : node.members) {
    if (member.key.starts_with("x-")) {
      continue;
    }
    const bool is_literal = member.key.starts_with("--");
    std::string name = member.key.substr(is_literal ? 2 : 0);
    if (!is_literal) {
      std::ranges::replace(name, '_', '-');
    }
    sink.attempt([&] {
      if (const auto [first, is_new] = places.try_emplace(name, member.place); !is_new) {
        throw given_twice("slurm." + name, first->second, member.place);
      }
      const Takes takes = look_up(name, is_literal, member.place);
      if (const auto value = read_option(*member.value, "slurm." + name, takes, paths)) {
        options[name] = *value;
      } else if (name == "requeue" && member.value->kind != Kind::null) {
        options["no-requeue"] = "";
      }
    });
  }
  return options;
}

}  // namespace packrun::manifest
