#include "runner/protocol/worker_activity.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <new>

namespace packrun {
namespace {

constexpr unsigned kCloseOnExec = 1;  // MFD_CLOEXEC, which the C library of many clusters lacks

thread_local uint64_t visited_job = WorkerActivity::kNoJob;

void* map_whereabouts(const FileDescriptor& file) {
  void* memory =
      ::mmap(nullptr, sizeof(WorkerActivity), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) {
    throw_errno("cannot map the memory that a worker shares with its rank");
  }
  return memory;
}

void publish(WorkerActivity::ThreadActivity& post, uint64_t job) {
  visited_job = job;
  post.job.store(job, std::memory_order_relaxed);
  post.changes.fetch_add(1, std::memory_order_relaxed);
}

void note_crash(int signal) {
  own_activity().crashed_in = visited_job;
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

std::shared_ptr<const WorkerActivity> share_whereabouts(FileDescriptor& file) {
  file = FileDescriptor(static_cast<int>(::syscall(SYS_memfd_create, "packrun", kCloseOnExec)));
  if (!file.is_open() || ::ftruncate(file.get(), sizeof(WorkerActivity)) != 0) {
    throw_errno("cannot make memory to share with a worker");
  }
  return {new (map_whereabouts(file)) WorkerActivity,
          [](WorkerActivity* shared) { ::munmap(shared, sizeof(WorkerActivity)); }};
}

WorkerActivity& own_activity() {
  static WorkerActivity* const shared = [] {
    void* memory = map_whereabouts(FileDescriptor(kWhereaboutsDescriptor));
    catch_crashes();
    return static_cast<WorkerActivity*>(memory);
  }();
  return *shared;
}

ActivityScope::ActivityScope(WorkerActivity::ThreadActivity& post, uint64_t job)
    : post_(&post), outer_(visited_job) {
  publish(post, job);
}

ActivityScope::~ActivityScope() {
  publish(*post_, outer_);
}

}  // namespace packrun
