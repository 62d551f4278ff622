# What the zip holds: the program and its DLLs in one folder, with the manual and the licences.
install(TARGETS moraine RUNTIME DESTINATION .)
install(FILES LICENSE DESTINATION . RENAME LICENSE.txt)
install(FILES README.md CHANGELOG.md DESTINATION .)
install(DIRECTORY docs DESTINATION . PATTERN examples EXCLUDE PATTERN deploy EXCLUDE)
install(FILES include/moraine/format/detail/LICENSE.ggml DESTINATION licenses/ggml)

# One file of each package whose code is linked into the program.
list(TRANSFORM portable_parts PREPEND ${linux_root}/include/ OUTPUT_VARIABLE linked_in)
file(GLOB mingw ${windows_tools}/lib/gcc/${triple}/*/libstdc++.a ${windows_tools}/lib/gcc/${triple}/*/libgcc.a)
set(sysroot ${windows_tools}/${triple}/sysroot/usr/lib)
list(APPEND linked_in ${mingw} ${sysroot}/libmingw32.a ${sysroot}/libwinpthread.a ${MORAINE_KATEX}/LICENSE)
if(MORAINE_CUDA)
  install(FILES ${cuda_runtime} DESTINATION .)
  file(GLOB licence ${windows_root}/cuda/*.dist-info/licenses/License.txt)
  install(FILES ${licence} DESTINATION licenses/cuda-runtime)
  list(APPEND linked_in ${toolkit}/include/cccl/cub/version.cuh)
endif()
install(CODE "
  set(folder \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\")
  set(dlls \"${dlls}\")
  set(linked_in \"${linked_in}\")
  execute_process(COMMAND \"${Python3_EXECUTABLE}\" \"${PROJECT_SOURCE_DIR}/cmake/bundle.py\" --into \"\${folder}\"
                          --licenses \"\${folder}/licenses\" --libraries \${dlls} --linked-in \${linked_in}
                  OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)")

set(CPACK_GENERATOR ZIP)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME moraine-${PROJECT_VERSION}-windows-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CHECKSUM SHA256)
include(CPack)
