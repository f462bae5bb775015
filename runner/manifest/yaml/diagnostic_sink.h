#pragma once

#include <compare>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "runner/manifest/yaml/diagnostic.h"

namespace packrun::manifest {

/// A place in the manifest that is being read. By default, the file as a whole.
struct Place {
  int line = 0;
  int column = 0;
  bool on_command_line = false;

  auto operator<=>(const Place&) const = default;
};

inline constexpr Place kCommandLine{.on_command_line = true};

/// Thrown by what reads one piece of a manifest, and caught where reading can go on.
struct ManifestError {
  Place place;
  std::string message;
  std::string suggestion;
};

/// Collects the diagnostics of one manifest.
class DiagnosticSink {
 public:
  explicit DiagnosticSink(std::string file) : file_(std::move(file)) {}

  /// Keeps only the first error about `subject` at a place, however many jobs meet it.
  void error(const ManifestError& problem, const std::string& subject) {
    last_error_ = problem.message;
    if (reported_.emplace(problem.place, subject).second) {
      add(Severity::error, problem);
    }
  }
  void error(const ManifestError& problem) { error(problem, problem.message); }
  void warning(const ManifestError& problem) { add(Severity::warning, problem); }

  /// Reports the ManifestError that `action` throws, if any. Returns whether it threw none.
  template <typename Action>
  bool attempt(const Action& action) {
    try {
      action();
      return true;
    } catch (const ManifestError& problem) {
      error(problem);
      return false;
    }
  }

  bool has_errors() const { return !reported_.empty(); }

  /// The last since the call before, even if it repeated another. Empty if there was none.
  std::string take_last_error() { return std::exchange(last_error_, ""); }

  SourceLocation location(Place place) const {
    return {place.on_command_line ? "command line" : file_, place.line, place.column};
  }

  std::vector<Diagnostic> take() {
    sort_and_deduplicate(diagnostics_);
    return std::move(diagnostics_);
  }

 private:
  void add(Severity severity, const ManifestError& problem) {
    diagnostics_.push_back(
        {severity, location(problem.place), problem.message, problem.suggestion});
  }

  std::string file_;
  std::string last_error_;
  std::set<std::pair<Place, std::string>> reported_;
  std::vector<Diagnostic> diagnostics_;
};

}  // namespace packrun::manifest
