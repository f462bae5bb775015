// An exported model as a flat list of calls over numbered values. Nothing here needs LibTorch.
#pragma once

#include <array>
#include <complex>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/arrays/array.h"

namespace packrun::exported {

/// Where one value is kept while a program runs.
enum class Slot : uint32_t {};
inline size_t index_of(Slot slot) {
  return static_cast<size_t>(slot);
}

/// Holds the device that the program runs on, which replaces every device that the file names.
inline constexpr Slot kDeviceSlot{0};

/// Enumerations as torch.export numbers them, which is not as LibTorch does.
enum class TypeCode : int64_t {};
enum class LayoutCode : int64_t {};
enum class MemoryFormatCode : int64_t {};

struct StoredType {
  TypeCode code;
  formats::ElementType element;  ///< of each part, for a complex type
  bool is_complex = false;
};

/// Throws FormatError for a type that packrun does not have, such as an 8-bit float.
inline StoredType stored_type(TypeCode code) {
  using enum formats::ElementType;
  static constexpr std::array<StoredType, 12> kTypes{{
      {TypeCode{1}, uint8},
      {TypeCode{2}, int8},
      {TypeCode{3}, int16},
      {TypeCode{4}, int32},
      {TypeCode{5}, int64},
      {TypeCode{6}, float16},
      {TypeCode{7}, float32},
      {TypeCode{8}, float64},
      {TypeCode{10}, float32, true},
      {TypeCode{11}, float64, true},
      {TypeCode{12}, boolean},
      {TypeCode{13}, bfloat16},
  }};
  for (const StoredType& type : kTypes) {
    if (type.code == code) {
      return type;
    }
  }
  throw formats::FormatError("the model uses torch.export's element type " +
                             std::to_string(static_cast<int64_t>(code)) +
                             ", which is not supported; export it in float32");
}

inline bool is_integer(TypeCode code) {
  return TypeCode{1} <= code && code <= TypeCode{5};
}

/// The monostate is None. The items of a list are never lists.
struct Argument {
  std::variant<std::monostate, Slot, bool, int64_t, double, std::complex<double>, std::string,
               TypeCode, LayoutCode, MemoryFormatCode, std::vector<Argument>>
      value;
};

struct NamedArgument {
  std::string name;
  Argument argument;
};

/// Where one of a call's results goes: nowhere, to a slot, or to a slot for each item.
struct Result {
  std::vector<Slot> slots;
  bool is_list = false;
};

struct Autocast {
  std::string device;  ///< empty for the device that the program runs on
  std::optional<TypeCode> type;
  bool enabled = false;
};

/// The `with` blocks and branches around a call.
struct Context {
  std::optional<bool> grad_enabled;
  std::optional<Autocast> autocast;
  std::optional<Slot> condition;  ///< the call is skipped unless this holds true
};

/// The operator that returns its one argument.
inline constexpr std::string_view kIdentity = "identity";

struct Call {
  std::string op;  ///< as in "aten.add.Tensor" or "_operator.mul"
  std::vector<NamedArgument> arguments;
  std::vector<Result> results;
  Context context;
};

enum class Role { parameter, buffer, unsaved_buffer, constant };

struct StoredTensor {
  std::string name;
  Role role = Role::constant;
  Slot slot{};           ///< the same for each name of a tied tensor
  formats::Array array;  ///< a complex tensor has a last axis for its two parts
  bool is_complex = false;
  bool requires_grad = false;
};

struct Dimension {
  int64_t least = 0;
  int64_t most = std::numeric_limits<int64_t>::max();
  std::string symbol;  ///< dimensions with the same one are equal; empty if there is none

  bool is_fixed() const { return least == most; }
};

struct Input {
  std::string name;
  Slot slot{};
  TypeCode type{};
  std::vector<Dimension> shape;
};

struct Output {
  std::string name;
  Slot slot{};
  bool is_number = false;  ///< it has no axes
  TypeCode type{};
};

struct Origin {
  bool only_torch_layers = false;  ///< all the code that ran is torch.nn's own
  bool decomposed = false;         ///< it has been through run_decompositions()
  bool applies_function = false;   ///< it calls an autograd.Function, whose backward is lost
};

/// Every slot that a call or an output reads is below `slot_count`, and is written before.
struct Program {
  size_t slot_count = 1;
  std::vector<StoredTensor> tensors;
  std::vector<Input> inputs;
  std::vector<Call> calls;
  std::vector<Output> outputs;            ///< never empty
  std::vector<std::string> guards;        ///< Python conditions on the inputs' sizes
  std::optional<bool> declared_training;  ///< known if packrun_export.py wrote the file
  std::string pair;         ///< equal in the two files of one export; empty for an older helper's
  std::string overlapping;  ///< two parameters that share memory without being tied
  Origin origin;

  Slot new_slot() { return static_cast<Slot>(slot_count++); }
};

}  // namespace packrun::exported
