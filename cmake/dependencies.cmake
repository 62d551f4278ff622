# Finds what the engine links, for our build and for whoever links an installed engine. environment.yml has it all.
# Reads `moraine_boost_version`, and names what is missing in `moraine_lacks`.
find_package(Threads QUIET)
find_package(Boost ${moraine_boost_version} CONFIG QUIET COMPONENTS json)

find_package(PkgConfig QUIET)
pkg_check_modules(pcre2 QUIET IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc QUIET IMPORTED_TARGET libutf8proc)
pkg_check_modules(uring QUIET IMPORTED_TARGET liburing)

# hwloc's pkg-config file would also demand the development files of libxml2.
find_library(HWLOC_LIBRARY hwloc)
find_path(HWLOC_INCLUDE_DIR hwloc.h)
if(HWLOC_LIBRARY AND HWLOC_INCLUDE_DIR AND NOT TARGET hwloc::hwloc)
  add_library(hwloc::hwloc UNKNOWN IMPORTED)
  set_target_properties(hwloc::hwloc PROPERTIES IMPORTED_LOCATION ${HWLOC_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${HWLOC_INCLUDE_DIR})
endif()

block(PROPAGATE moraine_lacks)
  list(GET moraine_boost_version 0 boost)
  set(targets Threads::Threads Boost::json PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::uring hwloc::hwloc)
  set(names threads "Boost.JSON ${boost}" PCRE2 utf8proc liburing hwloc)
  set(moraine_lacks "")
  if(NOT PkgConfig_FOUND)
    list(APPEND moraine_lacks pkg-config)
  endif()
  foreach(target name IN ZIP_LISTS targets names)
    if(NOT TARGET ${target})
      list(APPEND moraine_lacks ${name})
    endif()
  endforeach()
  list(JOIN moraine_lacks ", " moraine_lacks)
endblock()
