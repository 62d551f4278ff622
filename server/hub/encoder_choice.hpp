// Which of a repository's encoders for pictures goes with a model.
#pragma once

#include "hub/choices.hpp"
#include "hub/trial.hpp"
#include "moraine/vision/encoder.hpp"

namespace moraine::server::hub {

/// Of a file in a repository or in the store.
inline constexpr auto is_encoder = [](const auto& file) {
  return boost::icontains(file.name, "mmproj") && boost::iends_with(file.name, ".gguf");
};

/// Of the `*mmproj*.gguf` files, the one that is named after the model's, and then the best type: BF16 cannot overflow
/// as F16 can, and F32 is twice the size for nothing.
inline std::optional<remote_file> encoder_for(const remote_file& model, const repository& from) {
  const std::string own = lower(model.name);
  const std::string family = own.substr(0, find_type(own).value_or(own.size()));
  const auto rank = [&](const remote_file& file) {
    constexpr std::array types{"bf16", "f16", "q8_0"};
    const std::string name = lower(file.name);
    const std::string_view type = std::string_view(name).substr(find_type(name).value_or(0));
    const auto* best = std::ranges::find_if(types, [&](const char* each) { return type.starts_with(each); });
    return std::tuple(name.find(family) == name.npos, best, file.size);
  };
  std::optional<remote_file> chosen;
  for (const remote_file& file : from.files) {
    if (is_encoder(file) && (!chosen || rank(file) < rank(*chosen))) chosen = file;
  }
  return chosen;
}

/// Why Moraine could not run it, by its header. Empty if it can.
inline std::string try_encoder(download& file, const fs::path& work) {
  file_starts starts(work / "trial");
  starts.add(file, detail::mib);
  try {
    starts.use("", [&](const fs::path& folder, const file_sizes& sizes) {
      try {
        check_encoder(folder / file.file().name, sizes);
      } catch (const damaged_file& fault) {
        throw unsupported(fault.what());
      }
    });
  } catch (const unsupported& refusal) {
    return refusal.what();
  }
  return {};
}

}  // namespace moraine::server::hub
