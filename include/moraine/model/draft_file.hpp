#pragma once

#include "moraine/model/summary.hpp"

namespace moraine::detail {
using moraine::add_draft_head;
}
