#include "runner/worker/device/helper_thread.h"

#include <utility>

#include "runner/worker/device/torch_flags.h"

namespace packrun::worker {

HelperThreads::HelperThreads(int count) : prepared_(count) {
  for (int thread = 0; thread < count; ++thread) {
    threads_.emplace_back([this](const std::stop_token& stop) {
      prepare_thread();
      prepared_.count_down();
      serve(stop);
    });
  }
  prepared_.wait();
}

void HelperThreads::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
}

}  // namespace packrun::worker
