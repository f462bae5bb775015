packrun_library(hdf5_source
  SOURCES links.cpp lzf.cpp source.cpp storage.cpp
  PUBLIC packrun_hdf5
  PRIVATE fmt::fmt)

packrun_builtin_plugin(hdf5 hdf5.cpp)
target_link_libraries(hdf5 PRIVATE packrun_hdf5_source)
