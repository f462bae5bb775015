#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "runner/worker/data/data_cache.h"
#include "runner/worker/plugin_host/plugin_model.h"
#include "runner/worker/plugin_host/python_turn.h"

namespace packrun::worker {

class SharedMemory;
class Trunk;

/// What decides whether a model's features are kept, and their number. Empty if they cannot be.
std::string features_key(const JobPlan& plan, const DataDescription& data);

/// For the thread that loads jobs.
class TrunkCache {
 public:
  TrunkCache();

  /// Null unless the job may gain from its frozen tensors. It may build a second model.
  /// It lets go of `turn` while it reads them, since running jobs need turns too.
  std::shared_ptr<Trunk> find(const Settings& settings, const JobPlan& plan,
                              const std::shared_ptr<const PlacedData>& data,
                              const PluginModel& model, Device& device,
                              std::optional<PythonTurn>& turn);

  void drop_unused() { trim_unused(0); }

 private:
  struct Entry {
    std::string key;
    std::weak_ptr<const PlacedData> data;
    std::shared_ptr<Trunk> trunk;
  };

  void trim_unused(int64_t most_bytes);

  std::list<Entry> entries_;  ///< the most recently used first
  std::shared_ptr<SharedMemory> memory_;
};

}  // namespace packrun::worker
