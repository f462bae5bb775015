#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "runner/node/inspection_cache.h"
#include "runner/node/worker_client.h"

namespace packrun {

/// Puts questions to a worker that has no device yet, since plugin code never runs in a rank. A
/// crash or a hang becomes the answer, and the next question gets a new worker.
class ValidationClient {
 public:
  /// Starts the worker, which then loads LibTorch while the caller does other things.
  ValidationClient();

  /// Lets CUDA start up while the manifest is checked.
  void wake_gpus(bool may_claim) { worker_.send(WakeGpus{may_claim}); }

  /// Throws SetupError if the worker cannot run at all.
  HostDescription describe_host();
  PluginDescription describe_plugin(const std::filesystem::path& path,
                                    std::optional<double> hang_timeout = {});
  Inspection inspect(const Inspect& question);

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

  WorkerClient worker_;
  InspectionCache cache_;
  std::optional<Inspect> open_question_;
  std::string key_in_hand_;
  std::map<std::string, SettingIssue> hangs_;  ///< by plugin file: the answer for its further jobs
  bool has_answered_ = false;
};

}  // namespace packrun
