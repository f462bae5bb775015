if(NOT PACKRUN_IMAGES)
  return()
endif()

packrun_library(image_set
  SOURCES free_memory.cpp image_set.cpp
  PUBLIC packrun_images
  PRIVATE fmt::fmt Threads::Threads)

packrun_builtin_plugin(images images.cpp)
target_link_libraries(images PRIVATE packrun_image_set)
