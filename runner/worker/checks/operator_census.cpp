#include "runner/worker/checks/operator_census.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace packrun::worker {
namespace {

thread_local OperatorCensus* current_census = nullptr;

bool is_aten(const at::RecordFunction& call) {
  return current_census != nullptr && std::string_view(call.name()).starts_with("aten::");
}

void note_what_layout_affects(const at::RecordFunction& call, StepContents& contents) {
  // Every other operator that draws a number for each element calls one of these.
  constexpr std::array<std::string_view, 7> kDrawing{
      "aten::native_dropout", "aten::bernoulli_",   "aten::normal_",         "aten::uniform_",
      "aten::random_",        "aten::exponential_", "aten::rrelu_with_noise"};
  if (call.outputs().empty() || !call.outputs().front().isTensor()) {
    return;
  }
  const at::Tensor& output = call.outputs().front().toTensor();
  const std::string_view name = call.name();
  if (name == "aten::convolution") {
    contents.convolved_channels = std::max(contents.convolved_channels, output.size(1));
  } else if (std::ranges::count(kDrawing, name) > 0 && output.dim() == 4) {
    contents.draws_for_pixels |= output.size(2) * output.size(3) > 1;
  }
}

template <typename Counts>
int64_t numbers_written(const at::RecordFunction& call, const Counts& counts) {
  int64_t count = 0;
  for (const c10::IValue& value : call.outputs()) {
    if (value.isTensor() && value.toTensor().defined() && counts(value.toTensor())) {
      const at::Tensor& tensor = value.toTensor();
      // A linear layer may return a view of its own result.
      count += tensor.has_storage() && tensor.is_view() && tensor._base().use_count() > 1
                   ? 0
                   : tensor.numel();
    }
  }
  return count;
}

}  // namespace

OperatorCensus::OperatorCensus(StepContents& contents, int64_t samples)
    : contents_(&contents),
      samples_(samples),
      trains_(at::GradMode::is_enabled()),
      handle_(at::addThreadLocalCallback(
          at::RecordFunctionCallback(
              [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
                if (is_aten(call)) {
                  ++current_census->depth_;
                } else if (current_census != nullptr &&
                           call.scope() == at::RecordScope::BACKWARD_FUNCTION) {
                  current_census->contents_->differentiates_twice |= at::GradMode::is_enabled();
                }
                return nullptr;
              },
              [](const at::RecordFunction& call, at::ObserverContext* /*context*/) {
                if (is_aten(call)) {
                  note_what_layout_affects(call, *current_census->contents_);
                }
                // A backward pass and an update run without gradients.
                if (is_aten(call) && --current_census->depth_ == 0 &&
                    at::GradMode::is_enabled() == current_census->trains_) {
                  const int64_t written =
                      numbers_written(call, [](const at::Tensor& /*any*/) { return true; });
                  current_census->activations_ += written;
                  current_census->contents_->operators += written > 0 ? 1 : 0;
                  current_census->trained_ += numbers_written(
                      call, [](const at::Tensor& each) { return each.requires_grad(); });
                  current_census->images_ +=
                      numbers_written(call, [](const at::Tensor& each) { return each.dim() >= 4; });
                }
              })
              .needsOutputs(true)
              .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}))) {
  current_census = this;
}

OperatorCensus::~OperatorCensus() {
  contents_->activations_per_sample = activations_ / samples_;
  contents_->trained_per_sample = trained_ / samples_;
  contents_->images_per_sample = images_ / samples_;
  current_census = nullptr;
  at::removeCallback(handle_);
}

}  // namespace packrun::worker
