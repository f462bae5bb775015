#include "runner/worker/device/device.h"
#include "runner/worker/device/generators.h"

namespace packrun::worker {
namespace {

/// A CPU worker has one job at a time, so its lane can use the default generator.
class CpuLane final : public Lane {
 public:
  void enter() override {}
  void seed(uint64_t seed) override { seed_cpu_generator(seed); }
  std::string generator_state() const override { return cpu_generator_state(); }
  void set_generator_state(const std::string& state) override { set_cpu_generator_state(state); }
  const kernels::Kernels& kernels() const override { return kernels_; }
  Mark mark() override { return 0; }
  bool has_reached(Mark /*mark*/) override { return true; }
  void wait() override {}
  Lane& companion() override { return *this; }
  void follow(Lane& /*other*/) override {}
  void enter_branch(int64_t /*index*/) override {}
  int join_branches() override { return 1; }
  Graph capture(const std::function<void()>& /*work*/) override {
    throw CaptureError("the CPU has no graphs");
  }

 private:
  kernels::CpuKernels kernels_;
};

class Cpu final : public Device {
 public:
  c10::Device id() const override { return c10::kCPU; }
  std::string gpu_type() const override { return "cpu"; }
  int64_t memory_bytes() const override { return 0; }
  std::unique_ptr<Lane> make_lane() override { return std::make_unique<CpuLane>(); }
  std::optional<fused_mlp::Layout> fused_layout(const fused_mlp::ChainShape& shape) const override {
    return fused_mlp::choose_cpu_layout(shape);
  }
  void run_aside(const std::function<void()>& work) override { work(); }

  int64_t peak_bytes_of(const std::function<void()>& work) override {
    work();
    return 0;
  }

  std::vector<KernelRecord> trace(const std::function<void()>& work) override {
    work();
    return {};
  }

  void release_cached_memory() override {}
  std::string lasting_fault() override { return ""; }
};

}  // namespace

std::unique_ptr<Device> open_cpu() {
  return std::make_unique<Cpu>();
}

}  // namespace packrun::worker
