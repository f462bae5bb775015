#include "plugins/models/exported/archive.h"

#include <map>
#include <tuple>

#include "formats/archive/zip.h"
#include "plugins/models/exported/model_reader.h"

namespace packrun::exported {
namespace {

using formats::Array;
using formats::Bytes;

/// A stride of 0 lets a few bytes describe a tensor of any size.
constexpr size_t kMaxUnstoredBytes = size_t{1} << 28;

constexpr const char* kModelEntry = "models/model.json";
constexpr const char* kModeEntry = "extra/packrun.json";

Bytes required_entry(const Entries& entries, const std::string& name) {
  std::optional<Bytes> bytes = entries(name);
  require(bytes.has_value(), "it has no " + formats::quoted_text(name) +
                                 "; save the model again with torch.export.save of PyTorch 2.10 "
                                 "or newer, and check that this succeeds");
  return *std::move(bytes);
}

void read_json(const Entries& entries, const std::string& name,
               const std::function<void(const Json&)>& read) {
  const Bytes bytes = required_entry(entries, name);
  try {
    read(Json::parse(bytes.text()));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw formats::FormatError(
        "its " + name + " is damaged: " + formats::quoted_text(cause.substr(cause.find(' ') + 1)));
  }
}

std::vector<int64_t> read_sizes(const Json& json) {
  std::vector<int64_t> sizes;
  for (const Json& size : items_of(json)) {
    sizes.push_back(integer_of(size.at("as_int")));
  }
  return sizes;
}

Array read_array(const Bytes& storage, const Json& meta, const StoredType& type) {
  auto shape = read_sizes(meta.at("sizes"));
  auto strides = read_sizes(meta.at("strides"));
  int64_t offset = integer_of(meta.at("storage_offset").at("as_int"));
  if (type.is_complex) {
    const auto in_parts = [](int64_t& count) {
      require(!__builtin_mul_overflow(count, 2, &count), "it is damaged: a stride overflows");
    };
    std::ranges::for_each(strides, in_parts);
    in_parts(offset);
    shape.push_back(2);
    strides.push_back(1);
  }
  return formats::view_array(storage, type.element, std::move(shape), std::move(strides), offset);
}

/// One past the last byte of an array that is not empty.
const std::byte* end_of(const Array& array) {
  int64_t last = 0;
  for (size_t axis = 0; axis < array.shape.size(); ++axis) {
    last += (array.shape[axis] - 1) * array.strides[axis];
  }
  return array.data + (last + 1) * formats::element_size(array.type);
}

/// Reads the weights or the constants, which a JSON file lists and raw files hold.
class TensorReader {
 public:
  TensorReader(const Entries& entries, std::string kind, Program& program)
      : entries_(entries), kind_(std::move(kind)), program_(program) {}

  void read() {
    read_json(entries_, folder() + "model_" + kind_ + "_config.json", [&](const Json& json) {
      for (const auto& entry : json.at("config").get_ref<const Json::object_t&>()) {
        program_.tensors.push_back(
            formats::at_place("the tensor " + formats::quoted_text(entry.first),
                              [&] { return read_tensor(entry.first, entry.second); }));
      }
    });
    require(described_bytes_ <= stored_bytes_ + kMaxUnstoredBytes,
            "its tensors are far larger than their data; make them contiguous before exporting");
  }

 private:
  using View = std::tuple<const std::byte*, formats::ElementType, std::vector<int64_t>,
                          std::vector<int64_t>>;

  std::string folder() const { return "data/" + kind_ + "/"; }

  const Bytes& storage(const std::string& name) {
    if (!storages_.contains(name)) {
      // Ties are told by address, so a misaligned storage is copied once, not for each tensor.
      Bytes bytes = formats::aligned(required_entry(entries_, folder() + name), alignof(double));
      stored_bytes_ += bytes.size;
      storages_[name] = std::move(bytes);
    }
    return storages_.at(name);
  }

  StoredTensor read_tensor(const std::string& name, const Json& json) {
    require(!json.at("use_pickle").get<bool>(),
            "it is a pickled Python object, such as a quantised tensor, which is never loaded; "
            "export the model with plain tensors");
    const Json& meta = json.at("tensor_meta");
    const StoredType type = stored_type(TypeCode{integer_of(meta.at("dtype"))});
    StoredTensor tensor{.name = name, .is_complex = type.is_complex};
    if (kind_ == "weights") {
      tensor.role = json.at("is_param").get<bool>() ? Role::parameter : Role::buffer;
    }
    tensor.requires_grad = tensor.role == Role::parameter && meta.at("requires_grad").get<bool>();
    tensor.array = read_array(storage(text_of(json.at("path_name"))), meta, type);
    const Array& array = tensor.array;
    const auto [tie, is_new] =
        slots_.try_emplace({array.data, array.type, array.shape, array.strides});
    if (is_new || array.data == nullptr) {
      tie->second = program_.new_slot();
      described_bytes_ += std::min(formats::byte_count(array.shape, element_size(array.type)),
                                   2 * (stored_bytes_ + kMaxUnstoredBytes));
    }
    tensor.slot = tie->second;
    return tensor;
  }

  const Entries& entries_;
  std::string kind_;
  Program& program_;
  std::map<std::string, Bytes> storages_;
  std::map<View, Slot> slots_;
  size_t stored_bytes_ = 0;
  size_t described_bytes_ = 0;
};

std::string find_overlap(const std::vector<StoredTensor>& tensors) {
  std::multimap<const std::byte*, const StoredTensor*> by_address;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.role == Role::parameter && tensor.array.data != nullptr) {
      by_address.emplace(tensor.array.data, &tensor);
    }
  }
  const StoredTensor* previous = nullptr;
  for (const auto& [address, tensor] : by_address) {
    if (previous != nullptr && previous->slot != tensor->slot &&
        std::less()(address, end_of(previous->array))) {
      return "'" + previous->name + "' and '" + tensor->name + "'";
    }
    previous = tensor;
  }
  return "";
}

}  // namespace

Program read_entries(const Entries& entries) {
  const std::optional<Bytes> byte_order = entries("byteorder");
  require(!byte_order || byte_order->text() == "little", "it was saved on a big-endian machine");
  Program program;
  read_json(entries, kModelEntry, [&](const Json& model) {
    TensorReader(entries, "weights", program).read();
    TensorReader(entries, "constants", program).read();
    read_model(model, program);
  });
  program.overlapping = find_overlap(program.tensors);
  if (entries(kModeEntry)) {
    read_json(entries, kModeEntry, [&](const Json& note) {
      require(integer_of(note.at("version")) == 1, "a newer packrun_export.py wrote it");
      program.declared_training = note.at("training").get<bool>();
      program.pair = note.contains("pair") ? text_of(note.at("pair")) : "";
    });
  }
  return program;
}

Program read_archive(const Bytes& file) {
  require(formats::is_zip(file), "it is not a .pt2 file, as torch.export.save writes");
  const formats::ZipArchive zip(file);
  require(!zip.names().empty(), "it is an empty archive");
  const std::string& first = zip.names().front();
  const std::string top = first.substr(0, first.find('/') + 1);
  require(!zip.contains(top + "constants.pkl"),
          "it is a TorchScript file; use the plugin 'torchscript'");
  require(!zip.contains(top + "data.pkl"),
          "it is a torch.save file, which has no graph; give it as the job's 'weights', and export "
          "the model with packrun_export.py");
  return read_entries([&](const std::string& name) {
    return zip.contains(top + name) ? std::optional(zip.read(top + name)) : std::nullopt;
  });
}

}  // namespace packrun::exported
