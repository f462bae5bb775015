// Folders of JPEG and PNG files, as torchvision's ImageFolder reads them.
#include <ATen/ops/empty.h>

#include "formats/images/folder.h"
#include "formats/listing.h"
#include "plugins/datasets/images/image_set.h"
#include "plugins/datasets/splits.h"
#include "plugins/datasets/text_labels.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;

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

ImageFolder list_split(const Settings& settings, const std::string& split) {
  const std::string key = split + ".path";
  ImageFolder folder =
      blaming(key, [&] { return list_image_folder(settings.get<std::string>(key)); });
  if (!folder.skipped.empty()) {
    settings.warn(key,
                  "only .jpg, .jpeg and .png files in a class's folder are samples, so these are "
                  "left out: " +
                      listing(folder.skipped));
  }
  if (std::ranges::count(folder.classes, "train") > 0 &&
      std::ranges::any_of(std::array{"val", "valid", "validation", "test"}, [&](const char* name) {
        return std::ranges::count(folder.classes, name) > 0;
      })) {
    settings.warn(key, "its sub-folders (" + listing(folder.classes) +
                           ") are taken for classes; if they are splits, give each its own 'path'");
  }
  return folder;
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
  if (training && labels.names.size() == 1) {
    settings.warn("train.path", "it has only one class, " + quoted_text(labels.names.front()) +
                                    "; if that folder holds the classes, or images that have "
                                    "none, make it the 'path'");
  }
  return labels;
}

/// `earlier` is another split, whose size these images must have, or null.
ImageSet decode(const Settings& settings, const std::string& split, const ImageFolder& folder,
                const ImageTransform& transform, const ImageSet* earlier) {
  const std::string key = split + ".path";
  ImageSet images = blaming(key, [&] { return ImageSet(folder.files, transform); });
  if (earlier != nullptr) {
    blaming(key, [&] { earlier->require_size(images.size(), folder.files.front()); });
  }
  if (!images.clipped_file().empty()) {
    settings.warn(key, images.clipped_file() +
                           " holds 16-bit grey, of which every level above 255 becomes white, as "
                           "in PIL: scale such images to 8 bits, or save them as arrays");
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
    declare_labels(parameters);
    return parameters;
  }

  explicit Images(const Settings& settings) {
    const ImageTransform transform = transform_of(settings);
    Folders folders;
    for (const std::string split : kSplits) {
      if (settings.has(split + ".path")) {
        folders.emplace_back(split, list_split(settings, split));
      }
    }
    if (folders.empty()) {
      throw std::runtime_error("the dataset needs a split, such as train: {path: FOLDER}");
    }
    NumberedLabels labels = number_classes(settings, folders);
    class_names_ = std::move(labels.names);
    // `train` is read the most, so it is the first to claim memory.
    const ImageSet* earlier = nullptr;
    for (size_t index = 0; index < folders.size(); ++index) {
      const auto& [name, folder] = folders[index];
      Split split{decode(settings, name, folder, transform, earlier),
                  std::move(labels.splits[index])};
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
    if (split.labels.empty()) {
      return {{"x", x}};
    }
    const at::Tensor y = at::empty({std::ssize(samples)}, at::kLong);
    std::ranges::transform(samples, y.data_ptr<int64_t>(),
                           [&](int64_t sample) { return split.labels.at(sample); });
    return {{"x", x}, {"y", y}};
  }

  int64_t class_count() const override { return std::ssize(class_names_); }
  std::vector<std::string> class_names() const override { return class_names_; }

 private:
  struct Split {
    ImageSet images;
    std::vector<int64_t> labels;  ///< empty for a folder without classes
  };

  std::map<std::string, Split> splits_;
  std::vector<std::string> class_names_;
};

}  // namespace

PACKRUN_DATASET(Images, "JPEG and PNG files, in a sub-folder for each class")
