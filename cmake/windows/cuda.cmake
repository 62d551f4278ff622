# CUDA for Windows. The GPU's code is taken from a build for Linux, byte for byte. Clang compiles the host's half of the
# same sources, and the two meet by the kernels' names.
set(MORAINE_GPU_CODE "" CACHE PATH "A build for Linux, with CUDA and of these sources, whose GPU code is taken")
set(MORAINE_CUDA OFF)
if(NOT MORAINE_GPU_CODE)
  return()
endif()
set(MORAINE_CUDA ON)

set(toolkit ${linux_root}/targets/x86_64-linux)
set(cuda_runtime ${windows_root}/cuda/nvidia/cu13/bin/x86_64/cudart64_13.dll)
file(COPY ${cuda_runtime} DESTINATION ${PROJECT_BINARY_DIR})
# It has the name of Linux's target, but NVIDIA's static runtime is for Microsoft's linker.
add_library(CUDA::cudart_static UNKNOWN IMPORTED GLOBAL)
set_target_properties(CUDA::cudart_static PROPERTIES IMPORTED_LOCATION ${cuda_runtime}
                      INTERFACE_INCLUDE_DIRECTORIES ${toolkit}/include)

# Clang includes this header of cuRAND in every CUDA source.
file(CONFIGURE OUTPUT portable/curand_mtgp32_kernel.h CONTENT "")

# Replaces the CUDA sources in a list of a target's sources by their host's halves.
function(moraine_host_halves target list)
  set(sources ${${list}})
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  list(FILTER ${list} EXCLUDE REGEX "\\.cu$")
  cmake_path(RELATIVE_PATH CMAKE_CURRENT_BINARY_DIR BASE_DIRECTORY ${PROJECT_BINARY_DIR} OUTPUT_VARIABLE folder)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(IS_PREFIX CMAKE_CURRENT_BINARY_DIR ${source} generated)
    set(base ${CMAKE_CURRENT_SOURCE_DIR})
    if(generated)
      set(base ${CMAKE_CURRENT_BINARY_DIR})
    endif()
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${base} OUTPUT_VARIABLE name)
    set(object ${MORAINE_GPU_CODE}/${folder}/CMakeFiles/${target}.dir/${name}.o)
    set(half ${CMAKE_CURRENT_BINARY_DIR}/halves/${name})

    # ccache would not notice other GPU code.
    file(CONFIGURE OUTPUT ${half}.cpp CONTENT "// ccache:disable\n#include \"${source}\"\n")
    add_custom_command(OUTPUT ${half}.fatbin DEPENDS ${object} VERBATIM
                       COMMAND ${linux_root}/bin/x86_64-conda-linux-gnu-objcopy --output-target=binary
                               --only-section=.nv_fatbin ${object} ${half}.fatbin)
    # The older ABI keeps concepts out of the names, as nvcc does. Warnings about the GPU's code are nvcc's to give.
    set(flags -xcuda --cuda-host-only --cuda-path=${toolkit} --cuda-gpu-arch=sm_90 -nocudainc -nocudalib
        -isystem${toolkit}/include/cccl -include${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cuda_prelude.hpp
        -fclang-abi-compat=17 -Wno-unknown-cuda-version -Wno-cuda-compat -Wno-sign-compare
        -Xclang=-fcuda-include-gpubinary -Xclang=${half}.fatbin)
    set_source_files_properties(${half}.cpp PROPERTIES COMPILE_OPTIONS "${flags}" OBJECT_DEPENDS ${half}.fatbin
                                SKIP_UNITY_BUILD_INCLUSION ON)
    list(APPEND ${list} ${half}.cpp)
  endforeach()
  set(${list} ${${list}} PARENT_SCOPE)
endfunction()
