// Datasets in NumPy's .npy and .npz files.
#include "formats/arrays/npy.h"

#include "formats/mapped_file.h"
#include "plugins/datasets/array_dataset.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;

StoredArray open_npy(const std::string& path) {
  return parse_file(path, [&](const Bytes& file) {
    if (is_zip(file)) {
      throw FormatError("it is an archive, so write {path: FILE, x: KEY, y: KEY}; it holds " +
                        list_npz_keys(ZipArchive(file)));
    }
    return parse_npy(file);
  });
}

ZipArchive open_npz(const Bytes& file) {
  if (is_npy(file)) {
    throw FormatError("it is one array, not an archive, so write {x: FILE, y: FILE}");
  }
  return ZipArchive(file);
}

class ArrayOpener {
 public:
  explicit ArrayOpener(const Settings& settings) : settings_(&settings) {}

  StoredSource operator()(const std::string& split, const std::string& field,
                          const std::string& name) {
    if (!settings_->has(split + ".path")) {
      return checked(open_npy(name), field, name);
    }
    const auto path = settings_->get<std::string>(split + ".path");
    const ZipArchive archive = blaming(split + ".path", [&] { return parse_file(path, open_npz); });
    return checked(at_place(path, [&] { return parse_npz_member(archive, name); }), field,
                   path + ": array " + quoted_text(name));
  }

 private:
  StoredSource checked(StoredArray array, const std::string& field, const std::string& place) {
    const bool is_key = field == kGroupField || field == kTimeField;
    if (!is_key && !array.time_type.empty()) {
      throw FormatError(place + ": its type " + quoted_text(array.time_type) +
                        " is only for 'time' and 'group'. Save real numbers, such as float32");
    }
    if (is_key &&
        time_types_.try_emplace(field, array.time_type).first->second != array.time_type) {
      throw FormatError(place + ": it has another type or unit of time than in the first split");
    }
    return {std::move(array), place};
  }

  const Settings* settings_;
  std::map<std::string, std::string> time_types_;  ///< by field
};

class Npy : public ArrayDataset<StoredSource> {
 public:
  static Parameters declare() {
    Parameters parameters;
    for (const std::string split : kSplits) {
      const std::string archive = split + ".path";
      parameters.push_back(optional<File>(archive, "a .npz archive that holds x and y"));
      parameters.push_back(optional<File>(split + ".x", "the inputs: a .npy file, or a key in path")
                               .text_if_set(archive));
      parameters.push_back(
          optional<File>(split + ".y", "the targets: a .npy file, or a key in path")
              .text_if_set(archive));
      parameters.push_back(
          optional<File>(split + ".fields.*", "more arrays by name: .npy files, or keys in path")
              .text_if_set(archive));
    }
    declare_keys(parameters, "field");
    declare_labels(parameters);
    declare_encoding(parameters);
    return parameters;
  }

  explicit Npy(const Settings& settings)
      : ArrayDataset(settings, "{x: FILE, y: FILE} or {path: FILE, x: KEY, y: KEY}",
                     ArrayOpener(settings)) {}
};

}  // namespace

PACKRUN_DATASET(Npy, "NumPy arrays in .npy and .npz files, which may be larger than memory")
