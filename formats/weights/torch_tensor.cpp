#include "formats/weights/torch_tensor.h"

#include <fmt/format.h>

namespace packrun::formats {
namespace {

using pickle::Object;
using pickle::Value;

constexpr std::string_view kRebuild = "_rebuild_";
constexpr int kMaxWrappers = 4;

// Types that PyTorch gained later have no storage class: an untyped one comes with a dtype.
constexpr TypeNames<14> kTorchTypeNames{{
    {"BoolStorage", ElementType::boolean},
    {"ByteStorage", ElementType::uint8},
    {"CharStorage", ElementType::int8},
    {"ShortStorage", ElementType::int16},
    {"IntStorage", ElementType::int32},
    {"LongStorage", ElementType::int64},
    {"HalfStorage", ElementType::float16},
    {"BFloat16Storage", ElementType::bfloat16},
    {"FloatStorage", ElementType::float32},
    {"DoubleStorage", ElementType::float64},
    {"UntypedStorage", ElementType::uint8},
    {"uint16", ElementType::uint16},
    {"uint32", ElementType::uint32},
    {"uint64", ElementType::uint64},
}};

void require(bool holds) {
  if (!holds) {
    throw FormatError("its description is damaged");
  }
}

template <typename T>
T item(const Object* tuple, size_t index) {
  require(tuple != nullptr && index < tuple->items.size() &&
          std::holds_alternative<T>(tuple->items[index]));
  return std::get<T>(tuple->items[index]);
}

std::vector<int64_t> sizes(const Object* tuple) {
  require(tuple->items.size() <= kMaxAxes);
  std::vector<int64_t> result(tuple->items.size());
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = item<int64_t>(tuple, i);
  }
  return result;
}

TorchTensor describe_plain_tensor(std::string_view function, const Object* arguments) {
  const bool has_dtype = function == "_rebuild_tensor_v3";
  if (!has_dtype && function != "_rebuild_tensor_v2" && function != "_rebuild_tensor") {
    throw FormatError(fmt::format("it is made by {}, so is not a plain dense tensor with data",
                                  quoted_text(function)));
  }
  const TorchStorage storage = describe_storage(*item<Object*>(arguments, 0));
  const ElementType type =
      has_dtype ? tensor_type(kTorchTypeNames, item<Object*>(arguments, 6)->name) : storage.type;
  // A last dictionary holds flags that change what the stored numbers mean.
  const Object* flags = pickle::object_in(arguments->items.back());
  if (flags != nullptr && !flags->entries.empty() &&
      flags->entries[0] == Value(std::string_view("neg"))) {
    throw FormatError("it is a negated view: save tensor.resolve_neg()");
  }
  return {storage, type, item<int64_t>(arguments, 1), sizes(item<Object*>(arguments, 2)),
          sizes(item<Object*>(arguments, 3))};
}

}  // namespace

bool is_tensor(const Object& object) {
  return object.kind == Object::Kind::call && object.module.starts_with("torch.") &&
         object.name.starts_with(kRebuild);
}

TorchTensor describe_tensor(const Object& tensor) {
  std::string_view function = tensor.name;
  const Object* arguments = tensor.arguments;
  for (int i = 0; i < kMaxWrappers; ++i) {
    if (function.starts_with("_rebuild_parameter")) {
      const Object* data = item<Object*>(arguments, 0);
      function = data->name;
      arguments = data->arguments;
    } else if (function.starts_with("_rebuild_from_type")) {  // a subclass, or with attributes
      function = item<Object*>(arguments, 0)->name;
      arguments = item<Object*>(arguments, 2);
    }
  }
  return describe_plain_tensor(function, arguments);
}

bool is_storage(const Object& object) {
  return object.kind == Object::Kind::persistent_id && object.arguments != nullptr &&
         !object.arguments->items.empty() &&
         object.arguments->items[0] == Value(std::string_view("storage"));
}

TorchStorage describe_storage(const Object& storage) {
  // ("storage", class, key, device, size), and before PyTorch 1.6 the view that it is, or None.
  require(is_storage(storage));
  const Object* id = storage.arguments;
  if (pickle::object_in(id->items.back()) != nullptr) {
    throw FormatError("it views a storage as PyTorch 0.3 did: load it in Python and save it again");
  }
  return {item<std::string_view>(id, 2), tensor_type(kTorchTypeNames, item<Object*>(id, 1)->name)};
}

}  // namespace packrun::formats
