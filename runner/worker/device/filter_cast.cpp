#include "runner/worker/device/filter_cast.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace packrun::worker {
namespace {

struct FilterCasting : torch::autograd::Function<FilterCasting> {
  static std::vector<at::Tensor> forward(torch::autograd::AutogradContext* context,
                                         at::TensorList filters, bool rounds) {
    context->saved_data["rounds"] = rounds;
    context->set_materialize_grads(false);  // zeros would let an unused filter decay
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return cast_filters(filters, rounds);
  }

  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          std::vector<at::Tensor> gradients) {
    std::vector<at::Tensor> given = gradients;
    std::erase_if(given, [](const at::Tensor& gradient) { return !gradient.defined(); });
    if (!given.empty()) {
      given = cast_filters(given, !context->saved_data["rounds"].toBool());
    }
    auto next = given.begin();
    for (at::Tensor& gradient : gradients) {
      gradient = gradient.defined() ? *next++ : gradient;
    }
    gradients.emplace_back();
    return gradients;
  }
};

std::vector<at::Tensor> cast_each_filter(at::TensorList filters, bool rounds) {
  std::vector<at::Tensor> results;
  for (const at::Tensor& filter : filters) {
    results.push_back(cast_filter(filter, rounds));
  }
  return results;
}

TORCH_LIBRARY_FRAGMENT(packrun, library) {
  library.def("cast_filters(Tensor[] filters, bool rounds) -> Tensor[]");
  library.impl("cast_filters", c10::DispatchKey::CompositeExplicitAutograd, cast_each_filter);
  library.impl("cast_filters", c10::DispatchKey::Autograd,
               [](at::TensorList filters, bool rounds) -> std::vector<at::Tensor> {
                 return FilterCasting::apply(filters, rounds);
               });
}

}  // namespace

std::vector<at::Tensor> cast_filters(at::TensorList filters, bool rounds) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("packrun::cast_filters", "")
                             .typed<decltype(cast_filters)>();
  return op.call(filters, rounds);
}

at::Tensor cast_filter(const at::Tensor& filter, bool rounds) {
  return rounds ? filter.to(at::kBFloat16, false, true, at::MemoryFormat::ChannelsLast)
                : filter.to(at::kFloat, false, true, at::MemoryFormat::Contiguous);
}

}  // namespace packrun::worker
