# Everything here is installed by environment.yml.
find_package(Threads REQUIRED)
find_package(Boost 1.91 CONFIG REQUIRED COMPONENTS json)
find_package(CLI11 CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)

# hwloc's pkg-config file would also demand the development files of libxml2.
find_library(HWLOC_LIBRARY hwloc REQUIRED)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
add_library(hwloc::hwloc UNKNOWN IMPORTED)
set_target_properties(hwloc::hwloc PROPERTIES IMPORTED_LOCATION ${HWLOC_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${HWLOC_INCLUDE_DIR})

find_program(MORAINE_CCACHE ccache)
if(MORAINE_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${MORAINE_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${MORAINE_CCACHE})
endif()
