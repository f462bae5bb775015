#include "runner/worker/data/data_cache.h"

#include <algorithm>
#include <cstdlib>

#include "runner/job/sharing_keys.h"
#include "runner/worker/data/samples.h"
#include "runner/worker/data/target.h"
#include "schedulers/cost/needs.h"

namespace packrun::worker {
namespace {

// Each CPU worker holds a copy of its own, and there may be a hundred on a host.
constexpr int64_t kResidentOnCpuBytes = int64_t{256} << 20;
// A matrix of evaluations comes back to each data set, so those not in use are kept within these.
constexpr int64_t kUnusedGpuDivisor = 4;
constexpr size_t kUnusedCount = 256;

int64_t resident_limit(const Device& device) {
  if (const char* megabytes = std::getenv("PACKRUN_RESIDENT_MB")) {
    return std::strtoll(megabytes, nullptr, 10) << 20;
  }
  const auto memory = static_cast<double>(device.memory_bytes());
  return device.id().is_cpu() ? kResidentOnCpuBytes : static_cast<int64_t>(kResidentShare * memory);
}

std::string key_with(const Settings& settings, const SavedPreprocessing& inherited) {
  return dataset_key(settings) + target_by_scores(settings) + inherited.key;
}

}  // namespace

std::string DataCache::key_of(const Settings& settings, const std::string& parent_statistics) {
  return key_with(settings, SavedPreprocessing(settings, parent_statistics));
}

std::shared_ptr<const Dataset> DataCache::open(const Settings& settings,
                                               const std::string& parent_statistics) {
  return entry_for(settings, parent_statistics).host;
}

std::shared_ptr<const PlacedData> DataCache::place(const Settings& settings,
                                                   const std::string& parent_statistics,
                                                   Device& device) {
  unused_bytes_ = std::max(unused_bytes_, device.memory_bytes() / kUnusedGpuDivisor);
  Entry& entry = entry_for(settings, parent_statistics);
  if (entry.placed) {
    return entry.placed;
  }
  // A job that scores its parent's weights on its parent's data needs no second copy.
  const auto twin = std::ranges::find_if(
      entries_, [&](const Entry& other) { return other.placed && other.content == entry.content; });
  if (twin != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, twin);
    return twin->placed;
  }
  const auto placed = std::make_shared<PlacedData>();
  placed->host = entry.host;
  placed->is_resident = entry.host->description().bytes() <= resident_limit(device);
  placed->scale = entry.host->scale();
  device.run_aside([&] {
    if (placed->scale.mean.defined()) {
      placed->scale.mean = placed->scale.mean.to(device.id());
      placed->scale.deviation = placed->scale.deviation.to(device.id());
    }
    for (const Split split : kSplits) {
      if (placed->is_resident) {
        placed->resident[split] = entry.host->read_whole(split, device.id());
      }
    }
  });
  return entry.placed = placed;
}

DataCache::Entry& DataCache::entry_for(const Settings& settings,
                                       const std::string& parent_statistics) {
  SavedPreprocessing inherited(settings, parent_statistics);
  const std::string key = key_with(settings, inherited);
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return entries_.front();
  }
  const Settings reading = Samples::settings_for(settings, inherited);
  std::erase_if(samples_, [](const auto& each) { return each.second.expired(); });
  std::weak_ptr<const Samples>& known = samples_[dataset_key(reading)];
  std::shared_ptr<const Samples> samples = known.lock();  // before their last user may be dropped
  trim_unused(unused_bytes_, kUnusedCount);
  if (!samples) {
    known = samples = std::make_shared<const Samples>(reading);
  }
  const auto dataset = std::make_shared<const Dataset>(settings, samples, std::move(inherited));
  entries_.push_front({key, dataset_key(settings) + dataset->preparation(), dataset});
  return entries_.front();
}

void DataCache::trim_unused(int64_t most_bytes, size_t most_count) {
  int64_t bytes = 0;
  size_t count = 0;
  entries_.remove_if([&](const Entry& entry) {
    if (entry.placed.use_count() > 1) {
      return false;
    }
    const int64_t size = entry.host->description().bytes();
    const bool is_streamed = entry.placed && !entry.placed->is_resident;
    bytes += is_streamed ? std::min(size, kResidentOnCpuBytes) : size;
    return ++count > most_count || bytes > most_bytes;
  });
}

}  // namespace packrun::worker
