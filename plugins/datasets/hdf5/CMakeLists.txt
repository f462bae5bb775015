packrun_library(hdf5_source
  SOURCES library.cpp lzf.cpp matlab.cpp source.cpp storage.cpp text_heap.cpp
  PUBLIC packrun_formats HDF5::HDF5
  PRIVATE fmt::fmt)

packrun_builtin_plugin(hdf5 hdf5.cpp)
target_link_libraries(hdf5 PRIVATE packrun_hdf5_source)
