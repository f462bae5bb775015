packrun_library(images
  SOURCES folder.cpp image.cpp jpeg.cpp png.cpp transform.cpp
  PUBLIC packrun_formats
  PRIVATE fmt::fmt JPEG::JPEG PNG::PNG)
set_source_files_properties(transform.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
