#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/weights/name_patterns.h"

namespace packrun::formats {

/// A folder of images, in the order of torchvision's ImageFolder. Hidden files and folders are
/// left out.
struct ImageFolder {
  std::vector<std::string> classes;  ///< its sub-folders, also those with no image
  std::vector<std::string> files;    ///< with no classes, the images in the folder itself
  std::vector<int64_t> labels;       ///< each file's place in `classes`, if there are any
  std::vector<std::string> skipped;  ///< pictures outside every class, or with another extension
};

/// Goes by names alone, and lists every type that torchvision reads, so that none goes missing
/// unnoticed. Throws FormatError, naming the place, also if there is no image.
/// A file or folder is left out if its path below `root` matches one of `excluded`.
ImageFolder list_image_folder(const std::filesystem::path& root, const NamePatterns& excluded = {});

}  // namespace packrun::formats
