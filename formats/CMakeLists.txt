find_package(Iconv REQUIRED)
packrun_library(formats
  SOURCES
    array.cpp
    bytes.cpp
    content.cpp
    hdf5_heap.cpp
    hyper_parameters.cpp
    idx.cpp
    inflate.cpp
    labels.cpp
    mapped_file.cpp
    npy.cpp
    pickle.cpp
    safetensors.cpp
    spelling.cpp
    state_dict.cpp
    stored_array.cpp
    tokens.cpp
    torch_save.cpp
    torch_state.cpp
    torch_tensor.cpp
    unicode.cpp
    weights.cpp
    zip.cpp
  PRIVATE fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json ZLIB::ZLIB)

add_subdirectory(csv)
if(PACKRUN_IMAGES)
  add_subdirectory(images)
endif()
