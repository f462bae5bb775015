#pragma once

#include <functional>
#include <set>
#include <string>

#include "runner/manifest/entries/outline.h"
#include "runner/manifest/expansion/draft.h"

namespace packrun::manifest {

/// What a job of an entry with `from.mean_over` takes from one of the winners.
struct Refit {
  const Entry& entry;
  const Job& winner;
  const ApplicableKeys& winners_schema;
  const std::set<std::string>& tuned_keys;
  std::function<const ApplicableKeys&(const Choices&)> schema_of;
  DiagnosticSink& diagnostics;

  void take_settings(Draft& draft, Settings& settings) const;
  void drop_what_needs_others(Draft& draft, Settings& settings) const;
};

}  // namespace packrun::manifest
