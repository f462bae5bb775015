#include "tests/support/emulated_gpu/operators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/item_native.h>
#include <ATen/ops/to_native.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "runner/worker/kernels/sample_order.h"
#include "tests/support/emulated_gpu/stream.h"

namespace packrun::emulated {
namespace {

using torch::jit::Stack;

// It lies below autograd and autocast, and LibTorch itself does not use it.
constexpr c10::DispatchKey kKey = c10::DispatchKey::Fake;
constexpr int kUnwrittenByte = 0xff;  // NaN, or -1
constexpr int64_t kMostElements = int64_t{1} << 36;

std::atomic<int64_t> bytes_in_use;
std::atomic<int64_t> most_bytes_in_use;

class DeviceAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const std::shared_ptr<void> memory(c10::alloc_cpu(bytes + 1), [bytes](void* freed) {
      std::memset(freed, kUnwrittenByte, bytes);
      c10::free_cpu(freed);
    });
    std::memset(memory.get(), kUnwrittenByte, bytes);
    const std::shared_ptr<Stream>& stream = Stream::current();
    if (stream->recording) {
      stream->recording->memory.push_back(memory);
    }
    const auto size = static_cast<int64_t>(bytes);
    most_bytes_in_use = std::max<int64_t>(most_bytes_in_use, bytes_in_use += size);
    return {memory.get(), new Block{memory, size, stream}, free_block, kDevice};
  }

  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }

 private:
  struct Block {
    std::shared_ptr<void> memory;
    int64_t bytes;
    std::weak_ptr<Stream> stream;
  };

  static void free_block(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    bytes_in_use -= block->bytes;
    if (const std::shared_ptr<Stream> stream = block->stream.lock()) {
      stream->release(std::move(block->memory));
    }
  }
};

bool is_on_device(const at::Tensor& tensor) {
  return tensor.device() == kDevice;
}

/// The same memory as a tensor of the host. It does not keep that memory alive.
at::Tensor address_of(const at::Tensor& tensor) {
  at::Tensor alias =
      at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
  alias._set_conj(tensor.is_conj());
  return alias;
}

at::Tensor filled_like(const at::Tensor& tensor, int byte) {
  at::Tensor filled = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.scalar_type());
  if (filled.numel() > 0) {
    std::memset(filled.data_ptr(), byte, filled.storage().nbytes());
  }
  return filled;
}

at::Tensor on_device_like(const at::Tensor& tensor) {
  static DeviceAllocator allocator;
  return at::detail::empty_strided_generic(tensor.sizes(), tensor.strides(), &allocator,
                                           c10::DispatchKeySet(c10::DispatchKey::CPU),
                                           tensor.scalar_type());
}

/// The values with each tensor changed, also in lists, and with the host for any device.
template <typename Change>
Stack with_tensors(c10::ArrayRef<c10::IValue> values, const Change& change) {
  Stack changed;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) {
      changed.emplace_back(change(value.toTensor()));
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      c10::impl::GenericList list(value.toList().elementType());
      for (c10::IValue& item : with_tensors(value.toListRef(), change)) {
        list.push_back(std::move(item));
      }
      changed.emplace_back(std::move(list));
    } else {
      changed.push_back(value.isDevice() ? c10::IValue(c10::Device(c10::kCPU)) : value);
    }
  }
  return changed;
}

std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  with_tensors(values, [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  return tensors;
}

/// Set while an operator that may draw random numbers runs, for those that it calls in turn.
struct Drawing {
  at::Generator generator;
  bool has_drawn = false;
};
thread_local Drawing* drawing = nullptr;

void pass_on(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), &stack);
}

void lend_generator(const c10::OperatorHandle& op, Stack& stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (arguments[index].name() == "generator") {
      torch::jit::peek(stack, index, arguments.size()) = drawing->generator;
      drawing->has_drawn = true;
    }
  }
}

/// Leaves the results in `stack`, and returns whether the operator drew random numbers.
bool run_on_host(const c10::OperatorHandle& op, Stack& stack, RandomState random) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  if (!op.hasTag(at::Tag::nondeterministic_seeded)) {
    op.callBoxed(stack);
    return false;
  }
  Drawing own{at::detail::createCPUGenerator(kernels::mix(random.seed, random.offset))};
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const c10::impl::ForceDispatchKeyGuard caught(keys.included_.add(kKey),
                                                keys.excluded_.remove(kKey));
  const std::shared_ptr<Drawing> lent(drawing = &own, [](Drawing*) { drawing = nullptr; });
  op.callBoxed(stack);
  return own.has_drawn;
}

/// Queues the operator, which then leaves its results in `outputs`.
void queue_operator(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                    const std::vector<at::Tensor>& outputs, bool draws) {
  const Stack frozen = with_tensors(arguments, [](const at::Tensor& tensor) {
    if (is_on_device(tensor)) {
      return address_of(tensor);
    }
    return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
  });
  Stream::current()->submit(
      [op, frozen, outputs, draws,
       has_gradients = at::GradMode::is_enabled()](RandomState& random) {
        const c10::impl::ExcludeDispatchKeyGuard uncaught(kKey);
        const at::AutoGradMode gradients(has_gradients);
        Stack stack = frozen;
        run_on_host(op, stack, random);
        random.offset += draws ? 1 : 0;
        const at::AutoDispatchBelowADInplaceOrView no_autograd;
        const std::vector<at::Tensor> results = tensors_in(stack);
        for (size_t index = 0; index < outputs.size(); ++index) {
          outputs[index].copy_(results.at(index));
        }
      },
      draws);
}

bool is_view(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const c10::AliasInfo* alias =
      schema.returns().empty() ? nullptr : schema.returns().front().alias_info();
  return (alias != nullptr && !alias->isWrite()) || op.hasTag(at::Tag::inplace_view) ||
         schema.name() == "aten::_unsafe_view" || schema.name().starts_with("aten::unsafe_split");
}

/// One call of an operator that involves the device.
class Call {
 public:
  Call(const c10::OperatorHandle& op, Stack arguments)
      : op_(op), schema_(op.schema()), arguments_(std::move(arguments)) {}

  Stack run() const {
    check_devices();
    Stream& stream = *Stream::current();
    const bool returns_arguments = std::ranges::all_of(
        schema_.returns(), [](const c10::Argument& result) { return result.alias_info(); });
    if (waits_for_stream()) {
      stream.synchronize();
      Stack results = with_tensors(arguments_, [](const at::Tensor& tensor) {
        return is_on_device(tensor) ? address_of(tensor) : tensor;
      });
      stream.random.offset += run_on_host(op_, results, stream.random) ? 1 : 0;
      return returns_arguments ? written_arguments()
                               : with_tensors(results, [&](const at::Tensor& result) {
                                   return gives_to_host() ? result : upload(result);
                                 });
    }
    if (returns_arguments) {
      queue_operator(op_, arguments_, {}, op_.hasTag(at::Tag::nondeterministic_seeded));
      return written_arguments();
    }
    return queue_with_results();
  }

 private:
  static at::Tensor upload(const at::Tensor& tensor) {
    at::Tensor uploaded = on_device_like(tensor);
    address_of(uploaded).copy_(tensor);
    return uploaded;
  }

  /// A run on zeros shows the results' shapes.
  Stack queue_with_results() const {
    const bool only_allocates = schema_.name().find("empty") != std::string::npos;
    if (schema_.name() == "aten::empty") {
      const int64_t elements = c10::multiply_integers(arguments_.front().toIntVector());
      TORCH_CHECK(elements < kMostElements, "CUDA out of memory. Tried to allocate ", elements,
                  " numbers");
    }
    Stack shapes = with_tensors(arguments_, [](const at::Tensor& tensor) {
      return is_on_device(tensor) ? filled_like(tensor, 0) : tensor;
    });
    const bool draws = run_on_host(op_, shapes, {});
    std::vector<at::Tensor> outputs;
    Stack results = with_tensors(shapes, [&](const at::Tensor& shape) {
      if (gives_to_host()) {
        return outputs.emplace_back(filled_like(shape, kUnwrittenByte));
      }
      at::Tensor result = on_device_like(shape);
      outputs.push_back(address_of(result));
      return result;
    });
    if (!only_allocates && !outputs.empty()) {
      queue_operator(op_, arguments_, outputs, draws);
    }
    return results;
  }

  Stack written_arguments() const {
    Stack written;
    for (size_t index = 0; written.size() < schema_.returns().size(); ++index) {
      const c10::AliasInfo* alias = schema_.arguments().at(index).alias_info();
      if (alias != nullptr && alias->isWrite()) {
        written.push_back(arguments_[index]);
      }
    }
    return written;
  }

  bool is_copy() const {
    return schema_.name() == "aten::copy_" || schema_.name() == "aten::_to_copy";
  }

  bool gives_to_host() const {
    return std::ranges::any_of(arguments_, [](const c10::IValue& argument) {
      return argument.isDevice() && argument.toDevice() != kDevice;
    });
  }

  /// Whether CUDA would make the host wait, which it does not allow in a capture.
  bool waits_for_stream() const {
    const std::vector<at::Tensor> tensors = tensors_in(arguments_);
    if (is_copy()) {
      const bool crosses = gives_to_host() || !std::ranges::all_of(tensors, is_on_device);
      const bool fills_host = schema_.name() == "aten::copy_" && !is_on_device(tensors.front());
      const int non_blocking = schema_.argumentIndexWithName("non_blocking").value();
      return fills_host || (crosses && !arguments_[non_blocking].toBool());
    }
    if (schema_.name() == "aten::index") {
      return std::any_of(tensors.begin() + 1, tensors.end(),
                         [](const at::Tensor& index) { return index.scalar_type() == at::kBool; });
    }
    return op_.hasTag(at::Tag::data_dependent_output) || op_.hasTag(at::Tag::dynamic_output_shape);
  }

  void check_devices() const {
    const bool may_mix = is_copy() || schema_.name().starts_with("aten::index") ||
                         schema_.argumentIndexWithName("device").has_value();
    for (const at::Tensor& tensor : tensors_in(arguments_)) {
      TORCH_CHECK(may_mix || tensor.dim() == 0 || is_on_device(tensor), schema_.name(),
                  " expected all tensors to be on the same device");
    }
  }

  const c10::OperatorHandle& op_;
  const c10::FunctionSchema& schema_;
  Stack arguments_;
};

bool involves_device(c10::ArrayRef<c10::IValue> arguments) {
  return std::ranges::any_of(tensors_in(arguments), is_on_device) ||
         std::ranges::any_of(arguments, [](const c10::IValue& argument) {
           return argument.isDevice() && argument.toDevice() == kDevice;
         });
}

/// As with CUDA, each copy to the device comes down to copy_(), which the worker may take over.
/// Returns whether the call was such a copy.
bool run_upload(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
  const c10::ArrayRef<c10::IValue> arguments =
      torch::jit::last(stack, op.schema().arguments().size());
  const std::string& name = op.schema().name();
  if (name == "aten::_to_copy" && !is_on_device(arguments[0].toTensor())) {
    pass_on(op, keys, stack);
    return true;
  }
  if (name != "aten::copy_" || is_on_device(arguments[1].toTensor()) || arguments[2].toBool()) {
    return false;
  }
  Stream& stream = *Stream::current();
  if (!stream.recording) {
    stream.synchronize();
  }
  const size_t recorded = stream.recording ? stream.recording->work.size() : 0;
  pass_on(op, keys, stack);
  if (stream.recording && stream.recording->work.size() == recorded) {
    stream.synchronize();  // which refuses
  }
  return true;
}

/// CUDA's kernels for these first copy any indices that are on the host.
void upload_indices(const c10::OperatorHandle& op, Stack& stack) {
  const std::optional<int> place = op.schema().argumentIndexWithName("indices");
  if (!place || op.schema().name().find("index") == std::string::npos) {
    return;
  }
  c10::IValue& indices = torch::jit::peek(stack, *place, op.schema().arguments().size());
  indices = with_tensors(indices, [](const at::Tensor& each) { return each.to(kDevice); }).front();
}

void on_operator(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const size_t count = op.schema().arguments().size();
  if (drawing != nullptr) {
    lend_generator(op, *stack);
  }
  const bool is_composite =
      op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
  const bool is_traced = keys.has(c10::DispatchKey::Python);  // by torch.compile, with no data
  if (is_composite || is_traced || is_view(op) ||
      !involves_device(torch::jit::last(*stack, count))) {
    pass_on(op, keys, *stack);
    return;
  }
  TORCH_CHECK(Stream::current(), op.schema().name(), " uses the device outside any lane");
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  if (run_upload(op, keys, *stack)) {
    return;
  }
  upload_indices(op, *stack);
  const c10::impl::ExcludeDispatchKeyGuard uncaught(kKey);
  for (c10::IValue& result : Call(op, torch::jit::pop(*stack, count)).run()) {
    stack->push_back(std::move(result));
  }
}

TORCH_LIBRARY_IMPL(_, Fake, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&on_operator>());
}

/// torch.tensor() turns the key off, while it reads any tensors in its list and moves its result.
template <typename Work>
auto caught(const Work& work) {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const c10::impl::ForceDispatchKeyGuard again(keys.included_, keys.excluded_.remove(kKey));
  return work();
}

at::Tensor to_device(const at::Tensor& tensor, c10::Device device, c10::ScalarType type,
                     bool non_blocking, bool copy, std::optional<c10::MemoryFormat> format) {
  const auto move = [&] {
    return at::native::to(tensor, device, type, non_blocking, copy, format);
  };
  return device == kDevice ? caught(move) : move();
}

c10::Scalar item(const at::Tensor& tensor) {
  const auto read = [&] { return at::native::item(tensor); };
  return is_on_device(tensor) ? caught(read) : read();
}

TORCH_LIBRARY_IMPL(aten, BackendSelect, library) {
  library.impl("to.device", to_device);
  library.impl("item", item);
}

}  // namespace

void catch_operators() {
  c10::impl::tls_set_dispatch_key_included(kKey, true);
}

int64_t peak_bytes_during(const std::function<void()>& work) {
  const int64_t before = most_bytes_in_use = bytes_in_use.load();
  work();
  return most_bytes_in_use - before;
}

}  // namespace packrun::emulated
