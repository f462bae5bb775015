#include "runner/worker/data/data_cache.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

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
constexpr size_t kUnplacedFolds = 20;

/// Whether the whole of `train` has room. The CPU holds one fold at a time, so there a fold's row
/// numbers must also be small beside its samples.
bool can_share(const Dataset& fold, const Device& device) {
  constexpr int64_t kLeastSampleBytes = 4 * sizeof(int32_t);
  const int64_t samples = fold.samples().count(Split::train);
  const int64_t sample_bytes = fold.description().sample_bytes(Split::train);
  return (sample_bytes >= kLeastSampleBytes || !device.id().is_cpu()) &&
         samples <= std::numeric_limits<int32_t>::max() &&
         samples * sample_bytes <= resident_limit(device);
}

void place_shared(PlacedData& data, Split split, at::Device device) {
  for (const FieldDescription& field : data.host->description().fields(split)) {
    at::Tensor& whole = data.shared_fields[data.host->source_key(split, field)];
    if (!whole.defined()) {
      whole = data.host->read_source(split, field, device);
    }
    data.resident[split].push_back(whole);
  }
  if (const at::Tensor rows = data.host->indices_in_source(split); rows.defined()) {
    data.resident_rows[split] = rows.to(device);
  }
}

std::string key_with(const Settings& settings, const SavedPreprocessing& inherited) {
  return dataset_key(settings) + target_by_scores(settings) + inherited.key +
         Samples::python_request(settings, inherited);
}

}  // namespace

int64_t resident_limit(const Device& device) {
  if (const char* megabytes = std::getenv("PACKRUN_RESIDENT_MB")) {
    return std::strtoll(megabytes, nullptr, 10) << 20;
  }
  const auto memory = static_cast<double>(device.memory_bytes());
  return device.id().is_cpu() ? kResidentOnCpuBytes : static_cast<int64_t>(kResidentShare * memory);
}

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
  const bool shares = placed->is_resident && entry.is_fold && can_share(*entry.host, device);
  if (shares) {
    find_shared_fields(*placed);
  }
  // On the CPU, making a fold again takes less than an epoch of it.
  for (Entry& other : entries_) {
    if (device.id().is_cpu() && other.is_fold && other.placed.use_count() == 1 &&
        &other.host->samples() == &entry.host->samples()) {
      other.placed.reset();
    }
  }
  device.run_aside([&] {
    if (placed->scale.mean.defined()) {
      placed->scale.mean = placed->scale.mean.to(device.id());
      placed->scale.deviation = placed->scale.deviation.to(device.id());
    }
    for (const Split split : kSplits) {
      if (entry.host->description().loaders[split].streams) {
        continue;
      }
      if (shares) {
        place_shared(*placed, split, device.id());
      } else if (placed->is_resident) {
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
  const auto request = reading.get_or<std::string>(kPythonRequestKey, "");
  std::erase_if(samples_, [](const auto& each) { return each.second.expired(); });
  std::weak_ptr<const Samples>& known = samples_[dataset_key(reading) + request];
  std::shared_ptr<const Samples> samples = known.lock();  // before their last user may be dropped
  trim_unused(unused_bytes_, kUnusedCount);
  if (!samples) {
    known = samples = std::make_shared<const Samples>(reading);
  }
  const auto dataset = std::make_shared<const Dataset>(settings, samples, std::move(inherited));
  entries_.push_front({key, dataset_key(settings) + dataset->preparation() + request, dataset,
                       settings.has("dataset.fold")});
  return entries_.front();
}

void DataCache::find_shared_fields(PlacedData& data) const {
  for (const Split split : kSplits) {
    for (const FieldDescription& field : data.host->description().fields(split)) {
      const std::string key = data.host->source_key(split, field);
      for (const Entry& other : entries_) {
        if (other.placed && other.placed->shared_fields.contains(key)) {
          data.shared_fields[key] = other.placed->shared_fields.at(key);
        }
      }
    }
  }
}

void DataCache::trim_unused(int64_t most_bytes, size_t most_count) {
  int64_t bytes = 0;
  size_t count = 0;
  size_t folds = 0;
  entries_.remove_if([&](const Entry& entry) {
    if (entry.placed.use_count() > 1) {
      return false;
    }
    if (entry.is_fold && !entry.placed && ++folds > kUnplacedFolds) {
      return true;
    }
    const int64_t size = entry.host->description().bytes();
    const bool is_streamed = entry.placed && !entry.placed->is_resident;
    bytes += is_streamed ? std::min(size, kResidentOnCpuBytes) : size;
    return ++count > most_count || bytes > most_bytes;
  });
}

}  // namespace packrun::worker
