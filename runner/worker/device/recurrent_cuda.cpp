// Takes over recurrent layers with dropout on a GPU. cuDNN draws that from one state for the whole
// process, which no checkpoint holds. So it gets one layer at a time, and the dropout between them
// comes from the job's generator.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <torch/library.h>

#include "runner/worker/device/operator_replacement.h"

namespace packrun::worker {
namespace {

using Tensors = std::vector<at::Tensor>;

void run_layers(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto run_usually = [&](torch::jit::Stack& arguments) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, arguments);
  };
  const auto place = [&](const char* name) {
    return static_cast<size_t>(op.schema().argumentIndexWithName(name).value());
  };
  const size_t count = op.schema().arguments().size();
  const torch::jit::Stack given = torch::jit::last(*stack, count).vec();
  const int64_t layers = given[place("num_layers")].toInt();
  const double rate = given[place("dropout")].toDouble();
  if (layers < 2 || rate == 0 || !given[place("train")].toBool()) {
    run_usually(*stack);
    return;
  }
  const c10::IValue& first = given[place("hx")];
  const Tensors first_states =
      first.isTensor() ? Tensors{first.toTensor()} : first.toTensorVector();
  const Tensors weights = given[place("params")].toTensorVector();
  const int64_t per_layer = std::ssize(weights) / layers;
  const int64_t directions = given[place("bidirectional")].toBool() ? 2 : 1;

  const WithoutWarnings quietly;  // that each layer's weights are copied
  at::Tensor x = given.front().toTensor();
  std::vector<Tensors> last_states(first_states.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    Tensors states = first_states;
    for (at::Tensor& state : states) {
      state = state.narrow(0, layer * directions, directions);
    }
    Tensors own(weights.begin() + layer * per_layer, weights.begin() + (layer + 1) * per_layer);
    // Or a first layer without biases would read the next layer's weights as its biases.
    own.front() = own.front().clone();
    torch::jit::Stack call = given;
    call.front() = layer > 0 ? at::dropout(x, rate, /*train=*/true) : x;
    call[place("hx")] = first.isTensor() ? c10::IValue(states.front()) : c10::IValue(states);
    call[place("params")] = own;
    call[place("num_layers")] = 1;
    call[place("dropout")] = 0.0;
    run_usually(call);
    x = call.front().toTensor();
    for (size_t state = 0; state < last_states.size(); ++state) {
      last_states[state].push_back(call[state + 1].toTensor());
    }
  }
  torch::jit::drop(*stack, count);
  stack->emplace_back(x);
  for (const Tensors& states : last_states) {
    stack->emplace_back(at::cat(states));
  }
}

void take_over(torch::Library& library) {
  for (const std::string cell : {"lstm", "gru", "rnn_tanh", "rnn_relu"}) {
    for (const char* form : {".input", ".data"}) {
      library.impl((cell + form).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_layers>());
    }
  }
}

TORCH_LIBRARY_IMPL(aten, AutogradCUDA, library) {
  take_over(library);
}

// For inference mode.
TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  take_over(library);
}

}  // namespace
}  // namespace packrun::worker
