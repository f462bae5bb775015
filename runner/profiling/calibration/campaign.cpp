#include "runner/profiling/calibration/campaign.h"

#include <algorithm>
#include <set>

namespace packrun {
namespace {

// More copies say nothing new once the gain rises less than this, and may take long to set up.
constexpr double kLeastRise = 1.05;
constexpr int kCopiesAlwaysTried = 4;
constexpr double kLongestSetUpSeconds = 3;
constexpr size_t kPairsPerMixture = 7;
constexpr size_t kKindsPerMixture = 3;

class CampaignRunner {
 public:
  CampaignRunner(const Campaign& campaign, ColocationTimer& timer, Measurements& measurements)
      : campaign_(campaign), timer_(timer), found_(measurements) {}

  void run() {
    for (size_t timer_kind = 0; timer_kind < campaign_.names.size(); ++timer_kind) {
      if (measure_alone(timer_kind)) {
        measure_copies(found_.kinds.size() - 1);
      }
    }
    measure_pairs();
    measure_mixtures();
  }

 private:
  bool measure_alone(size_t timer_kind) {
    try {
      MeasuredKind kind{campaign_.names[timer_kind], timer_.profile(timer_kind)};
      kind.steps_per_second = timer_.measure({{timer_kind, 1}}).at(timer_kind);
      found_.kinds.push_back(std::move(kind));
    } catch (const MeasurementError& error) {
      campaign_.on_skipped(campaign_.names[timer_kind], error.what());
      return false;
    }
    timer_kinds_.push_back(timer_kind);
    most_copies_.push_back(1);
    return true;
  }

  void measure_copies(size_t kind) {
    const Profile& profile = found_.kinds[kind].profile;
    double last_gain = 1;
    for (const int count : std::set(campaign_.copies.begin(), campaign_.copies.end())) {
      const double set_up_seconds =
          (count - most_copies_[kind]) * std::max(profile.load_seconds, profile.setup_seconds);
      if (count > kCopiesAlwaysTried && set_up_seconds > kLongestSetUpSeconds) {
        campaign_.on_skipped(name_of({{kind, count}}, found_), "it would take long to set up");
        return;
      }
      if (!measure({{kind, count}})) {
        return;
      }
      most_copies_[kind] = count;
      const double gain = gain_of(found_.sets.back());
      if (count >= kCopiesAlwaysTried && gain < last_gain * kLeastRise) {
        return;
      }
      last_gain = gain;
    }
  }

  /// Evenly spaced among all pairs, in an order in which one job can usually stay.
  void measure_pairs() {
    std::vector<MeasuredSet> pairs;
    for (size_t second = 0; second < found_.kinds.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        pairs.push_back({{first}, {second}});
      }
    }
    const size_t count = std::min(campaign_.most_pairs, pairs.size());
    for (size_t pair = 0; pair < count; ++pair) {
      measure(pairs[pair * pairs.size() / count]);
    }
  }

  /// Kinds from far apart in the manifest, each with a quarter of the copies that it had alone.
  void measure_mixtures() {
    const size_t stride = found_.kinds.size() / kKindsPerMixture;
    for (size_t first = 0; first < std::min(stride, campaign_.most_pairs / kPairsPerMixture);
         ++first) {
      MeasuredSet set;
      for (size_t place = 0; place < kKindsPerMixture; ++place) {
        const size_t kind = first + place * stride;
        set.push_back({kind, std::max(1, most_copies_[kind] / 4)});
      }
      measure(set);
    }
  }

  bool measure(MeasuredSet set) {
    ColocationTimer::ByKind<int> counts;
    int64_t bytes = 0;
    for (const MeasuredMember& member : set) {
      counts[timer_kinds_[member.kind]] = member.count;
      bytes += member.count * found_.kinds[member.kind].profile.memory_bytes;
    }
    try {
      if (bytes > campaign_.free_bytes) {
        throw MeasurementError("it does not fit in the GPU's memory");
      }
      const ColocationTimer::ByKind<double> rates = timer_.measure(counts);
      for (MeasuredMember& member : set) {
        member.speed =
            rates.at(timer_kinds_[member.kind]) / found_.kinds[member.kind].steps_per_second;
      }
    } catch (const MeasurementError& error) {
      campaign_.on_skipped(name_of(set, found_), error.what());
      return false;
    }
    found_.sets.push_back(std::move(set));
    campaign_.on_measured();
    return true;
  }

  const Campaign& campaign_;
  ColocationTimer& timer_;
  Measurements& found_;
  // For each of the kinds that could be measured.
  std::vector<size_t> timer_kinds_;
  std::vector<int> most_copies_;
};

}  // namespace

void run_campaign(const Campaign& campaign, ColocationTimer& timer, Measurements& measurements) {
  CampaignRunner(campaign, timer, measurements).run();
}

}  // namespace packrun
