#include "plugins/datasets/hdf5/library.h"

#include <deque>
#include <filesystem>
#include <functional>

#include "formats/bytes.h"
#include "formats/listing.h"
#include "plugins/datasets/hdf5/lzf.h"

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

std::unique_lock<std::recursive_mutex> lock_library() {
  static std::recursive_mutex mutex;
  static bool started = false;
  std::unique_lock lock(mutex);
  if (!std::exchange(started, true)) {
    // Nothing is written, and its clean-up at exit would race with a thread that is reading.
    H5dont_atexit();
    register_lzf();
  }
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // a thread-safe build keeps this for each thread
  return lock;
}

void fail(const std::string& what) {
  std::string reason;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_UPWARD,
      [](unsigned depth, const H5E_error2_t* error, void* innermost) -> herr_t {
        if (depth == 0 && error->desc != nullptr) {
          *static_cast<std::string*>(innermost) = error->desc;
        }
        return 0;
      },
      &reason);
  std::erase(reason, '\n');
  throw FormatError(reason.empty() ? what : what + " (HDF5: " + reason + ")");
}

Handle::~Handle() {
  if (id_ >= 0) {
    const auto lock = lock_library();
    H5Idec_ref(id_);
  }
}

Sizes sizes_of(const Handle& space) {
  Sizes sizes(static_cast<size_t>(check(H5Sget_simple_extent_ndims(*space))));
  check(H5Sget_simple_extent_dims(*space, sizes.data(), nullptr));
  return sizes;
}

std::string file_of(const Handle& object) {
  return std::filesystem::absolute(name_from(std::bind_front(H5Fget_name, *object)));
}

Handle open_file(const std::string& path) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && !H5_VERSION_GE(1, 11, 0))
  // Locks fail on some cluster file systems.
  check(H5Pset_file_locking(*access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true));
  // Older libraries open virtual sources with the default list, and read zeros if its locking fails
  // or differs from that of a file that is open. Newer ones do neither, and may refuse this.
  H5Pset_file_locking(H5P_FILE_ACCESS_DEFAULT, false, true);
#endif
  const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDONLY, *access);
  if (file < 0) {
    fail("this is not an HDF5 file, or it is damaged or still being written");
  }
  return Handle(file);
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
