# moraine_library(NAME SOURCES files... LINKS targets...)
# A static library. One without sources only passes its dependencies on.
function(moraine_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  if(arg_SOURCES)
    add_library(${name} STATIC ${arg_SOURCES})
    target_link_libraries(${name} PUBLIC moraine_headers ${arg_LINKS})
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE moraine_headers ${arg_LINKS})
  endif()
endfunction()

file(GLOB files_sources CONFIGURE_DEPENDS host/files*.cpp)
moraine_library(moraine_files SOURCES ${files_sources} LINKS Boost::json hwloc::hwloc)

file(GLOB text_sources CONFIGURE_DEPENDS host/text*.cpp)
moraine_library(moraine_text SOURCES ${text_sources} LINKS moraine_files PkgConfig::pcre2 PkgConfig::utf8proc)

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
  moraine_library(moraine_cuda SOURCES ${cuda_sources} LINKS moraine_cpu CUDA::cudart_static)
  target_compile_definitions(moraine_cuda INTERFACE MORAINE_WITH_CUDA)
else()
  moraine_library(moraine_cuda)
endif()

file(GLOB engine_sources CONFIGURE_DEPENDS host/engine*.cpp)
moraine_library(moraine_engine SOURCES ${engine_sources} LINKS moraine_cuda moraine_cpu moraine_text moraine_files)
