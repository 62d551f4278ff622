# Scripts by the programs' names on Linux, through which the tests in Python run them under Wine.
foreach(program moraine faulty_moraine)
  set(script ${PROJECT_BINARY_DIR}/${program})
  file(GENERATE OUTPUT ${script} CONTENT "#!/bin/sh\nexec '${CMAKE_CROSSCOMPILING_EMULATOR}' '${script}.exe' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endforeach()
