#include "runner/manifest/entries/from_best.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/manifest/entries/assignment.h"
#include "runner/manifest/keys/structure_keys.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

std::vector<Best::Key> read_averaged_keys(const NodePtr& node) {
  std::vector<Best::Key> keys;
  for (const NodePtr& item : items_of(node)) {
    const std::string& name = read_text(*item, "from.mean_over");
    if (std::ranges::count(keys, name, &Best::Key::name) == 0) {
      keys.push_back({name, item->place});
    }
  }
  if (keys.empty()) {
    throw wrong_value(*node, "from.mean_over", "a list of at least one key",
                      "leave it out to take the single best job");
  }
  std::ranges::sort(keys, {}, &Best::Key::name);
  return keys;
}

}  // namespace

void check_direction(const Node& metric_node) {
  const auto [metric, better] = parse_metric_goal(metric_node.text);
  if (!better) {
    throw ManifestError{metric_node.place,
                        "it is not clear whether " + in_quotes(metric) + " should rise or fall",
                        suggest(metric, {"val_loss", "val_accuracy", "val_rmse"},
                                fmt::format("write \"max:{0}\" or \"min:{0}\"", metric))};
  }
}

void check_ranked_metric(const Best& best, bool is_of_commands) {
  const Node node{Kind::scalar, best.place, best.text};
  const std::string metric = parse_metric_goal(best.text).metric;
  if (!is_of_commands && !names_its_split(metric)) {
    throw wrong_value(
        node, "from.best", "a metric of val, test or train",
        suggest(metric, {"val_loss", "val_accuracy"}, did_you_mean(likely_column(metric))));
  }
  check_direction(node);
}

std::vector<std::string> read_across(const NodePtr& node, std::string_view key) {
  std::vector<std::string> keys;
  for (const NodePtr& item : items_of(node)) {
    if (!keys.emplace_back(read_text(*item, key)).starts_with("dataset.")) {
      throw wrong_value(*item, key, "keys of the data set, such as dataset.window",
                        "jobs may differ in the model's and the optimizer's keys without it");
    }
  }
  return keys;
}

bool Best::Key::covers(std::string_view key) const {
  return key == name || is_within(key, name);
}

bool Best::averages(std::string_view key) const {
  return std::ranges::any_of(mean_over, [&](const Key& each) { return each.covers(key); });
}

std::optional<Best> read_best(const Node& from, DiagnosticSink& sink) {
  const auto is_plain = [](const Member& member) {
    return member.key == "job" || member.key == "resume" || is_free_key(member.key);
  };
  if (from.find("resume") != nullptr && std::ranges::all_of(from.members, is_plain)) {
    return std::nullopt;
  }
  Best best{.place = from.place};
  const Names known = names_of(kFromHeadings);
  for (const Member& member : from.members) {
    best.has_errors |= !sink.attempt([&] {
      if (member.key == "best") {
        best.text = read_text(*member.value, "from.best");
        best.place = member.value->place;
      } else if (member.key == "mean_over") {
        best.mean_over = read_averaged_keys(member.value);
      } else if (member.key == "across") {
        best.across = read_across(member.value, "from.across");
      } else if (!is_plain(member)) {
        throw ManifestError{member.place, "unknown key " + in_quotes("from." + member.key),
                            suggest(member.key, known, "its keys are " + listed(known, "and"))};
      }
    });
  }
  for (const std::string key : {"job", "best"}) {
    if (!best.has_errors && from.find(key) == nullptr) {
      sink.error({from.place, in_quotes("from." + key) + " is missing",
                  "write from: {job: NAME, best: METRIC}, or from: NAME for all of its jobs"});
      best.has_errors = true;
    }
  }
  return best;
}

bool read_resume(const Node& from, DiagnosticSink& sink) {
  const Member* resume = from.find("resume");
  if (resume == nullptr) {
    return false;
  }
  const std::optional<bool> resumes = parse_boolean(resume->value->text);
  if (!resumes) {
    sink.error(wrong_value(*resume->value, "from.resume", "true or false"));
  } else if (*resumes && from.find("mean_over") != nullptr) {
    sink.error({resume->place, "with 'mean_over' several jobs win, so there is none to resume",
                "remove 'resume' to train afresh, or 'mean_over' to resume the single best job"});
    return false;
  }
  return resumes.value_or(false);
}

bool is_left_to_winner(std::string_view key, const Best& best) {
  // A refit has more data than its candidates, and often more epochs.
  return key != "timeout" && !best.averages(key);
}

}  // namespace packrun::manifest
