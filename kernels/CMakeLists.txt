# A parent project without a build type would otherwise get kernels that are many times slower.
add_compile_options($<$<CONFIG:>:-O3>)

# moraine_library(NAME SOURCES files... LINKS targets...)
# A static library. One without sources only passes its dependencies on.
function(moraine_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  if(WIN32 AND MORAINE_CUDA)
    moraine_host_halves(${name} arg_SOURCES)
  endif()
  if(arg_SOURCES)
    add_library(${name} STATIC ${arg_SOURCES})
    target_link_libraries(${name} PUBLIC moraine_headers ${arg_LINKS})
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE moraine_headers ${arg_LINKS})
  endif()
endfunction()

# A source in host/ is named for the library's folder that it compiles.
moraine_library(moraine_files SOURCES host/os.cpp host/gguf.cpp host/convert.cpp
                LINKS Boost::json Threads::Threads moraine_needs::system)

file(GLOB picture_sources CONFIGURE_DEPENDS host/picture*.cpp)
moraine_library(moraine_picture SOURCES ${picture_sources} LINKS moraine_files moraine_needs::libjpeg-turbo
                moraine_needs::libpng moraine_needs::libwebp moraine_needs::libwebpdemux)

file(GLOB text_sources CONFIGURE_DEPENDS host/text*.cpp host/chat*.cpp)
moraine_library(moraine_text SOURCES ${text_sources} LINKS moraine_picture moraine_needs::PCRE2 moraine_needs::utf8proc)

# A source's name gives its instruction set. Start-up calls only into those that the CPU has.
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
set(avx2_flags -mavx2 -mfma -mf16c -mbmi2)
set(avx_vnni_flags ${avx2_flags} -mavxvnni)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
foreach(source IN LISTS cpu_sources)
  cmake_path(GET source FILENAME name)
  if(name MATCHES "(avx2|avx_vnni|avx512)")
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${${CMAKE_MATCH_1}_flags}")
  endif()
endforeach()
moraine_library(moraine_cpu SOURCES ${cpu_sources} LINKS moraine_files)

# Without CUDA this target is empty. With it, whatever links it sees MORAINE_WITH_CUDA.
if(MORAINE_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cu)
  set(format_sources)
  foreach(format IN LISTS formats)
    string(REGEX REPLACE "^b?f(16|32)$" "floats" header ${format})
    configure_file(cuda/format.cu.in products_${format}.cu @ONLY)
    list(APPEND format_sources ${CMAKE_CURRENT_BINARY_DIR}/products_${format}.cu)
  endforeach()
  moraine_library(moraine_cuda SOURCES ${cuda_sources} ${format_sources} LINKS moraine_cpu CUDA::cudart_static)
  target_compile_definitions(moraine_cuda INTERFACE MORAINE_WITH_CUDA)
else()
  moraine_library(moraine_cuda)
endif()

if(MORAINE_CUDA AND NOT WIN32)
  # Every kernel template for the other architectures, with one quantized and one float format standing for the rest.
  list(FILTER format_sources INCLUDE REGEX "_(iq2_s|bf16).cu$")
  list(FILTER cuda_sources INCLUDE REGEX "(attention|experts|layers|patches|plain).cu$")
  add_library(moraine_cuda_sample OBJECT EXCLUDE_FROM_ALL ${cuda_sources} ${format_sources})
  set_target_properties(moraine_cuda_sample PROPERTIES CUDA_ARCHITECTURES "75-real;120-real")
  # These take the same branches as sm_86 and sm_120.
  add_library(moraine_cuda_alike OBJECT EXCLUDE_FROM_ALL ${format_sources})
  set_target_properties(moraine_cuda_alike PROPERTIES CUDA_ARCHITECTURES "89-real;90-real")
  target_link_libraries(moraine_cuda_alike PRIVATE moraine_headers)
  target_link_libraries(moraine_cuda_sample PRIVATE moraine_headers)
  add_dependencies(moraine_cuda_sample moraine_cuda_alike)
endif()

moraine_library(moraine_grammar SOURCES host/grammar.cpp LINKS moraine_text)

file(GLOB engine_sources CONFIGURE_DEPENDS host/model*.cpp host/vision*.cpp host/plan*.cpp host/engine*.cpp)
moraine_library(moraine_engine SOURCES ${engine_sources}
                LINKS moraine_grammar moraine_cuda moraine_cpu moraine_text moraine_files)
add_library(moraine::engine ALIAS moraine_engine)

set(engine_parts moraine_files moraine_picture moraine_text moraine_cpu moraine_cuda moraine_grammar moraine_engine)
set(engine_parts ${engine_parts} PARENT_SCOPE)
set_target_properties(${engine_parts} PROPERTIES POSITION_INDEPENDENT_CODE ON)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT MORAINE_INSTALL) # They are then built only if something links them.
  set_target_properties(${engine_parts} PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
