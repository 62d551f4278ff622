// The picture fixtures, and their reference pixels.
#pragma once

#include <string>
#include <vector>

#include "moraine/picture/picture.hpp"
#include "support/fixtures.hpp"

namespace moraine::test {

inline std::string picture_bytes(const std::string& name) { return read_file(fixture("pictures/" + name)); }

/// Of a NumPy file of bytes.
inline std::vector<std::uint8_t> byte_array(const std::string& name) {
  const std::string file = picture_bytes(name);
  return {file.begin() + static_cast<std::ptrdiff_t>(file.find('\n', 10)) + 1, file.end()};
}

}  // namespace moraine::test
