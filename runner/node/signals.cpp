#include "runner/node/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "runner/protocol/channel.h"

namespace packrun {
namespace {

constexpr int kInterruptedStatus = 75;
// A wrapper such as timeout(1) passes one interrupt on twice: to its child, and to the group.
constexpr int64_t kEchoMilliseconds = 100;

std::atomic<bool> signalled = false;
std::atomic<int> untaken_signal = 0;
std::atomic<int64_t> first_interrupt_at = 0;

int64_t milliseconds_now() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

/// The journal is made to survive this, and the workers end with their parent.
void leave(int /*signal*/) {
  ::_exit(kInterruptedStatus);
}

void note_signal(int signal) {
  if (int64_t first = 0; signal == SIGINT &&
                         !first_interrupt_at.compare_exchange_strong(first, milliseconds_now()) &&
                         milliseconds_now() - first > kEchoMilliseconds) {
    leave(signal);
  }
  if (signal != SIGUSR1 || untaken_signal == 0) {
    untaken_signal = signal;
  }
  signalled = true;
}

void handle_stop_signals(void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigfillset(&action.sa_mask);
  for (const int signal : kStopSignals) {
    ::sigaction(signal, &action, nullptr);
  }
}

}  // namespace

void leave_on_stop_signals() {
  handle_stop_signals(leave);
}

void catch_stop_signals() {
  handle_stop_signals(note_signal);
  // A reader of the progress lines that goes away, as `head` does, must not end the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // a write past a limit then fails with a message
}

bool stop_requested() {
  return signalled;
}

int take_stop_signal() {
  return untaken_signal.exchange(0);
}

}  // namespace packrun
