// A plan in the form that `moraine plan --json` and /monitor share.
#pragma once

#include <boost/json/object.hpp>

#include "moraine/plan/plan.hpp"

namespace moraine::server {

boost::json::object plan_json(const plan& chosen);

}  // namespace moraine::server
