// The web page's files, which are built into the program.
#pragma once

#include <string_view>

namespace moraine::server {

/// The page shows what a model wrote, so it may run and fetch nothing but its own files, and no other page may frame
/// it.
inline constexpr std::string_view page_policy =
    "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; object-src "
    "'none'";

struct page_file {
  std::string_view path;
  std::string_view type;
  std::string_view content;
};

/// Null if there is none at that path.
const page_file* find_page_file(std::string_view path);

}  // namespace moraine::server
