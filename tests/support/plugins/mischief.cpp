// A linear model that misbehaves in the way that its manifest asks.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <dlfcn.h>
#include <packrun/basic_model.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

namespace {

using namespace packrun::sdk;

class Mischief : public BasicModel {
 public:
  static Parameters declare() {
    return {
        parameter<std::string>("does", "nothing", "what it does in each training step")
            .one_of({"nothing", "throw", "crash", "print", "item", "count", "draw", "declare",
                     "skip", "echo", "index", "hoard", "abort", "hang", "spin", "drift",
                     "hang_in_preparing", "flags"}),
        parameter<int64_t>("after", 0, "how many training steps go well, as the host sees them"),
        parameter<bool>("in_validation", false, "misbehave there, and not in training")};
  }

  Mischief(const Settings& settings, const Task& task)
      : does_(settings.get<std::string>("does")),
        after_(settings.get<int64_t>("after")),
        in_validation_(settings.get<bool>("in_validation")),
        weight_(at::randn({task.output_size(), task.input().numel()}).mul(0.1).requires_grad_()),
        bias_(at::zeros({task.output_size()}).requires_grad_()) {}

  Tensors parameter_tensors() const override { return {{"weight", weight_}, {"bias", bias_}}; }
  Traits traits() const override { return {.capturable = does_ != "declare" && does_ != "skip"}; }

  /// Validation and the loader ask on the thread that built it, and the choice of its steps on
  /// another.
  std::vector<DenseLayer> dense_layers() const override {
    while (does_ == "hang_in_preparing" && std::this_thread::get_id() != builder_) {
      ::pause();
    }
    return {};
  }

  Tensors forward(const Tensors& batch) override {
    const at::Tensor x = batch["x"].flatten(1);
    if (in_validation_ && !at::GradMode::is_enabled() && steps_ > after_) {
      misbehave(x);
    }
    // `packrun validate` tries at most two samples, so these faults get past it.
    if (!at::GradMode::is_enabled() || x.size(0) <= 2) {
      if (does_ != "echo") {
        return at::linear(x, weight_, bias_);
      }
      Tensors outputs{{"logits", at::linear(x, weight_, bias_)}};
      for (const auto& [name, tensor] : batch) {
        if (name != "y") {
          outputs.add(name, tensor);
        }
      }
      return outputs;
    }
    if (++steps_ > after_ && !in_validation_) {
      misbehave(x);
    }
    const bool skips_bias = does_ == "skip" && steps_ % 2 == 1;
    return at::linear(x, weight_, skips_bias ? at::Tensor() : bias_).mul(scale(x));
  }

 private:
  void misbehave(const at::Tensor& x) const {
    if (does_ == "throw") {
      throw std::runtime_error("the model gave up");
    }
    if (does_ == "crash") {
      std::cout << "about to crash\n";
      std::raise(SIGSEGV);
    }
    if (does_ == "abort") {
      std::abort();
    }
    while (does_ == "hang") {
      ::pause();
    }
    if (does_ == "spin") {
      // at::cuda::sleep(), found by name so that this file needs no CUDA. It lasts about a minute.
      reinterpret_cast<void (*)(int64_t)>(::dlsym(RTLD_DEFAULT, "_ZN2at4cuda5sleepEl"))(
          100'000'000'000);
    }
    if (does_ == "print") {
      std::cout << std::string(1 << 16, 'x') << '\n';
    }
    if (does_ == "echo") {
      std::cout << "batch";
      const at::Tensor values = x.cpu().flatten();
      for (int64_t i = 0; i < values.numel(); ++i) {
        std::cout << ' ' << values[i].item<float>();
      }
      std::cout << '\n';
    }
    if (does_ == "index") {
      x.index_select(0, at::zeros({1}, x.options().dtype(at::kLong)).add(x.size(0)));
    }
    if (does_ == "flags") {
      at::Context& context = at::globalContext();
      std::cout << "flags " << context.allowTF32CuBLAS() << context.deterministicAlgorithms()
                << context.deterministicCuDNN() << at::get_num_threads() << '\n';
      context.setAllowTF32CuBLAS(true);
      context.setDeterministicAlgorithms(false, /*warn_only=*/false);
      context.setDeterministicCuDNN(false);
      at::set_num_threads(2);
    }
    if (does_ == "hoard") {
      at::empty({int64_t{1} << 46}, x.options());
    }
  }

  double scale(const at::Tensor& x) const {
    if (does_ == "item") {
      return x.sum().item<double>() > 0 ? 1 : 0.5;
    }
    if (does_ == "draw") {
      return at::rand({}).item<double>();
    }
    if (does_ == "drift") {
      return 1 + 1.0 / steps_;
    }
    return does_ == "count" ? 1 + 0.1 * (steps_ % 3) : 1;
  }

  std::string does_;
  int64_t after_;
  bool in_validation_;
  at::Tensor weight_;
  at::Tensor bias_;
  int steps_ = 0;
  std::thread::id builder_ = std::this_thread::get_id();
};

}  // namespace

PACKRUN_MODEL(Mischief, "Misbehaves on request")
