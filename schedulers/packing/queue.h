// The jobs that wait, longest first. Those with the same needs form a queue, and only the heads of
// queues are ranked, so that a new profile reorders a few entries and not every job.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "schedulers/cost/estimates.h"
#include "schedulers/packing/action.h"

namespace packrun {

class Queue {
 public:
  /// `estimates` must outlive it.
  explicit Queue(const Estimates& estimates) : estimates_(&estimates) {}

  /// `left` is the share of its work still to do. A job with a saved state is tied to the type of
  /// GPU that it ran on.
  void add(JobIndex job, JobNeeds needs, double left, std::optional<GpuTypeIndex> tied_to);
  void remove(JobIndex job);
  bool contains(JobIndex job) const { return job < jobs_.size() && jobs_[job].is_waiting; }
  /// To be called whenever the kind's estimates or requests change.
  void rerank(KindIndex kind);

  /// The heads of a bounded number of queues that can run on `type`: first kinds with no profile,
  /// then the longest. The longest with each of `datasets` are among them.
  std::vector<JobIndex> front(GpuTypeIndex type, std::span<const size_t> datasets) const;
  /// The shortest job of a bounded number of GPU queues that may use a CPU.
  std::vector<JobIndex> shortest_for_any_device() const;

  bool share_queue(JobIndex one, JobIndex other) const;
  size_t queue_length(JobIndex job) const { return queues_[jobs_[job].queue].jobs.size(); }
  /// The first job of this one's queue that no GPU has been told to load.
  std::optional<JobIndex> next_to_preload(JobIndex job) const;
  void mark_preloaded(JobIndex job);
  /// True the first time that it is asked for this job's queue and this reason.
  bool is_news(JobIndex job, Reason reason);

  /// What the profiled GPU jobs would take on one GPU: in turn, and packed.
  double seconds_in_turn() const { return seconds_in_turn_; }
  double seconds_packed() const { return seconds_packed_; }

 private:
  /// Ascending order is the order of starting.
  using Place = std::pair<double, JobIndex>;
  struct Rank {
    bool is_requested = false;
    Place place;
    auto operator<=>(const Rank&) const = default;
  };

  struct KindQueue {
    JobNeeds needs;  ///< without their work
    std::optional<GpuTypeIndex> tied_to;
    std::set<Place> jobs;
    Work work;
    std::optional<Place> last_preloaded;
    std::set<Reason> reported;
    // As it is now listed.
    Rank rank;
    bool is_profiled = false;
    double seconds_in_turn = 0;
    double seconds_packed = 0;
  };

  struct Entry {
    size_t queue = 0;
    Work work;
    bool is_waiting = false;
  };

  /// The heads of the queues for one sort of device.
  struct Order {
    std::set<Rank> unprofiled;
    std::set<Rank> profiled;
    std::map<size_t, std::set<Rank>> by_dataset;  ///< of `profiled`
  };

  Place place_of(JobIndex job) const;
  void list(KindQueue& queue);
  void unlist(const KindQueue& queue);

  const Estimates* estimates_;
  std::vector<Entry> jobs_;
  std::vector<KindQueue> queues_;
  std::map<std::pair<JobNeeds, std::optional<GpuTypeIndex>>, size_t> queue_by_needs_;
  std::map<KindIndex, std::vector<size_t>> queues_by_kind_;
  Order for_gpus_;
  Order for_cpus_;
  std::set<Rank> for_any_device_;
  double seconds_in_turn_ = 0;
  double seconds_packed_ = 0;
};

}  // namespace packrun
