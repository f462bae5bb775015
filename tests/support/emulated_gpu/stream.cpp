#include "tests/support/emulated_gpu/stream.h"

#include <c10/util/Exception.h>

#include <utility>

#include "runner/worker/device/errors.h"

namespace packrun::emulated {
namespace {

std::mutex fault_mutex;
std::string first_fault;

void throw_any_fault() {
  const std::string fault = Stream::fault();
  TORCH_CHECK(fault.empty(), fault);
}

}  // namespace

std::shared_ptr<Stream>& Stream::current() {
  thread_local std::shared_ptr<Stream> stream;
  return stream;
}

std::string Stream::fault() {
  const std::scoped_lock lock(fault_mutex);
  return first_fault;
}

void Stream::submit(Work work, bool draws) {
  if (recording) {
    recording->work.push_back(std::move(work));
    recording->draws += draws ? 1 : 0;
    return;
  }
  push([work = std::move(work), state = random]() mutable { work(state); });
  random.offset += draws ? 1 : 0;
}

void Stream::launch(const std::shared_ptr<const Recording>& graph, RandomState& generator) {
  TORCH_CHECK(current().get() == this, "a graph was replayed outside its lane");
  push([graph, state = generator]() mutable {
    for (const Work& work : graph->work) {
      work(state);
    }
  });
  generator.offset += graph->draws;
}

void Stream::release(std::shared_ptr<void> memory) {
  push([memory = std::move(memory)] {});
}

void Stream::follow(const std::shared_ptr<Stream>& other) {
  push([other, position = other->push([] {})] { other->run_until(position); });
}

uint64_t Stream::mark() {
  refuse_capture();
  return marks_.emplace_back(push([] {}));
}

bool Stream::has_reached(uint64_t mark) {
  while (!marks_.empty() && marks_.front() <= done_) {
    marks_.pop_front();
  }
  if (done_ < mark && chance_() % 2 == 0) {
    run_until(marks_.at(0));
  }
  return done_ >= mark;
}

void Stream::synchronize() {
  refuse_capture();
  run_until(push([] {}));
}

uint64_t Stream::push(std::function<void()> entry) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(entry));
  return ++pushed_;
}

void Stream::run_until(uint64_t position) {
  throw_any_fault();
  while (done_ < position) {
    std::unique_lock lock(mutex_);
    const std::function<void()> entry = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      entry();
    } catch (const std::exception& error) {
      const std::scoped_lock failing(fault_mutex);
      if (first_fault.empty()) {
        first_fault = "device-side assert triggered: " + worker::message_of(error);
      }
      TORCH_CHECK(false, first_fault);
    }
    ++done_;
  }
}

void Stream::refuse_capture() const {
  TORCH_CHECK(!recording, "operation not permitted when stream is capturing");
}

}  // namespace packrun::emulated
