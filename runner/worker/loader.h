#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <string>

#include "runner/worker/data/data_cache.h"
#include "runner/worker/device/helper_thread.h"
#include "runner/worker/steps/steps.h"
#include "runner/worker/trunk/trunk_cache.h"

namespace packrun::worker {

/// Equal for data sets that give the same batches to a model, but for the values in them.
std::string shape_key(const DataDescription& data);

/// Equal for jobs whose plugin is asked to build the same model.
std::string build_key(const Settings& settings, const JobPlan& plan, const DataDescription& data);

struct Loading {
  std::future<std::unique_ptr<LoadedJob>> job;
  std::shared_ptr<std::atomic_flag> is_taken;  ///< by the loader, or by cancel()

  /// False once the loader has begun.
  bool cancel() const { return !is_taken->test_and_set(); }
};

/// Brings jobs' data and models to the device on a thread of its own, in the order asked.
class Loader {
 public:
  Loader(DataCache data, Device& device) : data_(std::move(data)), device_(&device) {}

  Loading load(uint64_t index, Job job);

  /// Offers the model of a finished job, which has been shown to keep no state on the host, to
  /// the next that would only overwrite its weights. Building a model takes far longer than that.
  void recycle(const Settings& settings, LoadedJob job);

  /// Lets go of data and models that no job is using.
  void drop_unused();

 private:
  struct IdleModel {
    std::string key;
    PluginModel model;
  };

  std::unique_ptr<LoadedJob> load_now(uint64_t index, const Job& order);
  /// With the job's `weights`.
  PluginModel obtain_model(const Settings& settings, const JobPlan& plan,
                           const DataDescription& data);

  // Only the thread uses these three.
  DataCache data_;
  TrunkCache trunks_;
  std::list<IdleModel> idle_models_;
  Device* device_;
  HelperThreads thread_{1};
};

}  // namespace packrun::worker
