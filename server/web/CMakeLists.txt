# Writes the page's files as the table that ../api/page.cpp includes.
set(type.html text/html)
set(type.css text/css)
set(type.js text/javascript)
set(type.svg image/svg+xml)

set(table "")
function(moraine_page_file name source)
  cmake_path(GET name EXTENSION LAST_ONLY extension)
  string(REGEX REPLACE "^/web/index\\.html$" "/" path /web/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  set(table "${table}{\"${path}\", \"${type${extension}}; charset=utf-8\", \"${bytes}\"sv},\n" PARENT_SCOPE)
endfunction()

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.html *.css *.js *.svg)
foreach(name IN LISTS files)
  moraine_page_file(${name} ${name})
endforeach()

# KaTeX draws the formulas. This is where conda-forge and npm put it.
find_path(MORAINE_KATEX dist/katex.min.js REQUIRED NO_CMAKE_FIND_ROOT_PATH DOC "The folder of the package katex"
          PATHS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH ENV CONDA_PREFIX /usr/local /usr
          PATH_SUFFIXES lib/node_modules/katex)
moraine_page_file(katex.js ${MORAINE_KATEX}/dist/katex.min.js)

file(GENERATE OUTPUT page_files.inc CONTENT "${table}")
set_property(SOURCE ../api/page.cpp TARGET_DIRECTORY moraine_server
             PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
