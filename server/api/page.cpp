// The only source that a change to the page rebuilds.
#include "api/page.hpp"

#include <initializer_list>

namespace moraine::server {
namespace {

using namespace std::string_view_literals;

constexpr std::initializer_list<page_file> files{
#include "page_files.inc"
};

}  // namespace

const page_file* find_page_file(std::string_view path) {
  for (const page_file& each : files) {
    if (each.path == path) return &each;
  }
  return nullptr;
}

}  // namespace moraine::server
