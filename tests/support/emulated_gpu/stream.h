// An emulated CUDA stream. Nothing that is queued runs until the host waits or polls for it, so a
// missing wait or an early read gives a wrong result.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

namespace packrun::emulated {

/// As in CUDA, each launch is given its place in the sequence when it is queued.
struct RandomState {
  uint64_t seed = 0;
  uint64_t offset = 0;
};

/// Work that draws random numbers adds 1 to the offset.
using Work = std::function<void(RandomState&)>;

/// What a graph replays.
struct Recording {
  std::vector<Work> work;
  uint64_t draws = 0;
  std::vector<std::shared_ptr<void>> memory;  ///< all that was allocated meanwhile
};

/// One thread drives it. Any thread may call release().
class Stream {
 public:
  /// Where this thread's operators go. Null until it has entered a lane.
  static std::shared_ptr<Stream>& current();
  /// Why queued work has failed, on any stream. Every later wait throws it.
  static std::string fault();

  RandomState random;
  /// While this is set, work goes there and not into the queue.
  std::shared_ptr<Recording> recording;

  void submit(Work work, bool draws = false);
  void launch(const std::shared_ptr<const Recording>& graph, RandomState& generator);
  /// Frees memory after the work that is queued so far, as LibTorch's allocator in effect does.
  void release(std::shared_ptr<void> memory);
  void follow(const std::shared_ptr<Stream>& other);

  uint64_t mark();
  /// Sometimes runs the work up to the next mark, so that streams overtake each other.
  bool has_reached(uint64_t mark);
  void synchronize();

 private:
  uint64_t push(std::function<void()> entry);
  void run_until(uint64_t position);
  void refuse_capture() const;

  std::mutex mutex_;
  std::deque<std::function<void()>> queue_;
  uint64_t pushed_ = 0;
  uint64_t done_ = 0;
  std::deque<uint64_t> marks_;
  std::minstd_rand chance_;  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

}  // namespace packrun::emulated
