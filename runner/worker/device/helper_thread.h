// Threads for the work that must not hold up the driving thread: loading and saving.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <latch>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace packrun::worker {

/// Starts tasks in the order in which they were given.
class HelperThreads {
 public:
  explicit HelperThreads(int count);

  template <typename Task>
  auto run(Task task) {
    const auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto result = packaged->get_future();
    const std::scoped_lock lock(mutex_);
    tasks_.emplace_back([packaged] { (*packaged)(); });
    wake_.notify_one();
    return result;
  }

 private:
  void serve(const std::stop_token& stop);

  std::latch prepared_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

template <typename T>
bool is_done(const std::future<T>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace packrun::worker
