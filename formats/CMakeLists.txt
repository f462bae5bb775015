find_package(Iconv REQUIRED)
packrun_library(formats
  FOLDERS . text archive arrays weights
  PRIVATE fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json ZLIB::ZLIB)

packrun_library(csv FOLDERS csv PUBLIC packrun_formats PRIVATE fmt::fmt)

packrun_library(hdf5 FOLDERS hdf5 PUBLIC packrun_formats HDF5::HDF5)

if(PACKRUN_IMAGES)
  packrun_library(images
    FOLDERS images
    PUBLIC packrun_formats
    PRIVATE fmt::fmt JPEG::JPEG PNG::PNG)
  set_source_files_properties(images/transform.cpp PROPERTIES
    SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
endif()
