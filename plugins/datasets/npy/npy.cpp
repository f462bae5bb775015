// Datasets in NumPy's .npy and .npz files.
#include "formats/arrays/npy.h"

#include "formats/mapped_file.h"
#include "plugins/datasets/array_dataset.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;

StoredSource open_npy(const std::string& path) {
  return parse_file(path, [&](const Bytes& file) {
    if (is_zip(file)) {
      throw FormatError("it is an archive, so write {path: FILE, x: KEY, y: KEY}; it holds " +
                        list_npz_keys(ZipArchive(file)));
    }
    return StoredSource(parse_npy(file), path);
  });
}

ZipArchive open_npz(const Bytes& file) {
  if (is_npy(file)) {
    throw FormatError("it is one array, not an archive, so write {x: FILE, y: FILE}");
  }
  return ZipArchive(file);
}

StoredSource open_array(const Settings& settings, const std::string& split,
                        const std::string& field) {
  const auto name = settings.get<std::string>(split + "." + field);
  if (!settings.has(split + ".path")) {
    return open_npy(name);
  }
  const auto path = settings.get<std::string>(split + ".path");
  const ZipArchive archive = blaming(split + ".path", [&] { return parse_file(path, open_npz); });
  return {at_place(path, [&] { return parse_npz_member(archive, name); }),
          path + ": array " + quoted_text(name)};
}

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
    }
    packrun::datasets::declare_labels(parameters);
    return parameters;
  }

  explicit Npy(const Settings& settings)
      : ArrayDataset(settings, "{x: FILE, y: FILE} or {path: FILE, x: KEY, y: KEY}",
                     std::bind_front(open_array, std::cref(settings))) {}
};

}  // namespace

PACKRUN_DATASET(Npy, "NumPy arrays in .npy and .npz files, which may be larger than memory")
