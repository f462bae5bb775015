#include "formats/weights/safetensors.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <system_error>

#include "formats/content.h"
#include "formats/mapped_file.h"

namespace packrun::formats {
namespace {

using nlohmann::json;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr size_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadataKey = "__metadata__";
constexpr const char* kChecksumEntry = "packrun.crc32";

constexpr TypeNames<14> kTypeNames{{
    {"BOOL", ElementType::boolean},
    {"U8", ElementType::uint8},
    {"U16", ElementType::uint16},
    {"U32", ElementType::uint32},
    {"U64", ElementType::uint64},
    {"I8", ElementType::int8},
    {"I16", ElementType::int16},
    {"I32", ElementType::int32},
    {"I64", ElementType::int64},
    {"F16", ElementType::float16},
    {"BF16", ElementType::bfloat16},
    {"F32", ElementType::float32},
    {"F64", ElementType::float64},
    {"C64", ElementType::complex64},
}};

struct Entry {
  std::string name;
  ElementType type;
  std::vector<int64_t> shape;
  size_t begin;
  size_t end;
  std::string fault;  ///< why its type cannot be read; then only its place is known
};

std::string type_name(const json& description) {
  const auto name = description.find("dtype");
  if (name == description.end() || !name->is_string()) {
    throw FormatError("it has no 'dtype'");
  }
  return name->get<std::string>();
}

std::vector<int64_t> sizes(const json& description, const char* key) {
  const auto list = description.find(key);
  if (list == description.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), [](const json& size) {
        return size.is_number_unsigned() && size.get<int64_t>() >= 0;
      })) {
    throw FormatError(fmt::format("its '{}' is not a list of sizes", key));
  }
  return list->get<std::vector<int64_t>>();
}

Entry read_entry(const std::string& name, const json& description) {
  const std::string dtype = type_name(description);
  const std::vector<int64_t> shape = sizes(description, "shape");
  const std::vector<int64_t> offsets = sizes(description, "data_offsets");
  ElementType type{};
  try {
    type = tensor_type(kTypeNames, dtype);
  } catch (const FormatError& error) {
    if (offsets.size() != 2 || offsets[1] < offsets[0]) {
      throw;
    }
    return {name,        type, {}, static_cast<size_t>(offsets[0]), static_cast<size_t>(offsets[1]),
            error.what()};
  }
  const size_t bytes = byte_count(shape, element_size(type));
  if (offsets.size() != 2 || offsets[1] - offsets[0] != static_cast<int64_t>(bytes)) {
    throw FormatError(
        fmt::format("its shape {} needs {} bytes, which its 'data_offsets' do not span",
                    shape_text(shape), bytes));
  }
  return {name, type, shape, static_cast<size_t>(offsets[0]), static_cast<size_t>(offsets[1])};
}

json take_header(ByteReader& reader) {
  json header =
      json::parse(reader.take(reader.read<uint64_t>()), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) {
    throw FormatError("its safetensors header is damaged: it is not a JSON object");
  }
  return header;
}

std::vector<Entry> read_entries(const json& header) {
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() != kMetadataKey) {
      entries.push_back(at_place("tensor " + quoted_text(item.key()),
                                 [&] { return read_entry(item.key(), item.value()); }));
    }
  }
  std::ranges::stable_sort(entries, {},
                           [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  return entries;
}

size_t data_size(const Array& array) {
  return byte_count(array.shape, element_size(array.type));
}

/// Of their data, in that order.
std::string checksum_of(const std::vector<NamedArray>& tensors) {
  uLong crc = 0;
  for (const NamedArray& tensor : tensors) {
    if (const size_t size = data_size(tensor.array); size > 0) {
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(tensor.array.data), size);
    }
  }
  return fmt::format("{:08x}", crc);
}

std::string make_header(const std::vector<NamedArray>& tensors, Metadata metadata) {
  // Hugging Face's loaders refuse a file that does not name its framework.
  metadata["format"] = "pt";
  metadata[kChecksumEntry] = checksum_of(tensors);
  json header = {{kMetadataKey, metadata}};
  size_t offset = 0;
  for (const NamedArray& tensor : tensors) {
    const Array& array = tensor.array;
    if (header.contains(tensor.name) || array.strides != contiguous_strides(array.shape)) {
      throw std::invalid_argument(fmt::format(
          "tensor {} needs a name of its own and contiguous data", quoted_text(tensor.name)));
    }
    const auto* const type =
        std::find_if(kTypeNames.begin(), kTypeNames.end(),
                     [&](const auto& known) { return known.second == array.type; });
    const size_t begin = std::exchange(offset, offset + data_size(array));
    header[tensor.name] = {
        {"dtype", type->first}, {"shape", array.shape}, {"data_offsets", {begin, offset}}};
  }
  std::string text = header.dump();
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  return text;
}

}  // namespace

bool is_safetensors(const Bytes& file) {
  return file.size > kLengthBytes && file.text()[kLengthBytes] == '{' &&
         ByteReader(file.text()).read<uint64_t>() <= kMaxHeaderBytes;
}

std::vector<NamedArray> parse_safetensors(const Bytes& file) {
  std::vector<UnreadableTensor> unreadable;
  std::vector<NamedArray> tensors = parse_readable_tensors(file, unreadable);
  if (!unreadable.empty()) {
    throw FormatError(
        fmt::format("tensor {}: {}", quoted_text(unreadable[0].name), unreadable[0].fault));
  }
  return tensors;
}

std::vector<NamedArray> parse_readable_tensors(const Bytes& file,
                                               std::vector<UnreadableTensor>& unreadable) {
  if (!is_safetensors(file)) {
    throw_wrong_content(file, "a safetensors file");
  }
  ByteReader reader(file.text());
  std::vector<Entry> entries = read_entries(take_header(reader));

  std::vector<NamedArray> tensors;
  size_t end = 0;
  for (Entry& entry : entries) {
    at_place("tensor " + quoted_text(entry.name), [&] {
      if (entry.begin != end) {
        throw FormatError("its data overlaps another's, or follows a gap");
      }
      const Bytes data = file.slice(reader.position() + entry.begin, entry.end - entry.begin);
      if (!entry.fault.empty()) {
        unreadable.push_back({entry.name, entry.fault});
        return;
      }
      tensors.push_back({std::move(entry.name), view_array(data, entry.type, entry.shape,
                                                           contiguous_strides(entry.shape))});
    });
    end = entry.end;
  }
  if (end != reader.remaining()) {
    throw FormatError(
        fmt::format("it is damaged: {} bytes follow its last tensor", reader.remaining() - end));
  }
  return tensors;
}

std::vector<NamedArray> read_safetensors(const std::filesystem::path& path) {
  return parse_file(path, parse_safetensors);
}

Metadata parse_safetensors_metadata(const Bytes& file) {
  ByteReader reader(file.text());
  json header = take_header(reader);
  Metadata metadata;
  for (const auto& item : header[kMetadataKey].items()) {
    if (item.value().is_string()) {
      metadata[item.key()] = item.value().get<std::string>();
    }
  }
  return metadata;
}

void verify_safetensors(const Bytes& file, const std::vector<NamedArray>& tensors) {
  const std::string stored = parse_safetensors_metadata(file)[kChecksumEntry];
  if (!stored.empty() && stored != checksum_of(tensors)) {
    throw FormatError(fmt::format(
        "it is damaged, or was edited and still has '{}' among its metadata", kChecksumEntry));
  }
}

void write_safetensors(const std::filesystem::path& path, const std::vector<NamedArray>& tensors,
                       const Metadata& metadata) {
  // The format allows no padding, so the widest types go first to keep every tensor aligned.
  std::vector<NamedArray> order = tensors;
  std::ranges::stable_sort(order, std::greater(),
                           [](const NamedArray& each) { return element_size(each.array.type); });
  const std::string header = make_header(order, metadata);
  const uint64_t header_size = header.size();

  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&header_size), kLengthBytes);
  file << header;
  for (const NamedArray& tensor : order) {
    file.write(reinterpret_cast<const char*>(tensor.array.data),
               static_cast<std::streamsize>(data_size(tensor.array)));
  }
  file.close();
  if (!file) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  }
}

}  // namespace packrun::formats
