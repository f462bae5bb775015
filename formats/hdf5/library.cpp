#include "formats/hdf5/library.h"

#include <cstdlib>

namespace packrun::hdf5 {
namespace {

/// Locks fail on some cluster file systems, and a file that is only read or replaced needs none.
Handle access_without_locks() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_fapl_sec2(*access));  // whose descriptor Texts maps
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && !H5_VERSION_GE(1, 11, 0))
  check(H5Pset_file_locking(*access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true));
  // Older libraries open virtual sources with the default list, and read zeros if its locking fails
  // or differs from that of a file that is open. Newer ones do neither, and may refuse this.
  H5Pset_file_locking(H5P_FILE_ACCESS_DEFAULT, false, true);
#else
  ::setenv("HDF5_USE_FILE_LOCKING", "FALSE", /*overwrite=*/0);
#endif
  return access;
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock_library() {
  static std::recursive_mutex mutex;
  std::unique_lock lock(mutex);
  // Its clean-up at exit would race with a thread that is reading, and crashes after a close that
  // failed, as on a full disk.
  [[maybe_unused]] static const herr_t once = H5dont_atexit();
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
  throw LibraryError(what, reason);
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

Handle open_file(const std::string& path) {
  const auto lock = lock_library();
  const Handle access = access_without_locks();
  const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDONLY, *access);
  if (file < 0) {
    fail("this is not an HDF5 file, or it is damaged or still being written");
  }
  return Handle(file);
}

Handle create_file(const std::string& path) {
  const auto lock = lock_library();
  const Handle access = access_without_locks();
  check(H5Pset_libver_bounds(*access, H5F_LIBVER_V18, H5F_LIBVER_V110));
  // So that closing a dataset writes nothing. If that fails, as on a full disk, HDF5 1.14 frees it
  // but keeps its identifier, and crashes when it next closes a file.
  check(H5Pset_sieve_buf_size(*access, 0));
  check(H5Pset_cache(*access, 0, /*rdcc_nslots=*/0, /*rdcc_nbytes=*/0, 0));
  return Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, *access));
}

}  // namespace packrun::hdf5
