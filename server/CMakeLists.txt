find_package(Boost ${Boost_VERSION} CONFIG QUIET COMPONENTS url)

# Downloads and the catalogue. Only these need libcurl and OpenSSL.
set(CURL_NO_CURL_CMAKE ON)
find_package(CURL REQUIRED GLOBAL)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
add_library(moraine_hub STATIC hub/commands.cpp)
target_include_directories(moraine_hub PRIVATE .)
target_link_libraries(moraine_hub PRIVATE moraine_engine Boost::json CURL::libcurl OpenSSL::Crypto)
moraine_light_build(moraine_hub)

# All but `main` is a library, so that tests share the sources that are slow to compile.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^(main\\.cpp$|hub/)")
if(WIN32)
  list(REMOVE_ITEM sources cli/line_editor.cpp)
  set(editor "")
  # Only a download needs these, and with what they load they would slow every start.
  target_link_options(moraine_hub INTERFACE LINKER:--delayload=libcurl.dll,--delayload=libcrypto-3-x64.dll)
else()
  list(REMOVE_ITEM sources cli/console_editor.cpp)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(edit REQUIRED IMPORTED_TARGET libedit)
  set(editor PkgConfig::edit)
endif()
add_library(moraine_server STATIC ${sources})
target_include_directories(moraine_server PUBLIC .)
target_link_libraries(moraine_server PUBLIC moraine_engine Boost::json PRIVATE CLI11::CLI11 spdlog::spdlog
                      moraine_hub $<TARGET_NAME_IF_EXISTS:Boost::url> ${editor})
moraine_light_build(moraine_server)
# Most of the time to compile or lint these goes to their headers. They form one unit, in which private names must differ.
set_target_properties(moraine_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(http/server.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(moraine_server PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
target_compile_definitions(moraine_server PRIVATE MORAINE_VERSION="${PROJECT_VERSION}")
add_subdirectory(web)

function(moraine_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE moraine_server)
  moraine_light_build(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

moraine_program(moraine main.cpp)
if(MORAINE_TESTS)
  moraine_program(faulty_moraine ${PROJECT_SOURCE_DIR}/tests/e2e/faulty/main.cpp)
  set(planted _ZN7moraine6detail3cpu7backend3runERKNS0_2op6linearE) # cpu::backend::run(const op::linear&)
  target_sources(faulty_moraine PRIVATE ${PROJECT_SOURCE_DIR}/tests/e2e/faulty/planted.cpp)
  target_compile_definitions(faulty_moraine PRIVATE MORAINE_PLANTED_SYMBOL="${planted}")
  target_link_options(faulty_moraine PRIVATE LINKER:--wrap=${planted})
  set(server_links moraine_server CURL::libcurl PARENT_SCOPE) # For tests/server.
endif()
