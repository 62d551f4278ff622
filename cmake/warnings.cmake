# Warnings for our own code. Dependencies are imported targets, so their headers count as system headers.
option(MORAINE_WERROR "Treat compiler warnings as errors" OFF)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>" "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-overloaded-virtual>) # GCC's -Wall allows more.
if(MORAINE_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()

# For code that has no inner loops: it compiles much sooner. GCC 14 takes an empty std::optional for uninitialized.
function(moraine_light_build target)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:$<$<CONFIG:Release>:-O1>>"
                                           "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>")
endfunction()
