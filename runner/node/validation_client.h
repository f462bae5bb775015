#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>

#include "runner/node/inspection_cache.h"
#include "runner/node/worker_client.h"

namespace packrun {

/// An inspection has been given up, through no fault of its job.
struct InspectionTooLong : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Puts questions to a worker that has no device yet, since plugin code never runs in a rank. A
/// crash or a hang becomes the answer, and the next question gets a new worker.
class ValidationClient {
 public:
  /// The first question starts the worker. Before that, this lets it load LibTorch while the caller
  /// does other things.
  void start_worker();

  /// Lets CUDA start up while the manifest is checked.
  void wake_gpus(bool may_claim) { waking_ = {may_claim}; }

  /// Makes its worker, and all that this process starts later, Python's.
  void use_python(const UsersCode& code);
  /// Undoes that.
  void leave_python();

  /// Throws SetupError if the worker cannot run at all.
  HostDescription describe_host();
  PluginDescription describe_plugin(const std::filesystem::path& path,
                                    std::optional<double> hang_timeout = {});
  Inspection inspect(const Inspect& question);

  /// After that long, or when a worker runs into `ulimit -t`, inspect() throws InspectionTooLong.
  void limit_inspections(std::chrono::seconds in_all) {
    deadline_ = std::chrono::steady_clock::now() + in_all;
  }

  // The same without a wait, for one question at a time. Ask until there is an answer.
  void begin_inspection(Inspect question) {
    worker_.send(open_question_.emplace(std::move(question)));
  }
  std::optional<Inspection> take_inspection();

  /// Hands the worker on, with whatever data it has loaded. It may be null.
  std::unique_ptr<WorkerProcess> release() { return worker_.release(); }

 private:
  /// Throws WorkerLost.
  template <typename Answer>
  Answer ask(const Message& question, std::optional<double> hang_timeout);
  Inspection ask_to_inspect(const Inspect& question);
  Inspection explain(const WorkerLost& loss, const Inspect& question);

  WorkerClient worker_{nullptr};
  std::optional<WakeGpus> waking_;
  InspectionCache cache_;
  std::optional<Inspect> open_question_;
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  std::string key_in_hand_;
  std::map<std::string, SettingIssue>
      hangs_;  ///< by model or data set: the answer for its further jobs
  bool has_answered_ = false;
  bool is_awake_ = false;
};

}  // namespace packrun
