// The kernels of packrun::conv_stage, a sample at a time.
#include "runner/worker/device/conv_stage.h"

#include "tests/support/emulated_gpu/stream.h"

namespace packrun::worker {
namespace {

template <int Kernel>
void run_stage(StagePass pass, const convnet::Stage& stage) {
  std::vector<float> image(stage.shape.image_floats());
  std::vector<convnet::Winner> winners(stage.shape.outputs * stage.shape.places());
  for (int sample = 0; sample < stage.samples; ++sample) {
    convnet::load_image(stage, sample, image.data(), 0, 1);
    if (pass == StagePass::forward) {
      convnet::forward<Kernel>(stage, sample, image.data(), 0, 1);
      continue;
    }
    convnet::load_winners(stage, sample, winners.data(), 0, 1);
    convnet::weight_gradients<Kernel>(stage, sample, image.data(), winners.data(), 0, 1);
    if (stage.input_gradient != nullptr) {
      convnet::input_gradients<Kernel>(stage, sample, winners.data(), 0, 1);
    }
  }
}

}  // namespace

void queue_stage(StagePass pass, const convnet::Stage& stage, c10::Device /*device*/) {
  emulated::Stream::current()->submit([pass, stage](emulated::RandomState& /*random*/) {
    stage.shape.kernel == 3 ? run_stage<3>(pass, stage) : run_stage<5>(pass, stage);
  });
}

}  // namespace packrun::worker
