#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/protocol/messages.h"
#include "runner/record/inputs.h"
#include "runner/validation/command_checks.h"
#include "schedulers/cost/needs.h"

namespace packrun {

/// A text that names a job's kind in every run, until its model's plugin or files change.
std::string kind_key(const Settings& settings, const Inspection& inspection,
                     record::InputScanner& scanner);

struct CheckedJob {
  JobNeeds needs;  ///< `on_gpu` is set if it would take a GPU if there were one
  const Inspection* inspection = nullptr;
};

/// What workers have found of the jobs so far. Jobs with one inspection_key() share an inspection,
/// which stays where it is.
class InspectionIndex {
 public:
  explicit InspectionIndex(std::shared_ptr<record::InputScanner> scanner)
      : scanner_(std::move(scanner)) {}

  /// Needed before a command is checked.
  void set_command_checks(CommandChecks checks) { commands_.emplace(std::move(checks)); }

  /// Tells the scanner what the job reads. Nothing until its parent has been checked, and a job
  /// like it inspected.
  std::optional<CheckedJob> check(const Job& job);

  // For a job that lacks only its inspection.
  Inspect question_for(const Job& job);
  void add(const Job& job, Inspection answer);

  /// Null if the job has no parent, or that has not been checked.
  const Inspection* of_parent(const Job& job) const;

  /// Counts a job of the manifest, which has been checked, towards `compile: auto`.
  void count_work(const Job& job);
  /// Given a worker in Python. `was_compiled` is how the job ran so far.
  bool would_compile(const Job& job, std::optional<bool> was_compiled = std::nullopt) const;
  /// Adds to a checked job's settings how a worker is to run it.
  void add_findings(Job& job, std::optional<bool> was_compiled = std::nullopt) const;

  const std::string& kind_key(KindIndex kind) const { return kind_keys_[kind]; }
  size_t kind_count() const { return kind_keys_.size(); }

 private:
  struct Inspected {
    Inspection inspection;
    KindIndex kind;
    size_t dataset = 0;
  };

  CheckedJob check_command(const Job& job);
  KindIndex kind_named(const std::string& key);
  size_t trunk_batches_of(const Job& job, const Inspected& inspected);
  const Inspected* parent_of(const Job& job) const;
  std::string key_of(const Job& job) const;
  static std::string compilation_key(const Job& job, const Inspected& inspected);

  std::shared_ptr<record::InputScanner> scanner_;
  std::optional<CommandChecks> commands_;
  std::unordered_map<std::string, Inspected> by_key_;
  std::unordered_map<std::string, const Inspected*> parents_;  ///< those that save weights, by id
  std::unordered_map<std::string, const Inspected*> with_findings_;  ///< by id
  std::unordered_map<std::string, double> repaid_;                   ///< by compilation_key()
  std::unordered_map<std::string, size_t> kinds_;
  std::unordered_map<std::string, size_t> datasets_;
  std::unordered_map<std::string, size_t> trunk_batches_;
  std::vector<std::string> kind_keys_;
};

}  // namespace packrun
