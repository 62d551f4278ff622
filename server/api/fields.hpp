// Typed access to a request's JSON. Every error is a `bad_request` with the field's whole path.
#pragma once

#include "moraine/core/json.hpp"

namespace moraine::server {

using fields = json_field;

}  // namespace moraine::server
