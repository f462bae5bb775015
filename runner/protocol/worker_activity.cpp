#include "runner/protocol/worker_activity.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <new>

namespace packrun {
namespace {

thread_local uint64_t current_job = WorkerActivity::kNoJob;

void* map_activity(const FileDescriptor& file) {
  void* memory =
      ::mmap(nullptr, sizeof(WorkerActivity), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) {
    throw_errno("cannot map the memory that a worker shares with its rank");
  }
  return memory;
}

void publish(WorkerActivity::ThreadActivity& thread, uint64_t job) {
  current_job = job;
  thread.job.store(job, std::memory_order_relaxed);
  thread.changes.fetch_add(1, std::memory_order_relaxed);
}

void note_crash(int signal) {
  own_activity().crashed_in = current_job;
  std::raise(signal);
}

void catch_crashes() {
  static std::array<char, 1 << 16> spare_stack;  // for when this thread's own has overflowed
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_flags = 0, .ss_size = spare_stack.size()};
  ::sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_handler = note_crash;
  action.sa_flags = static_cast<int>(SA_ONSTACK | SA_RESETHAND);
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP}) {
    ::sigaction(signal, &action, nullptr);
  }
}

}  // namespace

std::shared_ptr<const WorkerActivity> share_activity(const FileDescriptor& file) {
  if (::ftruncate(file.get(), sizeof(WorkerActivity)) != 0) {
    throw_errno("cannot make memory to share with a worker");
  }
  return {new (map_activity(file)) WorkerActivity,
          [](WorkerActivity* shared) { ::munmap(shared, sizeof(WorkerActivity)); }};
}

WorkerActivity& own_activity() {
  static WorkerActivity* const shared = [] {
    void* memory = map_activity(FileDescriptor(kActivityDescriptor));
    catch_crashes();
    return static_cast<WorkerActivity*>(memory);
  }();
  return *shared;
}

ActivityScope::ActivityScope(WorkerActivity::ThreadActivity& thread, uint64_t job)
    : thread_(&thread), outer_(current_job) {
  publish(thread, job);
}

ActivityScope::~ActivityScope() {
  publish(*thread_, outer_);
}

}  // namespace packrun
