#pragma once

#include "moraine/convert/detail/config.hpp"

namespace moraine::detail::convert {

using moraine::json_field;
using model_config = checkpoint_shape;

struct json_file : json_document {
  enum presence { required };
  json_file(const std::filesystem::path& path, presence /*need*/)
      : json_document(path.string(), read_text(os::file(path), 0, os::file(path).size())) {}
};

}  // namespace moraine::detail::convert
