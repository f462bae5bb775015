#include "runner/results/hdf5/predictions.h"

#include <map>

#include "formats/weights/safetensors.h"
#include "runner/support/file_hash.h"

namespace packrun::results {

namespace fs = std::filesystem;
using formats::ElementType;
using hdf5::check;
using hdf5::Handle;

namespace {

// The checksum of the safetensors file that a member was made from; 0 if that is unknown.
constexpr const char* kSourceAttribute = "source";

int64_t source_number(const std::string& checksum) {
  return checksum.empty() ? 0 : static_cast<int64_t>(std::stoull(checksum, nullptr, 16));
}

Handle half_type(size_t exponent_bits) {
  constexpr size_t kSignBit = 15;
  const size_t mantissa_bits = kSignBit - exponent_bits;
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  check(H5Tset_fields(*type, kSignBit, mantissa_bits, exponent_bits, 0, mantissa_bits));
  check(H5Tset_size(*type, 2));
  check(H5Tset_ebias(*type, (size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

Handle type_of(ElementType type) {
  using enum ElementType;
  if (type == float16 || type == bfloat16) {
    return half_type(type == float16 ? 5 : 8);
  }
  static const std::map<ElementType, hid_t> native{
      {uint8, H5T_NATIVE_UINT8},   {uint16, H5T_NATIVE_UINT16}, {uint32, H5T_NATIVE_UINT32},
      {uint64, H5T_NATIVE_UINT64}, {int8, H5T_NATIVE_INT8},     {int16, H5T_NATIVE_INT16},
      {int32, H5T_NATIVE_INT32},   {int64, H5T_NATIVE_INT64},   {float32, H5T_NATIVE_FLOAT},
      {float64, H5T_NATIVE_DOUBLE}};
  return type == boolean ? hdf5::boolean_type() : Handle(H5Tcopy(native.at(type)));
}

/// The array must be contiguous. Half precision is stored as float32, which every reader knows.
void write_array(const Handle& parent, std::string_view name, const formats::Array& array) {
  const Handle type = type_of(array.type);
  hdf5::Data data{array.data, *type, {array.shape.begin(), array.shape.end()}};
  if (array.type == ElementType::float16 || array.type == ElementType::bfloat16) {
    data.stored_type = H5T_NATIVE_FLOAT;
  }
  data.has_checksums = true;
  hdf5::write_dataset(parent, name, data).close();
}

bool convert_predictions(const Handle& parent, const std::string& name, const SavedOutputs& saved) {
  std::vector<formats::NamedArray> outputs;
  try {
    if (!saved.checksum.empty() && hash_file(saved.file) != saved.checksum) {
      return false;
    }
    outputs = formats::read_safetensors(saved.file);
  } catch (const std::runtime_error&) {
    return false;
  }
  if (outputs.size() == 1) {
    write_array(parent, name, outputs.front().array);
  } else {
    const Handle group = hdf5::create_group(parent, name);
    for (const auto& [output, array] : outputs) {
      write_array(group, output, array);
    }
  }
  hdf5::write_attribute(hdf5::open_member(parent, name), kSourceAttribute,
                        source_number(saved.checksum));
  return true;
}

/// Opens each results file once.
class PredictionGroups {
 public:
  const Handle& of(const fs::path& file) {
    if (!groups_.contains(file)) {
      groups_.emplace(file, hdf5::open_member(packrun::hdf5::open_file(file), "predictions"));
    }
    return groups_.at(file);
  }

  /// The name under which `saved.copy` has them; empty if it has not.
  std::string find_copy(const SavedOutputs& saved) try {
    for (const std::string& name : saved.names_in_copy) {
      const Handle& group = of(saved.copy);
      if (hdf5::has_member(group, name) &&
          hdf5::integer_attribute(hdf5::open_member(group, name), kSourceAttribute).value_or(0) ==
              source_number(saved.checksum)) {
        return name;
      }
    }
    return "";
  } catch (const formats::FormatError&) {
    return "";
  }

 private:
  std::map<fs::path, Handle> groups_;
};

}  // namespace

std::vector<std::string> write_predictions(const Handle& file, const Results& results) {
  const Handle predictions = hdf5::create_group(file, "predictions");
  PredictionGroups groups;
  std::vector<std::string> lost;
  for (const auto& [name, saved] : results.predictions) {
    if (!saved.member.empty()) {
      hdf5::copy_member(groups.of(saved.file), saved.member, predictions, name);
    } else if (convert_predictions(predictions, name, saved)) {
      continue;
    } else if (const std::string copy = groups.find_copy(saved); !copy.empty()) {
      hdf5::copy_member(groups.of(saved.copy), copy, predictions, name);
    } else {
      lost.push_back(name);
    }
  }
  return lost;
}

}  // namespace packrun::results
