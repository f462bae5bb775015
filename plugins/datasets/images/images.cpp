// Folders of JPEG and PNG files, as torchvision's ImageFolder reads them.
#include <ATen/ops/empty.h>

#include "formats/images/folder.h"
#include "formats/listing.h"
#include "formats/mapped_file.h"
#include "plugins/datasets/images/image_set.h"
#include "plugins/datasets/splits.h"
#include "plugins/datasets/text_labels.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;

using Names = std::vector<std::string>;
using Sides = std::vector<int64_t>;
using Folders = std::vector<std::pair<std::string, ImageFolder>>;  // of each split

constexpr int64_t kLongestSide = 8192;

Sides sides_of(const Settings& settings, const std::string& name) {
  if (!settings.has(name)) {
    return {};
  }
  auto sides = settings.get<Sides>(name);
  if (sides.empty() || sides.size() > 2) {
    throw ParameterError(name, c10::str("'", name, "' is one number, or [HEIGHT, WIDTH]"));
  }
  return sides;
}

ImageTransform transform_of(const Settings& settings) {
  ImageTransform transform;
  if (const Sides resize = sides_of(settings, "resize"); resize.size() == 1) {
    transform.shorter_side = resize.front();
  } else if (!resize.empty()) {
    transform.resize = {resize.front(), resize.back()};
  }
  if (const Sides crop = sides_of(settings, "crop"); !crop.empty()) {
    transform.crop = {crop.front(), crop.back()};
  }
  return transform;
}

/// Whether sub-folders are named as splits are: two exactly so, or all with such a word, as in
/// seg_train and seg_test. A class may be a train, or a test tube.
bool are_splits(const Names& folders) {
  const NamePatterns words{"train", "training", "val",  "valid",  "validation",
                           "dev",   "eval",     "test", "testing"};
  size_t exact = 0;
  size_t partial = 0;
  for (const std::string& folder : folders) {
    const std::string name = caseless_spelling(folder);
    exact += std::ranges::count(words, name);
    const auto is_in_name = [&](const std::string& word) {
      return matches("*[!a-z]" + word + "[!a-z]*", " " + name + " ");
    };
    partial += std::ranges::any_of(words, is_in_name) ? 1 : 0;
  }
  return exact >= 2 || (partial >= 2 && partial == folders.size());
}

ImageFolder list_split(const Settings& settings, const std::string& split) {
  const std::string key = split + ".path";
  ImageFolder folder = blaming(key, [&] {
    ImageFolder listed = list_image_folder(settings.get<std::string>(key),
                                           stated<Names>(settings, "exclude").value_or(Names()));
    decode_labels(listed.classes, encoding_of(settings));
    return listed;
  });
  if (!folder.skipped.empty()) {
    throw ParameterError(key,
                         "only .jpg, .jpeg and .png files in a class's folder are samples, so "
                         "these would be lost: " +
                             listing(folder.skipped) +
                             "; convert or move them, or leave them out with a pattern in "
                             "'exclude', such as \"*.gif\"");
  }
  if (are_splits(folder.classes) && !settings.has("labels") && !ignores_labels(settings)) {
    throw ParameterError(key, "its sub-folders (" + listing(folder.classes) +
                                  ") look like splits: give each its own 'path', or if they are "
                                  "classes, list them in 'labels'");
  }
  return folder;
}

/// Removes the files that cannot be decoded. Returns how many samples come before each.
std::vector<int64_t> skip_unreadable(const Settings& settings, const std::string& split,
                                     ImageFolder& folder) {
  const Names faults = find_faults(folder.files);
  ImageFolder sound{.classes = folder.classes};
  Names lost;
  std::vector<int64_t> skipped;
  for (size_t index = 0; index < faults.size(); ++index) {
    if (!faults[index].empty()) {
      lost.push_back(folder.files[index] + " (" + faults[index] + ")");
      skipped.push_back(std::ssize(sound.files));
      continue;
    }
    sound.files.push_back(folder.files[index]);
    if (!folder.labels.empty()) {
      sound.labels.push_back(folder.labels[index]);
    }
  }
  if (sound.files.empty()) {
    throw ParameterError(split + ".path", "none of its images can be read: " + listing(lost));
  }
  if (!lost.empty()) {
    settings.warn(split + ".path", c10::str("'skip_unreadable' leaves out ", lost.size(),
                                            " of its ", faults.size(), " images: ", listing(lost)));
  }
  folder = std::move(sound);
  return skipped;
}

/// The 16-bit PNG files, and whether any is grey. Going by the name spares opening every JPEG.
std::pair<Names, bool> find_wide_images(const Folders& folders) {
  Names wide;
  bool has_grey = false;
  for (const auto& [split, folder] : folders) {
    for (const std::string& file : folder.files) {
      const WidePng kind =
          matches("*.[pP][nN][gG]", file)
              ? blaming(split + ".path", [&] { return parse_file(file, wide_png_kind); })
              : WidePng::no;
      if (kind != WidePng::no) {
        wide.push_back(file);
        has_grey = has_grey || kind == WidePng::grey;
      }
    }
  }
  return {std::move(wide), has_grey};
}

/// Cameras and scanners put 10 to 14 bits in 16-bit files, whose high bytes are then nearly black.
int bit_depth_of(const Settings& settings, const Folders& folders) {
  if (settings.has("bit_depth")) {
    return static_cast<int>(settings.get<int64_t>("bit_depth"));
  }
  const auto [wide, has_grey] = find_wide_images(folders);
  constexpr size_t kMostTried = 200;
  constexpr uint16_t kBright = 1 << 14;
  uint16_t brightest = 0;
  for (size_t i = 0; i < wide.size() && brightest < kBright; i += wide.size() / kMostTried + 1) {
    const Image image = parse_file(wide[i], [](const Bytes& file) { return decode_image(file); });
    brightest = std::max(brightest, image.brightest);
  }
  if (!wide.empty() && brightest < kBright) {
    throw ParameterError(
        "", c10::str("the 16-bit images, such as ", wide.front(), ", seem to reach only the level ",
                     brightest,
                     " of 65535: set 'bit_depth' to the bits that they use, such as 12, "
                     "or to 16 if they are meant to be dark"));
  }
  if (has_grey) {
    settings.corrects("16-bit grey was clipped at 255");
  }
  return kWideBits;
}

/// Over all the splits, so that one which lacks a class shifts no label. Unlike number_labels(),
/// torchvision puts "10" before "2".
NumberedLabels number_classes(const Settings& settings, const Folders& folders) {
  std::set<std::string> names;
  for (const auto& [split, folder] : folders) {
    names.insert(folder.classes.begin(), folder.classes.end());
  }
  NumberedLabels labels{{names.begin(), names.end()}};
  std::optional<size_t> training;
  for (const auto& [split, folder] : folders) {
    training = split == "train" && !folder.classes.empty() ? labels.splits.size() : training;
    std::vector<int64_t>& numbers = labels.splits.emplace_back();
    for (const int64_t label : folder.labels) {
      numbers.push_back(std::ranges::lower_bound(labels.names, folder.classes[label]) -
                        labels.names.begin());
    }
  }
  settle_labels(settings, labels, training);
  return labels;
}

/// `earlier` is another split, whose size these images must have, or null.
ImageSet decode(const Settings& settings, const std::string& split, const ImageFolder& folder,
                const ImageTransform& transform, int bit_depth, const ImageSet* earlier) {
  const std::string key = split + ".path";
  ImageSet images = blaming(key, [&] { return ImageSet(folder.files, transform, bit_depth); });
  if (earlier != nullptr) {
    blaming(key, [&] { earlier->require_size(images.size(), folder.files.front()); });
  }
  if (images.kept_count() < images.count()) {
    settings.warn(key, c10::str("memory has room for ", images.kept_count(), " of its ",
                                images.count(), " images; the others are decoded at each use"));
  }
  return images;
}

class Images : public Dataset {
 public:
  static Parameters declare() {
    Parameters parameters;
    for (const std::string split : kSplits) {
      parameters.push_back(
          optional<File>(split + ".path", "a folder with a sub-folder of images for each class"));
    }
    parameters.push_back(optional<Sides>("resize", "the shorter side, or [height, width]")
                             .at_least(1)
                             .at_most(kLongestSide));
    parameters.push_back(optional<Sides>("crop", "the centre to keep: a side, or [height, width]")
                             .at_least(1)
                             .at_most(kLongestSide));
    parameters.push_back(optional<int64_t>("bit_depth", "how many bits 16-bit images use; else 16")
                             .at_least(8)
                             .at_most(kWideBits));
    parameters.push_back(
        optional<Names>("exclude", "patterns of the paths to leave out, below a split's folder"));
    parameters.push_back(
        optional<bool>("skip_unreadable", "whether files that cannot be decoded are left out"));
    declare_labels(parameters);
    declare_encoding(parameters);
    return parameters;
  }

  explicit Images(const Settings& settings) {
    const ImageTransform transform = transform_of(settings);
    Folders folders;
    std::map<std::string, std::vector<int64_t>> skipped;
    for (const std::string split : kSplits) {
      if (settings.has(split + ".path")) {
        folders.emplace_back(split, list_split(settings, split));
        if (stated<bool>(settings, "skip_unreadable").value_or(false)) {
          skipped[split] = skip_unreadable(settings, split, folders.back().second);
        }
      }
    }
    if (folders.empty()) {
      throw std::runtime_error("the dataset needs a split, such as train: {path: FOLDER}");
    }
    NumberedLabels labels = number_classes(settings, folders);
    class_names_ = std::move(labels.names);
    const int bit_depth = bit_depth_of(settings, folders);
    // `train` is read the most, so it is the first to claim memory.
    const ImageSet* earlier = nullptr;
    for (size_t index = 0; index < folders.size(); ++index) {
      const auto& [name, folder] = folders[index];
      Split split{decode(settings, name, folder, transform, bit_depth, earlier),
                  std::move(labels.splits[index]), std::move(skipped[name])};
      earlier = &splits_.emplace(name, std::move(split)).first->second.images;
    }
  }

  int64_t sample_count(const std::string& split) const override {
    return splits_.contains(split) ? splits_.at(split).images.count() : 0;
  }

  Tensors read(const std::string& name, const at::Tensor& indices) const override {
    const Split& split = splits_.at(name);
    const std::vector<int64_t> samples = samples_of(indices);
    const ImageSize size = split.images.size();
    const at::Tensor x =
        at::empty({std::ssize(samples), kImageChannels, size.height, size.width}, at::kByte);
    blaming(name + ".path", [&] { split.images.read(samples, x.data_ptr<uint8_t>()); });
    Tensors fields{{"x", x}};
    if (!split.labels.empty()) {
      const at::Tensor y = at::empty({std::ssize(samples)}, at::kLong);
      std::ranges::transform(samples, y.data_ptr<int64_t>(),
                             [&](int64_t sample) { return split.labels.at(sample); });
      fields.add("y", y);
    }
    if (!split.skipped.empty()) {
      fields.add(kRowField, rows_in_source(indices, split.skipped));
    }
    return fields;
  }

  int64_t class_count() const override { return std::ssize(class_names_); }
  std::vector<std::string> class_names() const override { return class_names_; }

 private:
  struct Split {
    ImageSet images;
    std::vector<int64_t> labels;  ///< empty for a folder without classes
    std::vector<int64_t> skipped;
  };

  std::map<std::string, Split> splits_;
  std::vector<std::string> class_names_;
};

}  // namespace

PACKRUN_DATASET(Images, "JPEG and PNG files, in a sub-folder for each class")
