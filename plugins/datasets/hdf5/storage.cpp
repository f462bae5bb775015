#include "plugins/datasets/hdf5/storage.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <sstream>

#include "formats/bytes.h"
#include "plugins/datasets/hdf5/links.h"

namespace packrun::hdf5 {
namespace {

namespace fs = std::filesystem;
using formats::FormatError;

// Virtual datasets may be each other's sources in a circle.
constexpr int kDeepestNesting = 16;

/// The first and last index on each axis.
struct Box {
  Sizes first;
  Sizes last;
};

Box bounds_of(const Handle& selection) {
  const size_t rank = sizes_of(selection).size();
  Box box{Sizes(rank), Sizes(rank)};
  check(H5Sget_select_bounds(*selection, box.first.data(), box.last.data()));
  return box;
}

hssize_t points_of(const Handle& selection) {
  return check(H5Sget_select_npoints(*selection));
}

/// On each axis, `count` blocks of `block` indices, `stride` apart.
struct Slab {
  Sizes start, stride, count, block;

  explicit Slab(size_t rank) : start(rank), stride(rank, 1), count(rank, 1), block(rank) {}

  void apply(const Handle& space, H5S_seloper_t operation) const {
    check(H5Sselect_hyperslab(*space, operation, start.data(), stride.data(), count.data(),
                              block.data()));
  }
};

Slab slab_of(const Sizes& sizes) {
  Slab slab(sizes.size());
  slab.block = sizes;
  return slab;
}

/// The slabs of a selection in a dataset of these `sizes`, at which the unlimited ones end.
std::vector<Slab> slabs_of(const Handle& selection, const Sizes& sizes) {
  const H5S_sel_type type = H5Sget_select_type(*selection);
  if (type != H5S_SEL_HYPERSLABS) {
    return std::vector<Slab>(type == H5S_SEL_ALL ? 1 : 0, slab_of(sizes));
  }
  const size_t rank = sizes.size();
  if (sizes_of(selection).size() != rank) {
    throw FormatError(fmt::format("it has {} axes, which is not how it is mapped", rank));
  }
  Slab slab(rank);
  if (check(H5Sis_regular_hyperslab(*selection)) > 0) {
    check(H5Sget_regular_hyperslab(*selection, slab.start.data(), slab.stride.data(),
                                   slab.count.data(), slab.block.data()));
    for (size_t axis = 0; axis < rank; ++axis) {
      const hsize_t room = sizes[axis] - std::min(sizes[axis], slab.start[axis]);
      if (slab.count[axis] == H5S_UNLIMITED) {
        slab.count[axis] = (room + slab.stride[axis] - 1) / std::max<hsize_t>(slab.stride[axis], 1);
      } else if (slab.block[axis] == H5S_UNLIMITED) {
        slab.block[axis] = room;
      }
    }
    return {slab};
  }
  const auto count = static_cast<hsize_t>(check(H5Sget_select_hyper_nblocks(*selection)));
  Sizes corners(2 * rank * count);
  check(H5Sget_select_hyper_blocklist(*selection, 0, count, corners.data()));
  std::vector<Slab> slabs;
  for (size_t first = 0; first < corners.size(); first += 2 * rank) {
    for (size_t axis = 0; axis < rank; ++axis) {
      slab.start[axis] = corners[first + axis];
      slab.block[axis] = corners[first + rank + axis] - corners[first + axis] + 1;
    }
    slabs.push_back(slab);
  }
  return slabs;
}

/// The part of `within` that the slabs cover.
Handle covered_part(const Handle& within, const std::vector<Slab>& slabs) {
  Handle part(H5Scopy(*within));
  check(H5Sselect_none(*part));
  for (const Slab& slab : slabs) {
    slab.apply(part, points_of(part) == 0 ? H5S_SELECT_SET : H5S_SELECT_OR);
  }
  if (points_of(part) > 0) {
    slab_of(sizes_of(within)).apply(part, H5S_SELECT_AND);
  }
  return part;
}

/// A source's name, in which "%b" is the number of the block and "%%" is "%".
std::string name_for_block(std::string_view pattern, hsize_t block) {
  std::string name;
  while (!pattern.empty()) {
    const bool is_number = pattern.starts_with("%b");
    name += is_number ? std::to_string(block) : std::string(1, pattern.front());
    pattern.remove_prefix(is_number || pattern.starts_with("%%") ? 2 : 1);
  }
  return name;
}

/// Looks where the library does, in its order, since it does not tell what it opened.
fs::path find_source_file(const Handle& dataset, fs::path name) {
  std::vector<fs::path> tries;
  if (name.is_absolute()) {
    tries.push_back(name);
    name = name.filename();
  }
  const char* variable = std::getenv("HDF5_VDS_PREFIX");
  std::istringstream prefixes(variable != nullptr ? variable : "");
  const fs::path own = file_of(dataset);
  constexpr std::string_view kOrigin = "${ORIGIN}";
  for (std::string prefix; std::getline(prefixes, prefix, ':');) {
    if (prefix.starts_with(kOrigin)) {
      prefix.replace(0, kOrigin.size(), own.parent_path().string() + "/");
    }
    tries.push_back(prefix / name);
  }
  std::error_code error;
  tries.insert(tries.end(),
               {own.parent_path() / name, name, fs::canonical(own, error).parent_path() / name});
  const auto found =
      std::ranges::find_if(tries, [&](const fs::path& each) { return fs::exists(each, error); });
  if (found == tries.end()) {
    throw FormatError("the file is missing: put it back, or beside " + own.string());
  }
  return fs::absolute(*found);
}

/// The library keeps every source open, and takes one that it cannot open for missing.
void make_room_for_files(size_t count) {
  constexpr size_t kSpareFiles = 128;
  constexpr size_t kSplitsAndFields = 6;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
      limit.rlim_cur >= kSplitsAndFields * count + kSpareFiles) {
    return;
  }
  limit.rlim_cur = limit.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_max < count + kSpareFiles) {
    throw FormatError(
        fmt::format("it is spread over {} files, and a process may open only {}: raise `ulimit "
                    "-n`, or join them",
                    count, limit.rlim_max));
  }
}

class StorageChecker {
 public:
  StorageChecker(const StorageRules& rules, std::set<std::string>& files)
      : rules_(rules), files_(files) {}

  /// `wanted` selects the part of `dataset` that is read.
  void check_part(const Handle& dataset, const Handle& wanted, int depth) {
    if (depth > kDeepestNesting) {
      throw FormatError("its sources lead round in a circle");
    }
    const Handle creation(H5Dget_create_plist(*dataset));
    const H5D_layout_t layout = H5Pget_layout(*creation);
    if (layout == H5D_VIRTUAL) {
      check_mappings(dataset, creation, wanted, depth);
    } else if (H5Pget_external_count(*creation) > 0) {
      check_external_files(dataset, creation);
    } else if (layout == H5D_CHUNKED && !rules_.is_sparse) {
      check_chunks(dataset, creation, wanted);
    } else if (H5Dget_storage_size(*dataset) == 0 && !rules_.is_sparse) {
      refuse_rows(bounds_of(wanted), "were never written");
    }
  }

 private:
  [[noreturn]] void refuse_rows(const Box& box, std::string_view cause) const {
    const size_t axis = std::min(rules_.row_axis, box.first.size() - 1);
    throw FormatError(fmt::format("rows {} to {} (counting from 0) {}, wholly or in part: {}",
                                  box.first[axis], box.last[axis], cause, kRemedyForUnwritten));
  }

  /// Steps `offset` to the next chunk that touches `box`. False after the last.
  static bool next_chunk(Sizes& offset, const Sizes& chunk, const Box& box) {
    for (size_t axis = offset.size(); axis-- > 0;) {
      offset[axis] += chunk[axis];
      if (offset[axis] <= box.last[axis]) {
        return true;
      }
      offset[axis] = box.first[axis] / chunk[axis] * chunk[axis];
    }
    return false;
  }

  void check_chunks(const Handle& dataset, const Handle& creation, const Handle& wanted) const {
    const Box box = bounds_of(wanted);
    Sizes chunk(box.first.size());
    check(H5Pget_chunk(*creation, static_cast<int>(chunk.size()), chunk.data()));
    if (std::ranges::count(chunk, hsize_t{0}) > 0) {
      throw FormatError("the file is damaged: its chunks are empty");
    }
    Sizes offset;
    for (size_t axis = 0; axis < chunk.size(); ++axis) {
      offset.push_back(box.first[axis] / chunk[axis] * chunk[axis]);
    }
    constexpr size_t kMostReported = 100'000;
    Box absent;
    size_t count = 0;
    do {
      hsize_t bytes = 0;
      if (H5Dget_chunk_storage_size(*dataset, offset.data(), &bytes) >= 0 && bytes > 0) {
        if (count > 0) {
          break;
        }
      } else if (const Handle part = part_in_chunk(wanted, offset, chunk); points_of(part) > 0) {
        const Box bounds = bounds_of(part);
        absent = {count++ == 0 ? bounds.first : absent.first, bounds.last};
      }
    } while (count < kMostReported && next_chunk(offset, chunk, box));
    if (count > 0) {
      refuse_rows(absent, "were never written");
    }
  }

  static Handle part_in_chunk(const Handle& wanted, const Sizes& offset, const Sizes& chunk) {
    Handle part(H5Scopy(*wanted));
    Slab slab = slab_of(chunk);
    slab.start = offset;
    slab.apply(part, H5S_SELECT_AND);
    return part;
  }

  void check_external_files(const Handle& dataset, const Handle& creation) {
    const Handle access(H5Dget_access_plist(*dataset));
    const fs::path prefix = name_from(
        [&](char* text, size_t size) { return H5Pget_efile_prefix(*access, text, size); });
    hsize_t left = static_cast<hsize_t>(points_of(Handle(H5Dget_space(*dataset)))) *
                   H5Tget_size(*Handle(H5Dget_type(*dataset)));
    for (int index = 0; left > 0 && index < H5Pget_external_count(*creation); ++index) {
      std::array<char, PATH_MAX + 1> name{};
      off_t offset = 0;
      hsize_t bytes = 0;
      check(H5Pget_external(*creation, static_cast<unsigned>(index), PATH_MAX, name.data(), &offset,
                            &bytes));
      bytes = std::min(bytes, left);
      left -= bytes;
      const std::string path = fs::absolute(prefix / name.data());
      std::error_code error;
      const uintmax_t size = fs::file_size(path, error);
      if (error) {
        throw FormatError(fmt::format(
            "its data is in {}, which cannot be read ({}): put it back, or set HDF5_EXTFILE_PREFIX "
            "to its folder",
            path, error.message()));
      }
      if (const hsize_t needed = static_cast<hsize_t>(offset) + bytes; size < needed) {
        throw FormatError(fmt::format(
            "its data is in {}, which is cut short: it has {} of {} bytes", path, size, needed));
      }
      files_.insert(path);
    }
  }

  /// One part of a virtual dataset, and where it comes from.
  struct Mapping {
    std::string file;
    std::string name;
    std::vector<Slab> slabs;
    size_t index = 0;
  };

  /// A mapping whose names hold "%b" becomes one for each block.
  static std::vector<Mapping> mappings_of(const Handle& creation, const Sizes& sizes) {
    size_t count = 0;
    check(H5Pget_virtual_count(*creation, &count));
    std::vector<Mapping> mappings;
    for (size_t index = 0; index < count; ++index) {
      const std::string file =
          name_from(std::bind_front(H5Pget_virtual_filename, *creation, index));
      const std::string name =
          name_from(std::bind_front(H5Pget_virtual_dsetname, *creation, index));
      const Handle selection(H5Pget_virtual_vspace(*creation, index));
      const std::vector<Slab> slabs = slabs_of(selection, sizes);
      if (name_for_block(file + " " + name, 0) == name_for_block(file + " " + name, 1)) {
        mappings.push_back({name_for_block(file, 0), name_for_block(name, 0), slabs, index});
        continue;
      }
      Slab slab(sizes.size());
      check(H5Sget_regular_hyperslab(*selection, slab.start.data(), slab.stride.data(),
                                     slab.count.data(), slab.block.data()));
      const auto axis =
          static_cast<size_t>(std::ranges::find(slab.count, H5S_UNLIMITED) - slab.count.begin());
      slab.count.at(axis) = 1;
      for (hsize_t block = 0; block < slabs.front().count[axis]; ++block) {
        mappings.push_back(
            {name_for_block(file, block), name_for_block(name, block), {slab}, index});
        slab.start[axis] += slab.stride[axis];
      }
    }
    return mappings;
  }

  void check_mappings(const Handle& dataset, const Handle& creation, const Handle& wanted,
                      int depth) {
    const Handle unmapped(H5Scopy(*wanted));
    for (const Mapping& mapping : mappings_of(creation, sizes_of(wanted))) {
      const hssize_t points = points_of(covered_part(wanted, mapping.slabs));
      if (points == 0) {
        continue;
      }
      formats::at_place(fmt::format("its source {} in {}", formats::quoted_text(mapping.name),
                                    mapping.file == "." ? "the same file" : mapping.file),
                        [&] { check_source(dataset, creation, mapping, points, depth); });
      for (const Slab& slab : mapping.slabs) {
        if (points_of(unmapped) > 0) {
          slab.apply(unmapped, H5S_SELECT_NOTB);
        }
      }
    }
    if (points_of(unmapped) > 0 && !rules_.is_sparse) {
      refuse_rows(bounds_of(unmapped), "are mapped to no source");
    }
  }

  /// The source must supply that many `points`.
  void check_source(const Handle& dataset, const Handle& creation, const Mapping& mapping,
                    hssize_t points, int depth) {
    const std::string path =
        mapping.file == "." ? file_of(dataset) : find_source_file(dataset, mapping.file).string();
    files_.insert(path);
    const Handle source = open_dataset(open_file(path), mapping.name, files_);
    const Handle space(H5Dget_space(*source));
    const Sizes sizes = sizes_of(space);
    if (sizes.empty()) {
      return;  // a single number
    }
    const Handle selection(H5Pget_virtual_srcspace(*creation, mapping.index));
    const Handle part = covered_part(space, slabs_of(selection, sizes));
    if (points_of(part) < points) {
      throw FormatError(fmt::format("it has only {} of the {} numbers that are mapped to it",
                                    points_of(part), points));
    }
    check_part(source, part, depth + 1);
  }

  StorageRules rules_;
  std::set<std::string>& files_;
};

}  // namespace

void check_storage(const Handle& dataset, const StorageRules& rules, std::set<std::string>& files) {
  const Handle whole(H5Dget_space(*dataset));
  slab_of(sizes_of(whole)).apply(whole, H5S_SELECT_SET);
  StorageChecker(rules, files).check_part(dataset, whole, 0);
  make_room_for_files(files.size());
}

}  // namespace packrun::hdf5
