# Plugins that only the tests use. Each is one file here, and is built into tests/support/plugins.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  packrun_add_plugin(${name} ${source})
  target_compile_options(${name} PRIVATE -O0)
endforeach()
