#include "formats/images/folder.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <span>

#include "formats/bytes.h"

namespace packrun::formats {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr auto kSampleExtensions = std::to_array<std::string_view>(
    {".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"});
constexpr auto kOtherPictureExtensions =
    std::to_array<std::string_view>({".gif", ".jfif", ".jpe", ".jp2", ".jxl", ".heic", ".avif"});

bool has_extension(const fs::path& file, std::span<const std::string_view> extensions) {
  std::string extension = file.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::count(extensions, extension) > 0;
}

/// Archives made on macOS, and Synology's servers, leave folders of false images.
bool is_hidden(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

/// Sorted paths.
struct FolderEntries {
  Names folders;
  Names images;
};

struct Walk {
  fs::path root;
  NamePatterns excluded;
  Names skipped;
};

FolderEntries entries_of(const fs::path& folder, Walk& walk) {
  FolderEntries entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_hidden(entry.path().filename()) ||
        (!walk.excluded.empty() &&
         matches_any(walk.excluded, entry.path().lexically_relative(walk.root)))) {
      continue;
    }
    if (std::error_code left_to_decoder; entry.is_directory(left_to_decoder)) {
      entries.folders.push_back(entry.path());
    } else if (has_extension(entry.path(), kSampleExtensions)) {
      entries.images.push_back(entry.path());
    } else if (has_extension(entry.path(), kOtherPictureExtensions)) {
      walk.skipped.push_back(entry.path());
    } else if (entry.is_symlink() && !entry.exists() && !entry.path().has_extension()) {
      throw FormatError(entry.path().string() + ": it links to a folder that is not there");
    }
  }
  std::ranges::sort(entries.folders);
  std::ranges::sort(entries.images);
  return entries;
}

/// `above` holds the real path of each folder on the way here.
void walk_class(const std::string& folder, Names above, std::map<std::string, Names>& images,
                Walk& walk) {
  const std::string real = fs::canonical(folder);
  if (std::ranges::count(above, real) > 0) {
    throw FormatError(folder + ": it leads back to " + real + ", which holds it: remove the link");
  }
  above.push_back(real);
  FolderEntries entries = entries_of(folder, walk);
  images[folder] = std::move(entries.images);
  for (const std::string& inner : entries.folders) {
    walk_class(inner, above, images, walk);
  }
}

ImageFolder list_classes(const fs::path& root, const NamePatterns& excluded) {
  Walk walk{root, excluded};
  ImageFolder listed;
  const FolderEntries top = entries_of(root, walk);
  Names& loose = top.folders.empty() ? listed.files : walk.skipped;
  loose.insert(loose.end(), top.images.begin(), top.images.end());
  for (const std::string& folder : top.folders) {
    std::map<std::string, Names> by_folder;
    walk_class(folder, {fs::canonical(root)}, by_folder, walk);
    for (const auto& [inner, images] : by_folder) {
      listed.files.insert(listed.files.end(), images.begin(), images.end());
    }
    listed.labels.resize(listed.files.size(), std::ssize(listed.classes));
    listed.classes.push_back(fs::path(folder).filename());
  }
  listed.skipped = std::move(walk.skipped);
  std::ranges::sort(listed.skipped);
  return listed;
}

}  // namespace

ImageFolder list_image_folder(const fs::path& root, const NamePatterns& excluded) {
  try {
    if (!fs::is_directory(root)) {
      throw FormatError(root.string() + ": it is not a folder; if it is an archive, unpack it");
    }
    ImageFolder listed = list_classes(root, excluded);
    if (listed.files.empty()) {
      throw FormatError(root.string() + ": there is no .jpg, .jpeg or .png file in " +
                        (listed.classes.empty() ? "it" : "its sub-folders, which are the classes"));
    }
    return listed;
  } catch (const fs::filesystem_error& error) {
    const fs::path& place = error.path1().empty() ? root : error.path1();
    throw FormatError(place.string() + ": cannot read it: " + error.code().message());
  }
}

}  // namespace packrun::formats
