#include "runner/results/job_columns.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace packrun::results {
namespace {

struct Fact {
  std::string_view name;
  Kind kind;
  bool is_promised = true;
};

constexpr std::array<Fact, 21> kFacts{{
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
    {"stored_as", Kind::text, false},
    {"run", Kind::text, false},
}};

constexpr std::array<std::string_view, 3> kSplitPrefixes{"train_", "val_", "test_"};

size_t fact_index(std::string_view column) {
  return std::ranges::find(kFacts, column, &Fact::name) - kFacts.begin();
}

size_t split_index(std::string_view column) {
  const auto starts_column = [&](std::string_view prefix) { return column.starts_with(prefix); };
  return std::ranges::find_if(kSplitPrefixes, starts_column) - kSplitPrefixes.begin();
}

}  // namespace

Role role_of(std::string_view column) {
  if (fact_index(column) < kFacts.size()) {
    return Role::fact;
  }
  return split_index(column) < kSplitPrefixes.size() ? Role::metric : Role::setting;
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
    return role_of(name) != Role::metric || !jobs.at(name).is_numeric() ||
           !jobs.at(name).has_values();
  });
  return names;
}

std::vector<std::string> ordered_job_columns(const Table& jobs) {
  std::vector<std::string> names = jobs.column_names();
  std::ranges::sort(names, {}, [](std::string_view name) {
    return std::tuple(role_of(name), fact_index(name), split_index(name), name);
  });
  return names;
}

}  // namespace packrun::results
