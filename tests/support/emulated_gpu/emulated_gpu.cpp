// Stands in for gpu_cuda.cpp, so that a machine without a GPU runs the packed path. It knows
// nothing of CUDA's own kernels and libraries, and a model's branches share their lane's stream.
#include <utility>

#include "runner/protocol/messages.h"
#include "runner/worker/device/device.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/kernels/fused_mlp/training.h"
#include "runner/worker/kernels/layers/layer.h"
#include "runner/worker/plan/stopwatch.h"
#include "tests/support/emulated_gpu/operators.h"
#include "tests/support/emulated_gpu/stream.h"

namespace packrun::worker {
namespace {

using emulated::RandomState;
using emulated::Stream;

constexpr const char* kGpuType = "Emulated GPU";
constexpr int64_t kMemoryBytes = int64_t{80} << 30;

class QueuedKernels final : public kernels::Kernels {
 public:
  explicit QueuedKernels(Stream& stream) : stream_(&stream) {}

  void run(const kernels::Gather& gather) const override { queue(gather); }
  void run(const layers::Pass& pass) const override { queue(pass); }
  void run(const kernels::CrossEntropy& loss) const override { queue(loss); }
  void run(const kernels::Deposit& deposit) const override { queue(deposit); }
  void run(const kernels::Update& update) const override { queue(update); }
  void run(const fused_mlp::Training& training) const override { queue(training); }

 private:
  template <typename Arguments>
  void queue(const Arguments& arguments) const {
    stream_->submit([arguments](RandomState& /*random*/) { kernels::CpuKernels().run(arguments); });
  }

  Stream* stream_;
};

class EmulatedLane final : public Lane {
 public:
  void enter() override {
    Stream::current() = stream_;
    emulated::catch_operators();
  }

  void seed(uint64_t seed) override {
    enter();
    stream_->random = {seed};
  }

  std::string generator_state() const override {
    return {reinterpret_cast<const char*>(&stream_->random), sizeof(RandomState)};
  }

  void set_generator_state(const std::string& state) override {
    state.copy(reinterpret_cast<char*>(&stream_->random), sizeof(RandomState));
  }

  const kernels::Kernels& kernels() const override { return kernels_; }
  Mark mark() override { return stream_->mark(); }
  bool has_reached(Mark mark) override { return stream_->has_reached(mark); }

  void wait() override {
    stream_->synchronize();
    if (companion_) {
      companion_->wait();
    }
  }

  Lane& companion() override {
    if (!companion_) {
      companion_ = std::make_unique<EmulatedLane>();
    }
    return *companion_;
  }

  void follow(Lane& other) override { stream_->follow(dynamic_cast<EmulatedLane&>(other).stream_); }
  void enter_branch(int64_t /*index*/) override {}
  int join_branches() override { return 1; }

  Graph capture(const std::function<void()>& work) override {
    return capture_to_stack(work).replay;
  }

  StackableGraph capture_to_stack(const std::function<void()>& work) override {
    stream_->recording = std::make_shared<emulated::Recording>();
    try {
      work();
    } catch (const std::exception& error) {
      stream_->recording.reset();
      throw CaptureError(message_of(error));
    }
    const auto graph =
        std::make_shared<Recorded>(Recorded{stream_, std::exchange(stream_->recording, nullptr)});
    return {[graph] { graph->stream->launch(graph->recording, graph->stream->random); },
            graph->recording->work.size(), 0, graph};
  }

  Graph stack(const std::vector<StackableGraph>& graphs) override {
    return [stream = stream_, graphs] {
      for (const StackableGraph& graph : graphs) {
        const auto& own = *static_cast<const Recorded*>(graph.recording.get());
        stream->launch(own.recording, own.stream->random);
      }
    };
  }

 private:
  struct Recorded {
    std::shared_ptr<Stream> stream;
    std::shared_ptr<emulated::Recording> recording;
  };

  std::shared_ptr<Stream> stream_ = std::make_shared<Stream>();
  QueuedKernels kernels_{*stream_};
  std::unique_ptr<Lane> companion_;
};

class EmulatedGpu final : public Device {
 public:
  c10::Device id() const override { return emulated::kDevice; }
  std::string gpu_type() const override { return kGpuType; }
  int64_t memory_bytes() const override { return kMemoryBytes; }
  std::unique_ptr<Lane> make_lane() override { return std::make_unique<EmulatedLane>(); }

  std::optional<fused_mlp::Layout> fused_layout(const fused_mlp::ChainShape& shape) const override {
    return fused_mlp::choose_cpu_layout(shape);
  }

  /// Only on request, since most tests are about LibTorch's kernels.
  bool has_layer_kernels() const override { return std::getenv("EMULATED_LAYERS") != nullptr; }

  void run_aside(const std::function<void()>& work) override {
    const std::shared_ptr<Stream> before = Stream::current();
    EmulatedLane lane;
    lane.enter();
    work();
    lane.wait();
    Stream::current() = before;
  }

  int64_t peak_bytes_of(const std::function<void()>& work) override {
    return emulated::peak_bytes_during(work);
  }

  /// One small kernel, so that every job leaves room for others.
  std::vector<KernelRecord> trace(const std::function<void()>& work) override {
    work();
    const Stopwatch watch;
    Stream::current()->synchronize();
    return {{.seconds = watch.seconds(),
             .blocks = 1,
             .threads = 128,
             .registers_per_thread = 32,
             .name = "emulated_kernel"}};
  }

  void release_cached_memory() override {}
  std::string lasting_fault() override { return Stream::fault(); }
};

}  // namespace

std::unique_ptr<Device> open_gpu(int /*index*/) {
  TORCH_CHECK(std::getenv("EMULATED_REFUSAL") == nullptr, "the device is busy or unavailable");
  return std::make_unique<EmulatedGpu>();
}

void wake_gpus(bool /*may_claim*/) {}

void find_gpus(HostDescription& host) {
  host.cuda_version = "13.0";
  host.gpus.push_back({0, "0", {kGpuType, kMemoryBytes, 132, 2048, 32, 65536, 65536}});
}

}  // namespace packrun::worker
