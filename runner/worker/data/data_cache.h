// The data sets that a worker holds, each loaded once and shared by its jobs.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>

#include "runner/worker/data/dataset.h"
#include "runner/worker/device/device.h"

namespace packrun::worker {

/// A data set as a device's jobs see it.
struct PlacedData {
  std::shared_ptr<const Dataset> host;
  bool is_resident = false;  ///< a split that is not in `resident` streams from `host`
  BySplit<Dataset::Chunk> resident;
  /// Where defined, `resident` holds the split that this one is cut from, and these are its rows.
  BySplit<at::Tensor> resident_rows;
  std::map<std::string, at::Tensor> shared_fields;  ///< by Dataset::source_key()
  InputScale scale;                                 ///< on the device
};

/// For one thread at a time. Data that no job is using goes, oldest first, when room is short.
class DataCache {
 public:
  /// Equal for jobs that get the same Dataset. Throws SettingError for damaged weights.
  static std::string key_of(const Settings& settings, const std::string& parent_statistics);

  std::shared_ptr<const Dataset> open(const Settings& settings,
                                      const std::string& parent_statistics);

  /// Only one device may ever be named.
  std::shared_ptr<const PlacedData> place(const Settings& settings,
                                          const std::string& parent_statistics, Device& device);

  void drop_unused() { trim_unused(0, 0); }

 private:
  struct Entry {
    std::string key;
    std::string content;  ///< equal for data sets that came to the same by different ways
    std::shared_ptr<const Dataset> host;
    bool is_fold = false;
    std::shared_ptr<const PlacedData> placed;
  };

  Entry& entry_for(const Settings& settings, const std::string& parent_statistics);
  void find_shared_fields(PlacedData& data) const;
  void trim_unused(int64_t most_bytes, size_t most_count);

  int64_t unused_bytes_ = int64_t{2} << 30;
  std::list<Entry> entries_;  ///< the most recently used first
  std::map<std::string, std::weak_ptr<const Samples>> samples_;
};

/// The most bytes of one data set that stay on the device.
int64_t resident_limit(const Device& device);

}  // namespace packrun::worker
