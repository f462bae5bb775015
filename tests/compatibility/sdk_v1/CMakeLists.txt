# include/ is version 1.0 of the plugin SDK. Never edit it: plugins built on it must keep loading.
add_library(sdk_v1 INTERFACE)
target_include_directories(sdk_v1 SYSTEM INTERFACE include)
target_link_libraries(sdk_v1 INTERFACE LibTorch::cpu)

set(plugins ../../support/plugins)
foreach(source forgetful ${plugins}/named_split ${plugins}/two_inputs ${plugins}/two_outputs)
  cmake_path(GET source FILENAME name)
  add_library(${name}_v1 MODULE ${source}.cpp)
  target_link_libraries(${name}_v1 PRIVATE sdk_v1)
  target_compile_options(${name}_v1 PRIVATE -O0)
  # clang-tidy would judge the old headers too.
  set_target_properties(${name}_v1 PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} EXPORT_COMPILE_COMMANDS OFF)
endforeach()
