#include "formats/weights/torch_save.h"

#include <algorithm>
#include <map>

#include "formats/archive/zip.h"
#include "formats/weights/torch_state.h"

namespace packrun::formats {
namespace {

using Arrays = std::vector<std::optional<Array>>;
using FindStorage = std::function<Bytes(std::string_view key)>;
using ReadSaved = std::function<void(const pickle::Pickle&, const FindStorage&)>;

constexpr char kPickleStart = '\x80';
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr size_t kLegacyMagicWithin = 32;

/// Everything is in one folder, named after the file as it was first called.
std::string find_folder(const ZipArchive& archive) {
  const auto has = [&](std::string_view ending) {
    return std::find_if(archive.names().begin(), archive.names().end(),
                        [&](const std::string& name) { return name.ends_with(ending); });
  };
  const auto none = archive.names().end();
  if (has("/constants.pkl") != none) {
    throw FormatError(
        "it is a TorchScript model, not weights. Use model: {plugin: torchscript, path: FILE}, or "
        "save torch.jit.load(FILE).state_dict()");
  }
  if (has("archive_format") != none || has("serialized_exported_program.json") != none) {
    throw FormatError(
        "it is a torch.export archive, not weights. Use model: {plugin: exported, path: FILE}, or "
        "save torch.export.load(FILE).state_dict");
  }
  const auto pickle = has("/data.pkl");
  if (pickle == none) {
    throw FormatError(has(".npy") != none
                          ? "it is a NumPy archive. Save a dictionary of tensors with torch.save"
                          : "it is a zip archive that torch.save did not write: unpack it first");
  }
  return pickle->substr(0, pickle->rfind('/') + 1);
}

/// After a pickled list of keys, each storage is a count of elements and then the elements.
std::map<std::string_view, Bytes> find_legacy_storages(const Bytes& file, ByteReader& reader,
                                                       const pickle::Pickle& saved) {
  std::map<std::string_view, size_t> widths;
  for (const pickle::Object& object : saved.objects()) {
    if (is_storage(object)) {
      const TorchStorage storage = describe_storage(object);
      widths.emplace(storage.key, element_size(storage.type));
    }
  }
  const pickle::Pickle keys(reader);
  std::map<std::string_view, Bytes> storages;
  const pickle::Object* list = pickle::object_in(keys.root());
  for (size_t i = 0; list != nullptr && i < list->items.size(); ++i) {
    const auto* key = std::get_if<std::string_view>(&list->items[i]);
    if (key == nullptr || !widths.contains(*key)) {
      throw FormatError("its list of storages is damaged");
    }
    const size_t size = byte_count({reader.read<int64_t>()}, widths.at(*key));
    storages[*key] = file.slice(reader.position(), size);
    reader.skip(size);
  }
  return storages;
}

void open_legacy(const Bytes& file, const ReadSaved& read) {
  if (file.text().substr(0, kLegacyMagicWithin).find(kLegacyMagic) == std::string_view::npos) {
    throw FormatError(
        "it is a pickle that torch.save did not write. Load it in Python, and save the state dict "
        "with torch.save");
  }
  ByteReader reader(file.text());
  const pickle::Pickle magic(reader);
  const pickle::Pickle version(reader);
  const pickle::Pickle machine(reader);
  const pickle::Pickle saved(reader);
  const std::map<std::string_view, Bytes> storages = find_legacy_storages(file, reader, saved);
  const FindStorage find_storage = [&](std::string_view key) {
    if (!storages.contains(key)) {
      throw FormatError("its storage is missing");
    }
    return storages.at(key);
  };
  read(saved, find_storage);
}

void open_saved(const Bytes& file, Checksums checksums, const ReadSaved& read) {
  if (!is_zip(file)) {
    return open_legacy(file, read);
  }
  const ZipArchive archive(file);
  const std::string folder = find_folder(archive);
  if (archive.contains(folder + "byteorder") &&
      archive.read(folder + "byteorder").text() != "little") {
    throw FormatError("it was saved on a big-endian machine. Load it in Python and save it again");
  }
  const Bytes bytes = archive.read(folder + "data.pkl");
  if (!bytes.text().starts_with(kPickleStart)) {
    throw FormatError("its pickle is older than protocol 2. Save it without pickle_protocol");
  }
  ByteReader reader(bytes.text());
  const FindStorage find_storage = [&](std::string_view key) {
    const std::string name = folder + "data/" + std::string(key);
    return checksums == Checksums::verify ? archive.read(name) : archive.map(name);
  };
  read(pickle::Pickle(reader), find_storage);
}

}  // namespace

bool may_be_torch_save(const Bytes& file) {
  return is_zip(file) || file.text().starts_with(kPickleStart);
}

void read_saved_object(const Bytes& file, const std::function<void(const pickle::Value&)>& read) {
  open_saved(file, Checksums::skip,
             [&](const pickle::Pickle& saved, const FindStorage&) { read(saved.root()); });
}

Arrays parse_torch_save(const Bytes& file, const Wanted& wanted, Checksums checksums) {
  Arrays arrays;
  open_saved(file, checksums, [&](const pickle::Pickle& saved, const FindStorage& find_storage) {
    // A storage that many tensors share is inflated, verified or aligned only once.
    std::map<std::string_view, Bytes> storages;
    const LoadTensor load = [&](const TorchTensor& tensor) {
      const auto [known, is_new] = storages.try_emplace(tensor.storage.key);
      if (is_new) {
        known->second = aligned(find_storage(tensor.storage.key), element_size(tensor.type));
      }
      return view_array(known->second, tensor.type, tensor.shape, tensor.strides, tensor.offset);
    };
    arrays = fit_weights(find_state_dicts(saved.root(), load), wanted);
  });
  return arrays;
}

}  // namespace packrun::formats
