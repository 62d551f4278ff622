# Scripts by the programs' names on Linux, through which the tests in Python run them under Wine.
foreach(program moraine faulty_moraine tests/test_text)
  cmake_path(GET program FILENAME name)
  set(script ${PROJECT_BINARY_DIR}/${program})
  set(launcher "'${Python3_EXECUTABLE}' -S '${CMAKE_CURRENT_SOURCE_DIR}/launcher.py'")
  file(GENERATE OUTPUT ${script} CONTENT "#!/bin/sh\nexec ${launcher} '${PROJECT_BINARY_DIR}/${name}.exe' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endforeach()

if(NOT MORAINE_CUDA)
  return()
endif()

add_executable(test_launches launch_test.cpp)
target_link_libraries(test_launches PRIVATE moraine_test_main moraine_cuda)
moraine_light_build(test_launches)
moraine_test_entry(launches.gpu test_launches @gpu)

# The target `bridge` fills the folder of that name. Its DLLs take the place of those beside a program.
set(bridge ${PROJECT_BINARY_DIR}/bridge)
add_library(dxgi MODULE EXCLUDE_FROM_ALL stand_in_dxgi.cpp)
target_include_directories(dxgi PRIVATE ..)
target_link_libraries(dxgi PRIVATE CUDA::cudart_static)
set_target_properties(dxgi PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${bridge})

execute_process(COMMAND ${CMAKE_OBJDUMP} --private-headers ${cuda_runtime} OUTPUT_VARIABLE headers)
string(REGEX MATCHALL " _*cuda[A-Z][A-Za-z0-9_]*\n" exports "${headers}")
list(TRANSFORM exports STRIP)
list(TRANSFORM exports REPLACE ".+" "@ cdecl \\0() bridge_\\0\n" OUTPUT_VARIABLE specification)
list(REMOVE_ITEM exports cudaLaunchKernel __cudaPushCallConfiguration cudaGetDriverEntryPointByVersion
     cudaPointerGetAttributes)
list(TRANSFORM exports REPLACE ".+" "FORWARD(\\0)\n" OUTPUT_VARIABLE forwarded)
string(JOIN "" specification ${specification})
string(JOIN "" forwarded ${forwarded})
file(GENERATE OUTPUT cudart64_13.spec CONTENT "${specification}")
file(GENERATE OUTPUT forwarded.inc CONTENT "${forwarded}")

# These two are for Linux, so they are commands of our own.
file(GLOB bridge_sources bridge*.c)
add_custom_command(OUTPUT ${bridge}/cudart64_13.dll DEPENDS ${bridge_sources} cudart64_13.spec forwarded.inc VERBATIM
                   COMMAND winegcc -shared -O1 -Wall -Werror -I. ${bridge_sources} cudart64_13.spec -lntdll
                           -o cudart64_13.dll
                   COMMAND ${CMAKE_COMMAND} -E copy cudart64_13.dll.so ${bridge}/cudart64_13.dll)
add_custom_command(OUTPUT ${bridge}/stand-in/libcudart.so.13 DEPENDS stand_in_runtime.cpp VERBATIM
                   COMMAND ${linux_root}/bin/x86_64-conda-linux-gnu-g++ -std=c++20 -Wall -Werror -shared -fPIC -pthread
                           -isystem ${toolkit}/include ${CMAKE_CURRENT_SOURCE_DIR}/stand_in_runtime.cpp
                           -o ${bridge}/stand-in/libcudart.so.13)
add_custom_target(bridge DEPENDS dxgi ${bridge}/cudart64_13.dll ${bridge}/stand-in/libcudart.so.13)
