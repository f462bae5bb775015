#include "runner/results/job_columns.h"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include "runner/job/job_keys.h"

namespace packrun::results {
namespace {

struct Fact {
  std::string_view name;
  Kind kind;
  bool is_promised = true;
};

constexpr auto kFacts = std::to_array<Fact>({
    {"id", Kind::text},
    {"name", Kind::text},
    {"task", Kind::text},
    {"state", Kind::text},
    {"error", Kind::text},
    {"attempts", Kind::integer},
    {"host", Kind::text},
    {"rank", Kind::integer},
    {"device_used", Kind::text},
    {"fused", Kind::boolean},
    {"seconds", Kind::real},
    {"steps_done", Kind::integer},
    {"max_co_runners", Kind::integer},
    {"inputs", Kind::text},
    {"start_time", Kind::real, false},
    {"end_time", Kind::real, false},
    {"current", Kind::boolean},
    {"failure", Kind::text},
    {"captured", Kind::boolean},
    {"compiled", Kind::boolean},
    {kTrainedOnTest, Kind::boolean, false},
    {"stored_as", Kind::text, false},
    {"run", Kind::text, false},
    {"job", Kind::text, false},
    {"epoch", Kind::integer, false},
    {"step", Kind::integer, false},
});

constexpr std::array<std::string_view, 3> kSplitPrefixes{"train_", "val_", "test_"};

size_t fact_index(std::string_view column) {
  return std::ranges::find(kFacts, column, &Fact::name) - kFacts.begin();
}

size_t split_index(std::string_view column) {
  const auto starts_column = [&](std::string_view prefix) { return column.starts_with(prefix); };
  return std::ranges::find_if(kSplitPrefixes, starts_column) - kSplitPrefixes.begin();
}

bool starts_settings(std::string_view word) {
  static const auto words = [] {
    std::set<std::string, std::less<>> found{"after",  "env",    "from", "params",
                                             "parent", "search", "tags", "winner"};
    for (const JobKey& key : job_keys()) {
      found.insert(key.parameter.name.substr(0, key.parameter.name.find('.')));
    }
    return found;
  }();
  return words.contains(word);
}

}  // namespace

Role role_of(std::string_view column) {
  if (fact_index(column) < kFacts.size()) {
    return Role::fact;
  }
  const bool is_setting = split_index(column) == kSplitPrefixes.size() &&
                          starts_settings(column.substr(0, column.find('.')));
  return is_setting ? Role::setting : Role::metric;
}

Role role_of(const Column& column) {
  const Role role = role_of(column.name());
  const JobKey* key = role == Role::setting ? find_job_key(column.name()) : nullptr;
  return key != nullptr && key->syntax != Syntax::label && key->parameter.type == ValueType::text &&
                 column.kind() == Kind::real
             ? Role::metric
             : role;
}

Table empty_job_table() {
  Table jobs;
  for (const Fact& fact : kFacts) {
    if (fact.is_promised) {
      jobs.column(fact.name, fact.kind);
    }
  }
  return jobs;
}

std::vector<std::string> metric_columns(const Table& jobs) {
  std::vector<std::string> names = ordered_job_columns(jobs);
  std::erase_if(names, [&](const std::string& name) {
    return role_of(jobs.at(name)) != Role::metric || !jobs.at(name).is_numeric() ||
           !jobs.at(name).has_values();
  });
  return names;
}

std::vector<std::string> ordered_job_columns(const Table& jobs) {
  std::vector<std::string> names = jobs.column_names();
  std::ranges::sort(names, {}, [&](std::string_view name) {
    return std::tuple(role_of(jobs.at(name)), fact_index(name), split_index(name), name);
  });
  return names;
}

}  // namespace packrun::results
