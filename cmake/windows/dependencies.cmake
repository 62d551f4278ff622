# The libraries of a build for Windows. Those in C are DLLs. Those in C++ were built for Microsoft's compiler, so they
# are compiled here from the headers of the Linux toolchain.
set(portable ${PROJECT_BINARY_DIR}/portable)
file(MAKE_DIRECTORY ${portable})
set(portable_parts boost/version.hpp CLI/CLI.hpp fmt/format.h spdlog/spdlog.h utf8proc.h)
foreach(part IN LISTS portable_parts)
  string(REGEX MATCH "^[^/]+" name ${part})
  file(CREATE_LINK ${linux_root}/include/${name} ${portable}/${name} SYMBOLIC)
endforeach()

# moraine_from_headers(TARGET [SOURCE text] [DEFINITIONS names...] [LINKS libraries...])
function(moraine_from_headers target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE" "DEFINITIONS;LINKS")
  string(MAKE_C_IDENTIFIER ${target} name)
  if(arg_SOURCE)
    file(CONFIGURE OUTPUT ${name}.cpp CONTENT "${arg_SOURCE}\n")
    add_library(${name} STATIC EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/${name}.cpp)
    moraine_light_build(${name})
    set(scope PUBLIC)
  else()
    add_library(${name} INTERFACE)
    set(scope INTERFACE)
  endif()
  target_include_directories(${name} SYSTEM ${scope} ${portable})
  target_compile_definitions(${name} ${scope} ${arg_DEFINITIONS})
  target_link_libraries(${name} ${scope} ${arg_LINKS})
  add_library(${target} ALIAS ${name})
endfunction()

find_package(Threads REQUIRED)
moraine_from_headers(Boost::json SOURCE "#include <boost/json/src.hpp>" DEFINITIONS BOOST_ALL_NO_LIB)
moraine_from_headers(Boost::unit_test_framework DEFINITIONS BOOST_TEST_ALTERNATIVE_INIT_API BOOST_TEST_NO_LIB
                     SOURCE "#define BOOST_TEST_NO_MAIN\n#include <boost/test/included/unit_test.hpp>")
moraine_from_headers(CLI11::CLI11 LINKS shell32)
moraine_from_headers(spdlog::spdlog DEFINITIONS FMT_HEADER_ONLY WIN32_LEAN_AND_MEAN)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_custom_command(OUTPUT utf8proc_tables.inc DEPENDS ${CMAKE_CURRENT_LIST_DIR}/utf8proc_tables.py VERBATIM
                   COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/utf8proc_tables.py
                           ${linux_root}/lib/libutf8proc.so utf8proc_tables.inc)
moraine_from_headers(moraine_needs::utf8proc DEFINITIONS UTF8PROC_STATIC
                     SOURCE "#include \"${CMAKE_CURRENT_LIST_DIR}/utf8proc.hpp\"")
target_sources(moraine_needs__utf8proc PRIVATE utf8proc_tables.inc)
target_include_directories(moraine_needs__utf8proc PRIVATE ${PROJECT_BINARY_DIR})

# Every system call of ours. The names to wrap are defined in os/windows/library_mends.ipp.
add_library(moraine_windows INTERFACE)
add_library(moraine_needs::system ALIAS moraine_windows)
target_link_libraries(moraine_windows INTERFACE ws2_32 mswsock)
set(file_time _ZNSt10filesystem15last_write_timeERKNS_7__cxx114pathE)
set(time_point NSt6chrono10time_pointINS_12__file_clockENS4_8durationIxSt5ratioILx1ELx1000000000EEEEEE)
foreach(symbol _ZNSt6chrono3_V212steady_clock3nowEv _wopendir _wreaddir _wclosedir __gthr_win32_create ${file_time}
        ${file_time}RSt10error_code ${file_time}${time_point} ${file_time}${time_point}RSt10error_code)
  target_link_options(moraine_windows INTERFACE LINKER:--wrap=${symbol})
endforeach()

# The manifest makes the arguments and all other narrow strings UTF-8.
file(CONFIGURE OUTPUT manifest.rc CONTENT "1 24 \"${CMAKE_CURRENT_LIST_DIR}/moraine.manifest\"\n")
add_custom_command(OUTPUT manifest.res DEPENDS ${CMAKE_CURRENT_LIST_DIR}/moraine.manifest VERBATIM
                   COMMAND ${CMAKE_RC_COMPILER} --preprocessor=cat --output-format=res manifest.rc manifest.res)
add_custom_target(moraine_manifest DEPENDS manifest.res)
add_dependencies(moraine_windows moraine_manifest)
target_link_libraries(moraine_windows INTERFACE ${PROJECT_BINARY_DIR}/manifest.res)

# Every program lies in the build's top folder, and finds the DLLs beside it.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(dll_folder ${windows_root}/libraries/Library/bin)
execute_process(COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/needed_dlls.py ${CMAKE_OBJDUMP} ${dll_folder}
                        pcre2-8 jpeg8 libpng16 libwebp libwebpdemux libcurl libcrypto-3-x64
                OUTPUT_VARIABLE dlls COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${dlls} DESTINATION ${PROJECT_BINARY_DIR})
