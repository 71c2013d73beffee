# Runs at install time. Copies the command, meshccl's shared libraries and the libraries that they
# need into the package, so that the wheel works on a machine that has none of the latter.

set(package $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/meshccl)
file(MAKE_DIRECTORY ${package}/bin ${package}/lib/nccl ${package}/licenses)

function(bundle source destination search_path)
  file(COPY_FILE ${source} ${package}/${destination})
  execute_process(COMMAND ${PATCHELF} --force-rpath --set-rpath ${search_path}
                          ${package}/${destination} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# A wheel cannot hold links, so a library goes in once, under the name that the loader asks for.
function(bundle_library path)
  execute_process(COMMAND ${PATCHELF} --print-soname ${path} OUTPUT_VARIABLE name
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT name)
    cmake_path(GET path FILENAME name)
  endif()
  bundle(${path} lib/${name} "$ORIGIN")
endfunction()

# Debian and its relatives keep a package's licence in a known place.
function(bundle_license path)
  cmake_path(GET path FILENAME name)
  execute_process(COMMAND dpkg-query --search */${name} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" owner "${owner}")
  if(EXISTS /usr/share/doc/${owner}/copyright)
    file(COPY_FILE /usr/share/doc/${owner}/copyright ${package}/licenses/${owner}.txt)
  else()
    message(WARNING "Found no licence for ${name}; add it before you distribute this wheel.")
  endif()
endfunction()

file(GLOB own_libraries ${library_dir}/lib*.so)
# Left out: what every system has, and must have only once in a process.
file(GET_RUNTIME_DEPENDENCIES
     EXECUTABLES ${prefix}/bin/meshccl LIBRARIES ${own_libraries}
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|udev|meshccl)\\.so"
     RESOLVED_DEPENDENCIES_VAR dependencies)

bundle(${prefix}/bin/meshccl bin/meshccl "$ORIGIN/../lib")
bundle(${library_dir}/meshccl/nccl/libnccl.so.2 lib/nccl/libnccl.so.2 "$ORIGIN/..")
foreach(library IN LISTS own_libraries dependencies)
  bundle_library(${library})
endforeach()
foreach(library IN LISTS dependencies)
  bundle_license(${library})
endforeach()
