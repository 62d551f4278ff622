# Builds for Windows on Linux: Clang, MinGW and a static C++ library. `./run package windows` installs what it names.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
cmake_path(SET windows_root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../.env-windows)
cmake_path(SET linux_root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../.env)
set(windows_tools ${windows_root}/tools)
set(triple x86_64-w64-mingw32)

set(CMAKE_CXX_COMPILER ${windows_tools}/bin/clang-22)
set(CMAKE_CXX_COMPILER_TARGET ${triple})
set(CMAKE_RC_COMPILER ${windows_tools}/bin/${triple}-windres)
foreach(tool ar ranlib objdump objcopy strip)
  string(TOUPPER ${tool} name)
  set(CMAKE_${name} ${windows_tools}/bin/${triple}-${tool} CACHE FILEPATH "")
endforeach()

# The C++ library was compiled with GCC's emulation of thread-local storage.
set(CMAKE_CXX_FLAGS_INIT "--driver-mode=g++ --no-default-config -femulated-tls")
# Threads get as much stack as on Linux, which the limits on nesting count on.
set(CMAKE_EXE_LINKER_FLAGS_INIT
    "-fuse-ld=lld -static -L${windows_tools}/${triple}/sysroot/usr/lib -Wl,--stack,8388608")
set(CMAKE_MODULE_LINKER_FLAGS_INIT ${CMAKE_EXE_LINKER_FLAGS_INIT})

set(CMAKE_FIND_ROOT_PATH ${windows_root}/libraries/Library)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_CURRENT_LIST_DIR}/wine)
