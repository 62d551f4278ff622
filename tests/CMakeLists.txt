# Each folder NAME with C++ or CUDA sources becomes the program test_NAME, and up to three ctest entries:
#   NAME           everything that runs anywhere
#   NAME.gpu       suites named `gpu`; skipped without a card
#   NAME.external  cases marked `needs_file`; skipped without their files
# A source that is named for a system, as os/linux.cpp is, is built only for that one.
if(WIN32)
  set(system windows)
  set(other_system linux)
else()
  set(system linux)
  set(other_system windows)
  find_package(Boost 1.91 CONFIG REQUIRED COMPONENTS unit_test_framework)
endif()

add_library(moraine_test_main OBJECT support/main.cpp support/${system}.cpp)
target_include_directories(moraine_test_main PUBLIC .)
target_link_libraries(moraine_test_main PUBLIC moraine_headers Boost::unit_test_framework)
if(MORAINE_CUDA)
  target_compile_definitions(moraine_test_main PRIVATE MORAINE_WITH_CUDA)
  target_link_libraries(moraine_test_main PRIVATE CUDA::cudart_static)
endif()

# What an area links, if it needs less than the whole engine.
set(os_links moraine_files)
set(gguf_links moraine_files)
set(convert_links moraine_files)
set(picture_links moraine_picture)
set(text_links moraine_text)
set(format_links moraine_cpu moraine_cuda)
set(ops_links moraine_cpu moraine_cuda)
set(package_links moraine_files moraine_cuda)

function(moraine_test_entry name program)
  list(TRANSFORM ARGN PREPEND --run_test=)
  add_test(NAME ${name} COMMAND ${program} ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "no test cases matching filter")
endfunction()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp */*.cu)
list(FILTER sources EXCLUDE REGEX "^(support|layer_check|fuzz|grammar|windows)/|/${other_system}[^/]*$")
list(TRANSFORM sources REPLACE "/.*" "" OUTPUT_VARIABLE areas)
list(REMOVE_DUPLICATES areas)

foreach(area IN LISTS areas)
  set(own ${sources})
  list(FILTER own INCLUDE REGEX "^${area}/")

  set(markers "")
  foreach(source IN LISTS own)
    file(STRINGS ${source} found REGEX "TEST_SUITE\\(gpu|MORAINE_OP_TEST|needs_file")
    string(APPEND markers "${found}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${own})

  if(NOT MORAINE_CUDA)
    list(FILTER own EXCLUDE REGEX "\\.cu$")
  endif()
  if(NOT own)
    continue()
  endif()
  if(NOT ${area}_links)
    set(${area}_links moraine_engine)
  endif()
  if(WIN32 AND MORAINE_CUDA)
    moraine_host_halves(test_${area} own)
  else() # A build for Windows finds the GPU code by the sources' names.
    set(gpu_sources ${own})
    list(FILTER gpu_sources INCLUDE REGEX "\\.cu$")
    set_source_files_properties(${gpu_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
  add_executable(test_${area} ${own})
  target_link_libraries(test_${area} PRIVATE moraine_test_main ${${area}_links})
  # Most of the time to compile or lint a test goes to its headers. So a folder is one unit, in which private names
  # must differ, and GCC takes the sources for headers.
  set_target_properties(test_${area} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(test_${area} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  if(NOT area MATCHES "^(ops|format)$") # These compute their own references.
    moraine_light_build(test_${area})
  endif()

  moraine_test_entry(${area} test_${area} !@gpu !@external)
  if(markers MATCHES "TEST_SUITE\\(gpu|MORAINE_OP_TEST")
    moraine_test_entry(${area}.gpu test_${area} @gpu)
  endif()
  if(markers MATCHES "needs_file")
    moraine_test_entry(${area}.external test_${area} @external !@gpu)
  endif()
endforeach()

# The public kernel headers take their instruction set from the flags. The examples try them without any.
set_source_files_properties(package/linear_test.cpp PROPERTIES COMPILE_OPTIONS -march=native)
target_include_directories(test_package PRIVATE ${PROJECT_SOURCE_DIR}/docs/examples/format)

# package/ builds the examples as outside projects. This is never built: it gives the linter their commands.
file(GLOB examples ${PROJECT_SOURCE_DIR}/docs/examples/*/*.cpp)
if(MORAINE_CUDA AND NOT WIN32)
  list(APPEND examples ${PROJECT_SOURCE_DIR}/docs/examples/kernel/on_gpu.cu)
endif()
add_library(moraine_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(moraine_examples PRIVATE moraine_engine)

# These take all of the card's memory, and then leave it unusable for their process.
moraine_test_entry(model.gpu_faults test_model alone/gpu/faults)
set_tests_properties(model.gpu_faults PROPERTIES RUN_SERIAL ON TIMEOUT 60)

# The check for full-size runs is a program of its own. Here it is tried on the tiny model.
add_executable(layer_check layer_check/main.cpp)
target_include_directories(layer_check PRIVATE .)
target_link_libraries(layer_check PRIVATE moraine_engine CLI11::CLI11)
set(tiny_model ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/qwen4exp-tiny/qwen4exp-tiny-f16.gguf)
add_test(NAME layer_check COMMAND layer_check -m ${tiny_model} --prompt 700 --device cpu)
add_test(NAME layer_check.k8v4 COMMAND layer_check -m ${tiny_model} --prompt 300 --device cpu --kv k8v4 --layers 3)
add_test(NAME layer_check.gpu COMMAND layer_check -m ${tiny_model} --prompt 700 --device 0)
add_test(NAME layer_check.gpu_stages COMMAND layer_check -m ${tiny_model} --prompt 700 --device 0,0 --vram 2,1
                                             --kv-resident 128 --prefill-batch 200)
foreach(other qwen3next-tiny/qwen3next-tiny-f16 gpt-oss-tiny/gpt-oss-tiny-mxfp4 gemma4-tiny/gemma4-tiny-f16
              gemma4-tiny/gemma4-dense-tiny-f16 other-tiny/qwen3moe-tiny-f16)
  cmake_path(GET other FILENAME name)
  set(command layer_check -m ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/${other}.gguf --prompt 300 --prefill-batch 70)
  add_test(NAME layer_check.${name} COMMAND ${command} --device cpu)
  add_test(NAME layer_check.gpu_${name} COMMAND ${command} --device 0)
  set_tests_properties(layer_check.gpu_${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
set_tests_properties(layer_check.gpu layer_check.gpu_stages PROPERTIES SKIP_RETURN_CODE 77)

# The tests in grammar/ are in Python, for its validator, and put their questions to this.
add_executable(grammar_probe grammar/probe.cpp)
target_link_libraries(grammar_probe PRIVATE moraine_grammar)
moraine_light_build(grammar_probe)

if(WIN32)
  add_subdirectory(windows)
else()
  add_subdirectory(fuzz)
endif()
