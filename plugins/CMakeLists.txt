add_subdirectory(sdk)
add_subdirectory(pytorch)

# Builds a plugin into the folder of those that are built in. It may use the readers in formats/.
function(packrun_builtin_plugin name)
  packrun_add_plugin(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PACKRUN_PLUGIN_DIR})
  set_property(GLOBAL APPEND PROPERTY PACKRUN_BUILT_IN_PLUGINS ${name})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS models/*/CMakeLists.txt datasets/*/CMakeLists.txt)
list(TRANSFORM folders REPLACE "/CMakeLists.txt$" "")
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()
