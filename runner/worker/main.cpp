// packrun-worker: the process that holds LibTorch and the plugins. Only a rank starts it.
#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <torch/version.h>

#include <csignal>
#include <iostream>

#include "runner/protocol/job_output.h"
#include "runner/protocol/worker_activity.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/device/torch_flags.h"
#include "runner/worker/inspector.h"
#include "runner/worker/plugin_host/plugin_library.h"
#include "runner/worker/shared_gpu_driver.h"
#include "runner/worker/solo_driver.h"

namespace packrun::worker {
namespace {

void prepare_process() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::prctl(PR_SET_TIMERSLACK, 1000);  // the driver's pauses are shorter than the default slack
  for (const int signal : kStopSignals) {
    std::signal(signal, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // a write past a limit then fails with a message
  ::fcntl(kWorkerChannelDescriptor, F_SETFD, FD_CLOEXEC);
  own_activity();
  tag_job_output();
  // Each step frees and allocates the same tensors. By default the larger ones would go back to
  // the kernel every time, and be faulted in again.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 256 << 20);
  prepare_thread();
}

class Worker {
 public:
  void serve() {
    while (!channel_.is_closed()) {
      for (Message& message : channel_.exchange()) {
        // If the rank died before prepare_process(), nothing would end a plugin that hangs.
        if (channel_.is_closed()) {
          std::_Exit(0);
        }
        std::visit([&](auto& body) { handle(std::move(body)); }, message);
      }
      const std::chrono::microseconds pause = driver_ ? driver_->turn() : std::chrono::minutes(1);
      if (pause.count() > 0 && !channel_.is_closed()) {
        pollfd readiness = channel_.readiness();
        wait_for({&readiness, 1}, pause);
      }
    }
    // Nothing is left to save, and tearing LibTorch down takes a while.
    std::_Exit(0);
  }

 private:
  void handle(WakeGpus hint) {
    waking_ = std::async(std::launch::async, wake_gpus, hint.may_claim);
  }

  void handle(DescribeHost /*question*/) {
    HostDescription host{.libtorch_version = TORCH_VERSION};
    find_gpus(host);
    channel_.send(host);
  }

  void handle(const DescribePlugin& question) {
    const ActivityScope scope(own_activity().driver, 0);
    try {
      channel_.send(load_plugin(question.path).description);
    } catch (const std::exception& error) {
      channel_.send(PluginDescription{.error = message_of(error)});
    }
  }

  void handle(const Inspect& question) {
    const ActivityScope scope(own_activity().driver, 0);
    channel_.send(inspector_.inspect(question));
  }

  void handle(const AssignWorker& assignment) {
    try {
      if (assignment.has_lanes) {
        driver_ = std::make_unique<SharedGpuDriver>(channel_, assignment, std::move(data_));
      } else {
        driver_ = std::make_unique<SoloDriver>(channel_, assignment, std::move(data_));
      }
      own_activity().has_device = true;
    } catch (const std::exception& error) {
      // No job is to blame, and each that was sent here would fail in turn.
      channel_.send(Interrupted{c10::str("GPU ", assignment.gpu, " of ", host_name(),
                                         " cannot be used: ", message_of(error))});
    }
  }

  template <typename Order>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the driver's orders are moved on.
  void handle([[maybe_unused]] Order order) {
    if constexpr (!requires { driver_->handle(std::move(order)); }) {
      throw std::logic_error("the worker got a message that is not for workers");
    } else if (driver_) {
      driver_->handle(std::move(order));
    }
  }

  Channel channel_{FileDescriptor(kWorkerChannelDescriptor)};
  std::future<void> waking_;
  DataCache data_;
  Inspector inspector_{channel_, data_};
  std::unique_ptr<Driver> driver_;
};

}  // namespace
}  // namespace packrun::worker

/// The library's one export, for program/main.cpp and for Python's packrun._worker.
extern "C" [[gnu::visibility("default")]] int packrun_worker_main() {
  if (::fcntl(packrun::kWorkerChannelDescriptor, F_GETFD) < 0) {
    std::cerr << "packrun-worker is started by packrun, and not by hand\n";
    return 2;
  }
  try {
    packrun::worker::prepare_process();
    static packrun::worker::Worker worker;  // never destroyed, since its threads may be stuck
    worker.serve();
  } catch (const std::exception& error) {
    std::cerr << packrun::worker::message_of(error) << '\n';
  }
  std::_Exit(1);
}
