#include "runner/results/hdf5/objects.h"

#include "runner/support/text/spelling.h"

namespace packrun::results::hdf5 {
namespace {

Handle utf8_links() {
  Handle links(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_char_encoding(*links, H5T_CSET_UTF8));
  return links;
}

std::string encode_name(std::string_view name) {
  if (name.empty() || name == ".") {
    return name.empty() ? "%" : "%2E";
  }
  return replaced(replaced(repaired_text(name), "%", "%25"), "/", "%2F");
}

std::string decode_name(const std::string& name) {
  if (name == "%" || name == "%2E") {
    return name == "%" ? "" : ".";
  }
  return replaced(replaced(repaired_text(name), "%2F", "/"), "%25", "%");
}

void write_scalar_attribute(const Handle& object, const char* name, hid_t type, const void* value) {
  const Handle space(H5Screate(H5S_SCALAR));
  Handle attribute(H5Acreate2(*object, name, type, *space, H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(*attribute, type, value));
  attribute.close();
}

std::optional<Handle> scalar_attribute(const Handle& object, const char* name) {
  if (check(H5Aexists(*object, name)) == 0) {
    return std::nullopt;
  }
  Handle attribute(H5Aopen(*object, name, H5P_DEFAULT));
  if (H5Sget_simple_extent_npoints(*Handle(H5Aget_space(*attribute))) != 1) {
    return std::nullopt;
  }
  return attribute;
}

}  // namespace

Handle text_type() {
  Handle type(H5Tcopy(H5T_C_S1));
  check(H5Tset_size(*type, H5T_VARIABLE));
  check(H5Tset_cset(*type, H5T_CSET_UTF8));
  return type;
}

Handle boolean_type() {
  Handle type(H5Tenum_create(H5T_NATIVE_INT8));
  for (const int8_t value : {int8_t{0}, int8_t{1}}) {
    check(H5Tenum_insert(*type, value == 0 ? "FALSE" : "TRUE", &value));
  }
  return type;
}

Handle create_group(const Handle& parent, std::string_view name) {
  const Handle links = utf8_links();
  const Handle options(H5Pcreate(H5P_GROUP_CREATE));
  check(H5Pset_link_creation_order(*options, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
  return Handle(H5Gcreate2(*parent, encode_name(name).c_str(), *links, *options, H5P_DEFAULT));
}

Handle open_member(const Handle& parent, std::string_view name) {
  return Handle(H5Oopen(*parent, encode_name(name).c_str(), H5P_DEFAULT));
}

bool has_member(const Handle& parent, std::string_view name) {
  return check(H5Lexists(*parent, encode_name(name).c_str(), H5P_DEFAULT)) > 0;
}

void copy_member(const Handle& from, std::string_view name, const Handle& to,
                 std::string_view new_name) {
  check(H5Ocopy(*from, encode_name(name).c_str(), *to, encode_name(new_name).c_str(), H5P_DEFAULT,
                *utf8_links()));
}

std::vector<std::string> member_names(const Handle& group) {
  const Handle options(H5Gget_create_plist(*group));
  unsigned order = 0;
  check(H5Pget_link_creation_order(*options, &order));
  const auto add = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* into) {
    static_cast<std::vector<std::string>*>(into)->push_back(decode_name(name));
    return herr_t{0};
  };
  std::vector<std::string> names;
  check(H5Literate(*group, order != 0 ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME, H5_ITER_INC, nullptr,
                   add, &names));
  return names;
}

Handle write_dataset(const Handle& parent, std::string_view name, const Data& data) {
  const Handle links = utf8_links();
  const Handle space(data.shape.empty() ? H5Screate(H5S_SCALAR)
                                        : H5Screate_simple(static_cast<int>(data.shape.size()),
                                                           data.shape.data(), nullptr));
  const hssize_t count = H5Sget_simple_extent_npoints(*space);
  const Handle layout(H5Pcreate(H5P_DATASET_CREATE));
  if (data.has_checksums && count > 0 && !data.shape.empty()) {
    constexpr hsize_t kChunkValues = 1 << 18;
    const hsize_t chunks = (static_cast<hsize_t>(count) + kChunkValues - 1) / kChunkValues;
    std::vector<hsize_t> chunk = data.shape;
    chunk.front() = (chunk.front() + chunks - 1) / chunks;
    check(H5Pset_chunk(*layout, static_cast<int>(chunk.size()), chunk.data()));
    check(H5Pset_fletcher32(*layout));
  }
  Handle dataset(H5Dcreate2(*parent, encode_name(name).c_str(), data.stored_type, *space, *links,
                            *layout, H5P_DEFAULT));
  if (count > 0) {
    check(H5Dwrite(*dataset, data.type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data.values));
  }
  return dataset;
}

void write_attribute(const Handle& object, const char* name, const std::string& text) {
  const char* characters = text.c_str();
  write_scalar_attribute(object, name, *text_type(), static_cast<const void*>(&characters));
}

void write_attribute(const Handle& object, const char* name, int64_t number) {
  write_scalar_attribute(object, name, H5T_NATIVE_INT64, &number);
}

std::optional<std::string> text_attribute(const Handle& object, const char* name) {
  const std::optional<Handle> attribute = scalar_attribute(object, name);
  if (!attribute) {
    return std::nullopt;
  }
  const Handle type(H5Aget_type(**attribute));
  if (H5Tis_variable_str(*type) <= 0) {
    return std::nullopt;
  }
  char* text = nullptr;
  check(H5Aread(**attribute, *type, static_cast<void*>(&text)));
  std::string copy = text == nullptr ? "" : repaired_text(text);
  H5free_memory(text);
  return copy;
}

std::optional<int64_t> integer_attribute(const Handle& object, const char* name) {
  const std::optional<Handle> attribute = scalar_attribute(object, name);
  int64_t number = 0;
  if (!attribute || H5Aread(**attribute, H5T_NATIVE_INT64, &number) < 0) {
    return std::nullopt;
  }
  return number;
}

}  // namespace packrun::results::hdf5
