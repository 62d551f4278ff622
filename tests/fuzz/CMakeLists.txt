# The target `fuzz` builds the parsers with Clang, libFuzzer and sanitizers, and runs each for a short while.
# CMake allows one C++ compiler in a build, so these are commands of our own.
find_program(MORAINE_CLANG NAMES clang++-22 clang++)
find_package(Python3 COMPONENTS Interpreter)
if(NOT MORAINE_CLANG OR NOT Python3_FOUND)
  return()
endif()

# Clang takes the standard library, the C library and the linker from the main compiler.
foreach(question dumpmachine print-sysroot print-libgcc-file-name)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -${question} OUTPUT_VARIABLE ${question} OUTPUT_STRIP_TRAILING_WHITESPACE)
endforeach()
cmake_path(GET print-libgcc-file-name PARENT_PATH gcc_folder)
set(clang ${MORAINE_CLANG} --target=${dumpmachine} --sysroot=${print-sysroot} --gcc-install-dir=${gcc_folder}
    -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)

set(host ${PROJECT_SOURCE_DIR}/kernels/host)
set(objects)
file(GLOB sources CONFIGURE_DEPENDS ${host}/os*.cpp ${host}/gguf*.cpp ${host}/convert*.cpp ${host}/text*.cpp
     ${host}/chat*.cpp ${host}/picture*.cpp)
foreach(source ${CMAKE_CURRENT_SOURCE_DIR}/targets.cpp ${sources})
  cmake_path(GET source STEM name)
  add_custom_command(OUTPUT ${name}.o DEPENDS ${source} DEPFILE ${name}.d VERBATIM
                     COMMAND ${clang} -std=c++20 -O1 -gline-tables-only -I${PROJECT_SOURCE_DIR}/include
                             -I${PROJECT_SOURCE_DIR}/tests -isystem ${MORAINE_hwloc_INCLUDE_DIR} -MD -c ${source} -o ${name}.o)
  list(APPEND objects ${name}.o)
endforeach()

set(libraries hwloc liburing PCRE2 utf8proc libjpeg-turbo libpng libwebp libwebpdemux)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:moraine_needs::\\0>")
add_custom_command(OUTPUT fuzzer DEPENDS ${objects} VERBATIM
                   COMMAND ${clang} -fuse-ld=${CMAKE_LINKER} ${objects} $<TARGET_FILE:Boost::json> ${libraries}
                           -Wl,-rpath,$<TARGET_FILE_DIR:Boost::json> -o fuzzer)
add_custom_target(fuzz COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/fuzz.py fuzzer DEPENDS fuzzer
                  USES_TERMINAL VERBATIM)
