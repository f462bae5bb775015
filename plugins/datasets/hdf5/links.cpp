#include "plugins/datasets/hdf5/links.h"

#include <deque>
#include <filesystem>
#include <functional>

#include "formats/bytes.h"
#include "formats/listing.h"

namespace packrun::hdf5 {
namespace {

using formats::FormatError;

// Groups may link to each other in a circle.
constexpr size_t kMostLinksVisited = 1000;

std::string link_name(const Handle& group, hsize_t index) {
  return name_from([&](char* text, size_t size) {
    return H5Lget_name_by_idx(*group, ".", H5_INDEX_NAME, H5_ITER_INC, index, text, size,
                              H5P_DEFAULT);
  });
}

/// The external links that were followed.
struct LinkTrail {
  std::set<std::string> files;  ///< that hold them
  std::string last_target;
};

herr_t note_link(const char* parent_file, const char* /*parent_group*/, const char* file,
                 const char* object, unsigned* /*flags*/, hid_t /*access*/, void* context) {
  auto& trail = *static_cast<LinkTrail*>(context);
  trail.files.insert(parent_file);
  trail.last_target = formats::quoted_text(object) + " in " + file;
  return 0;
}

Handle dataset_access(LinkTrail& trail) {
  constexpr size_t kChunkCacheSlots = 100'003;  // a prime, and many times the chunks that fit
  // Numbered sources would otherwise end, unremarked, at the first that is missing.
  constexpr hsize_t kMostAbsentSources = 100;
  Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  check(
      H5Pset_chunk_cache(*access, kChunkCacheSlots, kChunkCacheBytes, H5D_CHUNK_CACHE_W0_DEFAULT));
  check(H5Pset_virtual_printf_gap(*access, kMostAbsentSources));
  check(H5Pset_elink_cb(*access, note_link, &trail));
  return access;
}

/// Nearest the root first, and in quotes.
std::vector<std::string> dataset_names(const Handle& file) {
  std::vector<std::string> names;
  size_t visited = 0;
  for (std::deque<std::string> folders{"/"}; !folders.empty(); folders.pop_front()) {
    const Handle group(H5Gopen2(*file, folders.front().c_str(), H5P_DEFAULT));
    H5G_info_t info{};
    check(H5Gget_info(*group, &info));
    for (hsize_t index = 0; index < info.nlinks && visited < kMostLinksVisited; ++index) {
      ++visited;
      const std::string path = folders.front() + link_name(group, index);
      const hid_t id = H5Oopen(*file, path.c_str(), H5P_DEFAULT);
      if (id < 0) {
        continue;  // a link to nothing
      }
      const Handle object(id);
      if (H5Iget_type(*object) == H5I_GROUP) {
        folders.push_back(path + "/");
      } else if (H5Iget_type(*object) == H5I_DATASET) {
        names.push_back(formats::quoted_text(path.substr(1)));
      }
    }
  }
  return names;
}

}  // namespace

std::string file_of(const Handle& object) {
  return std::filesystem::absolute(name_from(std::bind_front(H5Fget_name, *object)));
}

Handle open_dataset(const Handle& file, const std::string& name, std::set<std::string>& files) {
  LinkTrail trail;
  const Handle access = dataset_access(trail);
  const bool exists = H5Lexists(*file, name.c_str(), *access) > 0;
  const hid_t id = exists ? H5Oopen(*file, name.c_str(), *access) : H5I_INVALID_HID;
  if (id < 0 && !trail.last_target.empty()) {
    fail("it links to something that is missing or damaged, by way of " + trail.last_target);
  }
  if (id < 0 && exists) {
    fail(
        "it is damaged, links to something that is missing, or was saved for a newer HDF5 (as "
        "h5py does with libver=\"latest\")");
  }
  // The object is closed first, since a dataset keeps the settings that it was first opened with.
  const bool is_dataset = id >= 0 && H5Iget_type(*Handle(id)) == H5I_DATASET;
  if (is_dataset) {
    check(H5Pset_elink_cb(*access, nullptr, nullptr));  // the dataset outlives `trail`
    Handle dataset(H5Dopen2(*file, name.c_str(), *access));
    for (const std::string& path : trail.files) {
      files.insert(std::filesystem::absolute(path));
    }
    files.insert(file_of(dataset));
    return dataset;
  }
  const std::vector<std::string> names = dataset_names(file);
  throw FormatError("there is no such dataset; the file has " +
                    (names.empty() ? "none" : formats::listing(names)));
}

}  // namespace packrun::hdf5
