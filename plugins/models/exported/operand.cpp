#include "plugins/models/exported/operand.h"

#include <ATen/core/jit_type.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>

#include "formats/arrays/array_tensor.h"

namespace packrun::exported {
namespace {

using c10::IValue;
using c10::TypeKind;

/// A number in a tensor's place, as in `x * 2`. Type promotion treats it as a number, and a GPU
/// kernel takes it as an argument, without a copy.
at::Tensor wrap_number(const at::Scalar& number) {
  at::Tensor tensor = at::scalar_tensor(number, at::TensorOptions(number.type()));
  tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

/// Converts a number as Python's bindings do. A boxed kernel takes only its exact type.
IValue coerce(const IValue& value, TypeKind kind) {
  if (!value.isScalar()) {
    return value;
  }
  switch (kind) {
    case TypeKind::TensorType:
      return wrap_number(value.toScalar());
    case TypeKind::FloatType:
      return value.toScalar().toDouble();
    case TypeKind::IntType:
      return value.toScalar().toLong();
    case TypeKind::BoolType:
      return value.toScalar().toBool();
    default:
      return value;
  }
}

struct ToConstant {
  const Precision& precision;

  IValue operator()(TypeCode code) const { return precision(scalar_type(code)); }
  IValue operator()(std::complex<double> value) const { return c10::complex<double>(value); }

  IValue operator()(LayoutCode code) const {
    constexpr LayoutCode kStrided{7};
    TORCH_CHECK(code == kStrided, "sparse tensors are not supported");
    return at::kStrided;
  }

  IValue operator()(MemoryFormatCode code) const {
    using enum at::MemoryFormat;
    constexpr std::array kFormats{Contiguous, ChannelsLast, ChannelsLast3d, Preserve};
    const size_t index = static_cast<size_t>(code) - 1;
    TORCH_CHECK(index < kFormats.size(), "a memory format is unknown");
    return kFormats[index];
  }

  template <typename Other>
  IValue operator()([[maybe_unused]] const Other& value) const {
    if constexpr (std::is_arithmetic_v<Other> || std::is_same_v<Other, std::string>) {
      return value;
    } else {
      return {};
    }
  }
};

}  // namespace

Precision::Precision(const Program& program) {
  for (const StoredTensor& tensor : program.tensors) {
    const at::ScalarType type = formats::to_tensor(tensor.array).scalar_type();
    if (tensor.role == Role::parameter && at::isFloatingType(type) && type != at::kFloat) {
      replaced_.insert(type);
    }
  }
}

at::ScalarType scalar_type(TypeCode code) {
  const StoredType stored = stored_type(code);
  const at::ScalarType type =
      std::ranges::find(formats::kScalarTypes, stored.element, [](const auto& pair) {
        return pair.first;
      })->second;
  return stored.is_complex ? at::toComplexType(type) : type;
}

Operand::Operand(const Argument& argument, c10::TypePtr type, const Precision& precision) {
  if (type && type->kind() == TypeKind::OptionalType) {
    type = type->containedType(0);
  }
  kind_ = type ? type->kind() : TypeKind::AnyType;
  if (const auto* slot = std::get_if<Slot>(&argument.value)) {
    slot_ = *slot;
  } else if (const auto* items = std::get_if<std::vector<Argument>>(&argument.value)) {
    TORCH_CHECK(kind_ == TypeKind::ListType, "it is given a list where it takes none");
    item_type_ = type->containedType(0);
    for (const Argument& item : *items) {
      items_.emplace_back(item, item_type_, precision);
    }
    if (slots().empty()) {
      constant_ = make_list({});
      items_.clear();
    }
  } else {
    constant_ = coerce(std::visit(ToConstant{precision}, argument.value), kind_);
  }
}

IValue Operand::evaluate(const Frame& frame) const {
  if (slot_) {
    return coerce(frame[index_of(*slot_)], kind_);
  }
  return items_.empty() ? constant_ : make_list(frame);
}

IValue Operand::make_list(const Frame& frame) const {
  c10::impl::GenericList list(item_type_);
  list.reserve(items_.size());
  for (const Operand& item : items_) {
    list.push_back(item.evaluate(frame));
  }
  return list;
}

std::vector<Slot> Operand::slots() const {
  std::vector<Slot> slots;
  if (slot_) {
    slots.push_back(*slot_);
  }
  for (const Operand& item : items_) {
    if (item.slot_) {
      slots.push_back(*item.slot_);
    }
  }
  return slots;
}

}  // namespace packrun::exported
