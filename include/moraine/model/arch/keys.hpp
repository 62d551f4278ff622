// Reads the keys of a file that describe its architecture.
#pragma once

#include <string>
#include <vector>

#include "moraine/core/error.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail::arch {

/// The keys under the architecture's prefix, with their bounds.
class keys {
 public:
  /// With this bound on widths and the lower ones on counts, no product of two sizes passes 2^31.
  static constexpr int widest = 1 << 20;

  keys(const gguf::model& file, const std::string& architecture) : file_(file), prefix_(architecture + ".") {}

  bool has(const std::string& key) const { return file_.meta().contains(prefix_ + key); }

  template <class T>
  T get(const std::string& key) const {
    return file_.meta().get<T>(prefix_ + key);
  }

  template <class T>
  T get(const std::string& key, T fallback) const {
    return file_.meta().get<T>(prefix_ + key, std::move(fallback));
  }

  int count(const std::string& key, int most) const {
    if (file_.meta().is_array(prefix_ + key)) refuse(key, "differs by layer");
    const int value = get<int>(key);
    if (value < 1) reject(key, message("is ", value));
    if (value > most) refuse(key, message("is ", value, ", and the limit is ", most));
    return value;
  }

  /// A missing key and 0 both mean `fallback`.
  int count(const std::string& key, int most, int fallback) const {
    return get(key, 0) == 0 ? fallback : count(key, most);
  }

  float positive(const std::string& key, float fallback) const {
    const float value = get(key, 0.0F);
    if (value < 0) reject(key, "is negative");
    return value == 0 ? fallback : value;
  }

  template <class T>
  std::vector<T> list(const std::string& key, int least_size) const {
    auto values = get<std::vector<T>>(key);
    if (std::ssize(values) < least_size) reject(key, message("has ", values.size(), " entries, not ", least_size));
    return values;
  }

  [[noreturn]] void reject(const std::string& key, const std::string& why) const {
    throw damaged_file(message(file_.path().string(), ": damaged: ", prefix_, key, " ", why));
  }

  [[noreturn]] void refuse(const std::string& key, const std::string& why) const {
    throw unsupported(message(file_.path().string(), ": unsupported: ", prefix_, key, " ", why));
  }

 private:
  const gguf::model& file_;
  std::string prefix_;
};

}  // namespace moraine::detail::arch
