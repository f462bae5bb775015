# The last step of `cmake --install`. It copies each dependency that lies in the checkout, such as
# .deps/venv, to libexec/packrun, and points the installed files at the copy.
# Install.cmake sets binaries, checkout, python, compiler and libtorch.

set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
cmake_path(ABSOLUTE_PATH prefix)

# repoint(VARIABLE PREFIX): if the path is in the checkout, makes it that of its copy under PREFIX.
function(repoint variable new_prefix)
  cmake_path(IS_PREFIX checkout "${${variable}}" NORMALIZE is_inside)
  if(NOT is_inside)
    return()
  endif()
  file(RELATIVE_PATH path "${checkout}" "${${variable}}")
  string(REGEX MATCH "^(\\.deps/)?([^/]+)(.*)" path "${path}")
  set(source "${checkout}/${CMAKE_MATCH_1}${CMAKE_MATCH_2}")
  cmake_path(IS_PREFIX source "${prefix}" NORMALIZE holds_prefix)
  if(holds_prefix)
    return()
  endif()
  set(copy "${prefix}/libexec/packrun/${CMAKE_MATCH_2}")
  set(${variable} "${new_prefix}/libexec/packrun/${CMAKE_MATCH_2}${CMAKE_MATCH_3}" PARENT_SCOPE)

  get_property(is_copied GLOBAL PROPERTY "copied ${source}" SET)
  if(NOT is_copied)
    set_property(GLOBAL PROPERTY "copied ${source}" ON)
    message(STATUS "Installing: ${copy}")
    file(REMOVE_RECURSE "${copy}")
    file(MAKE_DIRECTORY "${copy}")
    # It has gigabytes, so hard links come first.
    execute_process(COMMAND cp -RPl "${source}/." "${copy}" RESULT_VARIABLE failed ERROR_QUIET)
    if(failed)
      execute_process(COMMAND cp -RP --preserve=timestamps --remove-destination "${source}/." "${copy}"
                      COMMAND_ERROR_IS_FATAL ANY)
    endif()
  endif()
endfunction()

foreach(binary IN LISTS binaries)
  set(file "${prefix}/${binary}")
  set(rpath)
  set(runpath)
  file(READ_ELF "${file}" RPATH rpath RUNPATH runpath)
  cmake_path(GET file PARENT_PATH folder)
  file(RELATIVE_PATH up "${folder}" "${prefix}")
  string(REGEX REPLACE "/$" "" up "${up}")
  set(kept)
  foreach(entry IN LISTS rpath runpath)
    if(NOT entry MATCHES "^(/dev/null/.*)?$")
      repoint(entry "$ORIGIN/${up}")
      list(APPEND kept "${entry}")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES kept)
  list(JOIN kept : kept)
  file(RPATH_SET FILE "${file}" NEW_RPATH "${kept}")
endforeach()

repoint(compiler [[${_packrun_prefix}]])
repoint(libtorch [[${_packrun_prefix}]])
configure_file("${CMAKE_CURRENT_LIST_DIR}/packrunPaths.cmake.in"
               "${prefix}/lib/cmake/packrun/packrunPaths.cmake" @ONLY)

repoint(python [[${0%/*}/..]])
if(python MATCHES "^\\$")
  file(WRITE "${prefix}/bin/packrun-python" "#!/bin/sh\nexec \"${python}\" \"$@\"\n")
endif()
