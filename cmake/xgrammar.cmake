# XGrammar's wheels have no headers, and its own CMake file forces Python bindings and link-time optimization. So its
# makers' source package is fetched and compiled as a target of ours.
set(xgrammar_name xgrammar-0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(MORAINE_XGRAMMAR_ARCHIVE "" CACHE FILEPATH "A copy of ${xgrammar_name}.tar.gz, to build without fetching it")
set(xgrammar_root ${PROJECT_BINARY_DIR}/${xgrammar_name})

block()
  if(NOT EXISTS ${xgrammar_root}/unpacked)
    set(archive ${MORAINE_XGRAMMAR_ARCHIVE})
    if(NOT archive)
      set(archive ${xgrammar_root}.tar.gz)
      find_package(Python3 REQUIRED COMPONENTS Interpreter)
      execute_process(COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/fetch_source.py xgrammar ${archive}
                      RESULT_VARIABLE failed)
      if(failed)
        message(FATAL_ERROR "Could not fetch ${xgrammar_name}.tar.gz with pip's settings. Try again, or name a copy "
                            "with -DMORAINE_XGRAMMAR_ARCHIVE=FILE")
      endif()
    endif()
    file(SHA256 ${archive} found)
    if(NOT found STREQUAL xgrammar_sha256)
      message(FATAL_ERROR "${archive} has the SHA-256 ${found}, not ${xgrammar_sha256}")
    endif()
    set(parts LICENSE NOTICE cpp include 3rdparty/picojson 3rdparty/dlpack/include)
    list(TRANSFORM parts PREPEND ${xgrammar_name}/)
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${PROJECT_BINARY_DIR} PATTERNS ${parts})
    file(TOUCH ${xgrammar_root}/unpacked)
  endif()

  # Two unity sources, as one file reuses a private name. CMake's own would hold absolute paths, which defeat ccache.
  file(GLOB sources RELATIVE ${xgrammar_root} ${xgrammar_root}/cpp/*.cc ${xgrammar_root}/cpp/support/*.cc
       ${xgrammar_root}/cpp/converter_ext/*.cc)
  list(TRANSFORM sources REPLACE ".+" "#include \"\\0\"\n")
  set(matching ${sources})
  set(converters "converter_ext/minimax_m3|/(lark_converter|structural_tag)")
  list(FILTER matching EXCLUDE REGEX ${converters})
  list(FILTER sources INCLUDE REGEX ${converters})
  string(JOIN "" matching ${matching})
  string(JOIN "" sources ${sources})
  file(CONFIGURE OUTPUT ${xgrammar_root}/first.cc CONTENT "${matching}")
  file(CONFIGURE OUTPUT ${xgrammar_root}/second.cc CONTENT "${sources}")

  add_library(xgrammar STATIC ${xgrammar_root}/first.cc ${xgrammar_root}/second.cc)
  set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF
                                            COMPILE_OPTIONS "-w;-O1;-g0;-fno-sanitize=address,undefined")
  target_include_directories(xgrammar SYSTEM PUBLIC ${xgrammar_root}/include ${xgrammar_root}/3rdparty/dlpack/include
                             PRIVATE ${xgrammar_root}/3rdparty/picojson)
  target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
  target_link_libraries(xgrammar PRIVATE Threads::Threads)
endblock()
