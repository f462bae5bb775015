#include "runner/results/hdf5/hdf5.h"

#include <cstdlib>

#include "runner/support/text/spelling.h"

namespace packrun::results::hdf5 {
namespace {

/// Locks fail on some cluster file systems, and a file that is only ever replaced needs none.
void disable_locking([[maybe_unused]] const Handle& access) {
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && !H5_VERSION_GE(1, 11, 0))
  check(H5Pset_file_locking(access.id(), false, true));
#else
  ::setenv("HDF5_USE_FILE_LOCKING", "FALSE", /*overwrite=*/0);
#endif
}

Handle file_access() {
  // After a close that failed, as on a full disk, the library's exit handler crashes.
  [[maybe_unused]] static const herr_t once = H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_fapl_sec2(access.id()));
  disable_locking(access);
  return access;
}

Handle utf8_links() {
  Handle links(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_char_encoding(links.id(), H5T_CSET_UTF8));
  return links;
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string encode_name(std::string_view name) {
  if (name.empty() || name == ".") {
    return name.empty() ? "%" : "%2E";
  }
  return replace_all(replace_all(repaired_text(name), "%", "%25"), "/", "%2F");
}

std::string decode_name(const std::string& name) {
  if (name == "%" || name == "%2E") {
    return name == "%" ? "" : ".";
  }
  return replace_all(replace_all(repaired_text(name), "%2F", "/"), "%25", "%");
}

void write_scalar_attribute(const Handle& object, const char* name, hid_t type, const void* value) {
  const Handle space(H5Screate(H5S_SCALAR));
  Handle attribute(H5Acreate2(object.id(), name, type, space.id(), H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute.id(), type, value));
  attribute.close();
}

std::optional<Handle> scalar_attribute(const Handle& object, const char* name) {
  if (check(H5Aexists(object.id(), name)) == 0) {
    return std::nullopt;
  }
  Handle attribute(H5Aopen(object.id(), name, H5P_DEFAULT));
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute.id())).id()) != 1) {
    return std::nullopt;
  }
  return attribute;
}

}  // namespace

void throw_last_error() {
  std::string cause;
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* into) -> herr_t {
    if (depth == 0 && error->desc != nullptr) {
      *static_cast<std::string*>(into) = error->desc;
    }
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
  // A failed system call is described with its every argument; the message is enough.
  constexpr std::string_view kMessage = "error message = '";
  if (const size_t at = cause.find(kMessage); at != std::string::npos) {
    cause.erase(0, at + kMessage.size());
    cause = cause.substr(0, cause.find('\''));
  }
  throw Error(cause.empty() ? "the HDF5 library failed" : cause);
}

Handle::~Handle() {
  if (id_ >= 0) {
    H5Idec_ref(id_);
  }
}

Handle create_file(const std::filesystem::path& path) {
  const Handle access = file_access();
  check(H5Pset_libver_bounds(access.id(), H5F_LIBVER_V18, H5F_LIBVER_V110));
  return Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.id()));
}

Handle open_file(const std::filesystem::path& path) {
  const Handle access = file_access();
  return Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.id()));
}

Handle text_type() {
  Handle type(H5Tcopy(H5T_C_S1));
  check(H5Tset_size(type.id(), H5T_VARIABLE));
  check(H5Tset_cset(type.id(), H5T_CSET_UTF8));
  return type;
}

Handle boolean_type() {
  Handle type(H5Tenum_create(H5T_NATIVE_INT8));
  for (const int8_t value : {int8_t{0}, int8_t{1}}) {
    check(H5Tenum_insert(type.id(), value == 0 ? "FALSE" : "TRUE", &value));
  }
  return type;
}

Handle create_group(const Handle& parent, std::string_view name) {
  const Handle links = utf8_links();
  const Handle options(H5Pcreate(H5P_GROUP_CREATE));
  check(H5Pset_link_creation_order(options.id(), H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
  return Handle(
      H5Gcreate2(parent.id(), encode_name(name).c_str(), links.id(), options.id(), H5P_DEFAULT));
}

Handle open_member(const Handle& parent, std::string_view name) {
  return Handle(H5Oopen(parent.id(), encode_name(name).c_str(), H5P_DEFAULT));
}

bool has_member(const Handle& parent, std::string_view name) {
  return check(H5Lexists(parent.id(), encode_name(name).c_str(), H5P_DEFAULT)) > 0;
}

void copy_member(const Handle& from, std::string_view name, const Handle& to,
                 std::string_view new_name) {
  check(H5Ocopy(from.id(), encode_name(name).c_str(), to.id(), encode_name(new_name).c_str(),
                H5P_DEFAULT, utf8_links().id()));
}

std::vector<std::string> member_names(const Handle& group) {
  const Handle options(H5Gget_create_plist(group.id()));
  unsigned order = 0;
  check(H5Pget_link_creation_order(options.id(), &order));
  const auto add = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* into) {
    static_cast<std::vector<std::string>*>(into)->push_back(decode_name(name));
    return herr_t{0};
  };
  std::vector<std::string> names;
  check(H5Literate(group.id(), order != 0 ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME, H5_ITER_INC,
                   nullptr, add, &names));
  return names;
}

Handle write_dataset(const Handle& parent, std::string_view name, const Data& data) {
  const Handle links = utf8_links();
  const Handle space(data.shape.empty() ? H5Screate(H5S_SCALAR)
                                        : H5Screate_simple(static_cast<int>(data.shape.size()),
                                                           data.shape.data(), nullptr));
  const hssize_t count = H5Sget_simple_extent_npoints(space.id());
  const Handle layout(H5Pcreate(H5P_DATASET_CREATE));
  if (data.has_checksums && count > 0 && !data.shape.empty()) {
    constexpr hsize_t kChunkValues = 1 << 18;
    const hsize_t chunks = (static_cast<hsize_t>(count) + kChunkValues - 1) / kChunkValues;
    std::vector<hsize_t> chunk = data.shape;
    chunk.front() = (chunk.front() + chunks - 1) / chunks;
    check(H5Pset_chunk(layout.id(), static_cast<int>(chunk.size()), chunk.data()));
    check(H5Pset_fletcher32(layout.id()));
  }
  Handle dataset(H5Dcreate2(parent.id(), encode_name(name).c_str(), data.stored_type, space.id(),
                            links.id(), layout.id(), H5P_DEFAULT));
  if (count > 0) {
    check(H5Dwrite(dataset.id(), data.type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data.values));
  }
  return dataset;
}

void write_attribute(const Handle& object, const char* name, const std::string& text) {
  const char* characters = text.c_str();
  write_scalar_attribute(object, name, text_type().id(), static_cast<const void*>(&characters));
}

void write_attribute(const Handle& object, const char* name, int64_t number) {
  write_scalar_attribute(object, name, H5T_NATIVE_INT64, &number);
}

std::optional<std::string> text_attribute(const Handle& object, const char* name) {
  const std::optional<Handle> attribute = scalar_attribute(object, name);
  if (!attribute) {
    return std::nullopt;
  }
  const Handle type(H5Aget_type(attribute->id()));
  if (H5Tis_variable_str(type.id()) <= 0) {
    return std::nullopt;
  }
  char* text = nullptr;
  check(H5Aread(attribute->id(), type.id(), static_cast<void*>(&text)));
  return take_text(text);
}

std::optional<int64_t> integer_attribute(const Handle& object, const char* name) {
  const std::optional<Handle> attribute = scalar_attribute(object, name);
  int64_t number = 0;
  if (!attribute || H5Aread(attribute->id(), H5T_NATIVE_INT64, &number) < 0) {
    return std::nullopt;
  }
  return number;
}

std::string take_text(char* text) {
  std::string copy = text == nullptr ? "" : repaired_text(text);
  H5free_memory(text);
  return copy;
}

}  // namespace packrun::results::hdf5
